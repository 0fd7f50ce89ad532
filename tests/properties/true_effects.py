"""The covariates, true curves and subjects of known_truths.py, in logits."""

import numpy as np
import pandas as pd
from scipy import special

# The range of an effect, in logits. For a line or a factor, "wiggly" is only a size.
EFFECTS = {"none": (0, 0), "gentle": (0.5, 2), "wiggly": (2, 4), "very steep": (4, 8)}
SUBJECT_SDS = {"0.2 to 1": (0.2, 1), "1 to 2": (1, 2)}


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def covariate(rng, kind, n, unit):
    """Return values, and the function that places a value between 0 and 1 for a true curve."""
    if kind == "skewed":
        sd = rng.uniform(0.5, 1.5)
        x = unit * rng.lognormal(0, sd, n)
        if rng.random() < 0.5:  # The curve changes where the data are, as a dose's effect does.
            return x, lambda v: special.ndtr(np.log(v / unit) / sd)
        return x, lambda v: v / x.max()
    u = rng.random(n)
    if kind == "gappy":
        width = rng.uniform(0.2, 0.4)
        u *= 1 - width
        u += width * (u > rng.uniform(0.15, 0.85) * (1 - width))
    elif kind == "discrete":
        count = rng.integers(4, 13)
        u = (rng.permutation(n) % count + 0.5) / count
    return unit * u, lambda v: v / unit


def shape(rng, effect):
    """Return a curve on 0 to 1, of no particular size."""
    at, phase = rng.uniform(0.2, 0.8), rng.uniform(0, 2 * np.pi)
    cycles, width, half = rng.uniform(1.5, 4), rng.uniform(0.04, 0.1), log_uniform(rng, 0.02, 0.1)
    shapes = {
        "wiggly": (
            lambda u: np.sin(2 * np.pi * cycles * u + phase),
            lambda u: np.exp(-2 * u) * np.sin(2 * np.pi * cycles * u),
            lambda u: (
                np.exp(-(((u - at / 2) / 0.1) ** 2)) + np.exp(-(((u - 0.75) / 0.15) ** 2)) / 2
            ),
        ),
        "very steep": (
            lambda u: special.expit(2 * (u - at) / width),
            lambda u: np.exp(-(((u - at) / width) ** 2)),
            lambda u: u / (half + u),
        ),
    }.get(
        effect,
        (lambda u: u, lambda u: (u - at) ** 2, lambda u: np.exp(2 * u), lambda u: np.sin(3 * u)),
    )
    return shapes[rng.integers(len(shapes))]


def cyclic_shape(rng, effect):
    phase, harmonic, sharpness = rng.random(), rng.integers(2, 5), rng.uniform(5, 20)

    def wave(u, k=1):
        return np.cos(2 * np.pi * (k * u + phase))

    return {
        "wiggly": lambda u: wave(u) + wave(u, harmonic),
        "very steep": lambda u: np.exp(sharpness * (wave(u) - 1)),
    }.get(effect, wave)


def fixed_part(rng, levels, n, unbounded):
    """Return covariates, terms, their sum in logits as a function of rows, and its coefficients."""
    terms, effect, unit = levels["terms"], levels["effect"], log_uniform(rng, 0.1, 1000)
    (x, u), (z, v) = (covariate(rng, levels["covariate"], n, unit) for _ in "xz")
    groups = list("abcde"[: rng.integers(2, 4 if terms == "by factor" else 6)])
    shares = rng.dirichlet(np.full(len(groups), 5))
    g = rng.permutation([*groups * 3, *rng.choice(groups, n - 3 * len(groups), p=shares)])
    data = pd.DataFrame({"x": x, "z": z, "g": g})

    def size():
        return rng.choice([-1, 1]) * rng.uniform(*EFFECTS[effect])

    def sized(f):
        factor = size() / (np.ptp(f(data)) or 1)
        return lambda d: factor * f(d)

    def curve(column, place, shape=shape):
        f = shape(rng, effect)
        return sized(lambda d: f(place(d[column].to_numpy())))

    def by_group(values):
        return lambda d: d["g"].map(dict(zip(groups, values, strict=True))).to_numpy(float)

    if terms in ("linear", "factor"):
        # Where the mean can take it, the size is that over the bulk of x, and may be far steeper.
        slope = size() / np.ptp(np.quantile(x, [0.1, 0.9]) if unbounded else x)
        slope *= log_uniform(rng, 1, 10) if unbounded and effect == "very steep" else 1
        if terms == "linear":
            return data, ["x"], lambda d: slope * d["x"].to_numpy(), {"x": slope}
        means = rng.permutation(np.linspace(0, size(), len(groups)))
        slope = rng.uniform(-1, 1) / np.ptp(x) * (effect != "none")
        contrasts = {f"g[{name}]": m - means[0] for name, m in zip(groups, means, strict=True)}
        del contrasts["g[a]"]

        def total(d):
            return by_group(means)(d) + slope * d["x"].to_numpy()

        return data, ["g", "x"], total, {"x": slope, **contrasts}
    if terms == "smooth":
        return data, ["s(x)"], curve("x", u), {}
    if terms == "two smooths":
        first, second = curve("x", u), curve("z", v)
        return data, ["s(x)", "s(z)"], lambda d: first(d) + second(d), {}
    if terms == "by factor":
        curves = [curve("x", u) for _ in groups]

        def total(d):
            return np.select([d["g"] == name for name in groups], [f(d) for f in curves])

        return data, ["g", "s(x, by=g)"], total, {}
    if terms == "cycle":
        data["x"] = 24 * x / (1.001 * x.max() if levels["covariate"] == "skewed" else unit)
        return data, ['s(x, bs="cc", period=24)'], curve("x", lambda t: t / 24, cyclic_shape), {}
    along, across, mix = shape(rng, effect), shape(rng, "gentle"), rng.uniform(0.5, 1)

    def surface(d):
        a, b = u(d["x"].to_numpy()), v(d["z"].to_numpy())
        return along(mix * a + (1 - mix) * b) * (0.5 + across(b))

    return data, [str(rng.choice(["te(x, z)", "s(x, z)"]))], sized(surface), {}


def subjects_part(rng, levels, n):
    """Return the rows' subjects, times and random effects, and a bound on those effects."""
    time = rng.random(n)
    if levels["subjects"] == "none":
        return np.arange(n), time, np.zeros(n), 0
    if levels["subjects"] == "few":
        subject = np.arange(n) % rng.integers(4, min(13, n // 6))
    else:
        fewest, most = (4, 10) if levels["subjects"] == "random slopes" else (2, 4)
        subject = np.repeat(np.arange(n), rng.integers(fewest, most + 1, n))[:n]
    sd, rho = rng.uniform(*SUBJECT_SDS[levels["subject SD"]]), rng.uniform(-0.6, 0.6)
    slope_sd = sd * rng.uniform(0.3, 1) * (levels["subjects"] == "random slopes")
    first, second = rng.normal(size=(2, n))[:, subject]
    effects = sd * first + slope_sd * (rho * first + np.sqrt(1 - rho**2) * second) * time
    # It matters only to a link with limits, and is passed by one subject in 16,000 or fewer.
    bound = 4 * (sd + slope_sd)
    return subject, time, effects.clip(-bound, bound), bound
