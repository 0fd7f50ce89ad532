"""Simulated data sets whose true means and coefficients are known, for benchmarks/truth.py.

Nothing here uses bgam. Each factor of the design is dealt from its own shuffled deck, so the
factors are independent and their levels have fixed shares. A level that a family cannot have
becomes the first of its deck. Effects and subjects' SDs are sized in logits, and then converted
to the link's units.

One rule leaves data out: if the uncensored responses have fewer than two distinct values, the
case is drawn again with the same levels. `Case.redraws` counts that.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "inverse": lambda eta: 1 / eta,
    "sqrt": np.square,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(np.minimum(eta, 50))),
    "cauchit": stats.cauchy.cdf,
}
COUNT_LINKS = ("log", "identity", "sqrt")
# Each family's links, the default first, and the parameter that may get a formula.
FAMILIES = {
    "gaussian": (("identity", "log", "inverse"), "sigma"),
    "student_t": (("identity", "log", "inverse"), "sigma"),
    "lognormal": (("log",), "sigma"),
    "gamma": (("log", "inverse", "identity", "sqrt"), "shape"),
    "tweedie": (("log", "inverse", "identity", "sqrt"), None),
    "beta": (("logit", "probit", "cloglog", "cauchit"), "phi"),
    "binomial": (("logit", "probit", "cloglog", "cauchit", "log", "identity"), None),
    "poisson": (COUNT_LINKS, None),
    "negative_binomial": (COUNT_LINKS, "theta"),
    "zero_inflated_poisson": (COUNT_LINKS, "zi"),
    "zero_inflated_negative_binomial": (COUNT_LINKS, "zi"),
    "ordinal": (("logit", "probit", "cloglog"), None),
}
# From case FIRST_SERIES on the families come from LATER, so that the earlier cases stay put. There
# an ordinal model has one of its other links.
FIRST_SERIES, FIRST_FAMILIES = 1200, tuple(FAMILIES)
FAMILIES |= {
    "beta_binomial": (("logit", "probit", "cloglog", "cauchit"), "phi"),
    "hurdle_poisson": (("log",), "hu"),
    "hurdle_negative_binomial": (("log",), "hu"),
    "hurdle_gamma": (("log",), "hu"),
    "hurdle_lognormal": (("log",), "hu"),
    "shash": (("identity",), "sigma"),
    "multinomial": (("logit",), None),
}
LATER = ("ordinal", *(name for name in FAMILIES if name not in FIRST_FAMILIES))
# After so many cases, 100 for each family, the two series begin again.
BOTH_SERIES = FIRST_SERIES + 100 * len(LATER)
CENSORED = ("gaussian", "student_t", "lognormal", "gamma", "poisson", "negative_binomial")
# Elsewhere a weight stands for copies of a row, which independent draws do not give.
WEIGHTED = ("gaussian", "lognormal", "gamma", "binomial")
ROWS = {
    "30 to 99": (30, 100),
    "100 to 399": (100, 400),
    "400 to 1,999": (400, 2000),
    "2,000 to 20,000": (2000, 20001),
}
# The range of an effect, in logits. For a line or a factor, "wiggly" is only a size.
EFFECTS = {"none": (0, 0), "gentle": (0.5, 2), "wiggly": (2, 4), "very steep": (4, 8)}
SUBJECT_SDS = {"0.2 to 1": (0.2, 1), "1 to 2": (1, 2)}
CENSORING = {"light": (0.05, 0.3), "heavy": (0.5, 0.98)}
TERMS = ("linear", "factor", "smooth", "two smooths", "by factor", "cycle", "surface")
# The number of cards for each level.
DECKS = {
    "family": dict.fromkeys(FAMILIES, 1),
    "link": {"default": 7, "other": 1},
    "terms": dict.fromkeys(TERMS, 1),
    "second formula": {"no": 6, "yes": 1},
    "rows": dict(zip(ROWS, (5, 4, 2, 1), strict=True)),
    "covariate": dict.fromkeys(("uniform", "skewed", "gappy", "discrete"), 1),
    "effect": dict.fromkeys(EFFECTS, 1),
    "subjects": {"none": 7, "many, 2 to 4 rows each": 1, "few": 1, "random slopes": 1},
    "subject SD": dict.fromkeys(SUBJECT_SDS, 1),
    "censoring": {"none": 3, "light": 1, "heavy": 1},
    "weights or trials": {"no": 2, "yes": 1},
    "offset": {"no": 7, "yes": 1},
}


@dataclass(frozen=True)
class Case:
    """A data set, the arguments of its model, and the truth for a typical subject."""

    levels: dict
    data: pd.DataFrame
    arguments: dict
    mean: Callable  # of a table of rows
    probabilities: Callable | None  # rows by categories, for a binary or ordinal response
    coefficients: dict
    redraws: int
    eta: Callable  # the linear predictor, of a table of rows


def levels_of(seed, number):
    levels, first = {}, number % BOTH_SERIES < FIRST_SERIES
    for stream, (factor, counts) in enumerate(DECKS.items()):
        deck = [level for level, count in counts.items() for _ in range(count)]
        if factor == "family":
            deck = FIRST_FAMILIES if first else LATER
        deal, card = divmod(number, len(deck))
        order = np.random.default_rng([seed, 1, stream, deal]).permutation(len(deck))
        levels[factor] = deck[order[card]]
    links, second = FAMILIES[levels["family"]]
    possible = {
        "link": len(links) > 1,
        "offset": levels["family"] != "multinomial",
        "second formula": second,
        "censoring": levels["family"] in CENSORED,
        "weights or trials": levels["family"] in WEIGHTED,
    }
    levels |= {factor: next(iter(DECKS[factor])) for factor, can in possible.items() if not can}
    if levels["family"] == "ordinal":
        levels["link"] = "default" if first else "other"
    if levels["family"] == "beta_binomial":
        levels["weights or trials"] = "yes"
    return levels | ({"subject SD": "none"} if levels["subjects"] == "none" else {})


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


def link_units(rng, family, link, low, high):
    """Return the intercept and the size of a logit, for signals that lie from `low` to `high`."""
    if family in ("gaussian", "student_t", "shash") and link == "identity":
        unit = log_uniform(rng, 0.01, 1000)
        return unit * rng.choice([0, 10, 1000]), unit
    counts = family.endswith(("poisson", "negative_binomial"))
    level = log_uniform(rng, 0.5, 30) if counts else log_uniform(rng, 0.1, 1000)
    if family == "beta":  # Nearer the ends, responses round to 0 or 1.
        ends = {"logit": (-4, 4), "probit": (-2, 2), "cloglog": (-4, 1.3), "cauchit": (-8, 8)}[link]
    elif family in ("binomial", "beta_binomial", "ordinal", "multinomial"):
        if link not in ("log", "identity"):
            unit = 0.6 if link in ("probit", "cloglog") else 1
            return unit * rng.uniform(-2, 1), unit
        ends = np.log([0.02, 0.9]) if link == "log" else (0.05, 0.95)
    elif link == "log":
        return np.log(level), 0.6
    else:
        power = {"identity": 1, "sqrt": 0.5, "inverse": -1}[link]
        ends = np.sort((level * np.array([0.3, 5])) ** power)
    unit = (ends[1] - ends[0]) / max(high - low, 8)
    return np.mean(ends) - unit * (low + high) / 2, unit


def family_parameters(rng, family, link, intercept, unit):
    if family.endswith("lognormal"):
        sigma = rng.uniform(0.2, 1.2)
    else:
        inverse = INVERSE_LINKS[link]
        sigma = abs(inverse(intercept + unit / 2) - inverse(intercept - unit / 2))
        sigma *= log_uniform(rng, 0.2, 2)
    power = rng.uniform(1.2, 1.8)
    own = {}
    if family.startswith("hurdle"):
        own = {"hu": rng.uniform(0.1, 0.7)}
    elif family == "shash":
        own = {"skew": rng.uniform(-0.7, 0.7), "tail": log_uniform(rng, 0.6, 1.5)}
    elif family == "multinomial":
        # Any category may be the one that responds most, and each has its own subjects' effects.
        count = rng.integers(3, 6)
        loadings = rng.permutation([1, 0, *rng.uniform(-0.5, 0.5, count - 2)])
        own = {"loadings": loadings, "shifts": rng.uniform(-0.7, 0.7, count)}
    return own | {
        "sigma": sigma,
        "nu": rng.uniform(3.5, 10),
        "shape": log_uniform(rng, 0.3, 20),
        "phi": log_uniform(rng, 5, 100),
        "theta": log_uniform(rng, 0.5, 20),
        "zi": rng.uniform(0.1, 0.5) if family.startswith("zero") else 0.0,
        "power": power,
        "dispersion": log_uniform(rng, 0.3, 3) * abs(INVERSE_LINKS[link](intercept)) ** (2 - power),
        "cutpoints": (np.cumsum(rng.uniform(0.6, 2, rng.integers(2, 6))) - 3) * unit,
    }


def count_law(family, mu, p):
    if family.endswith("poisson"):
        return stats.poisson(mu)
    return stats.nbinom(p["theta"], p["theta"] / (p["theta"] + mu))


def sinh_arcsinh(z, p):
    return p["tail"] * np.sinh((np.arcsinh(z) + p["skew"]) / p["tail"])


def draw(rng, family, link, eta, mu, w, p):
    """Draw a response for each row. For the binomial family it is the successes in `w` trials."""
    n = len(mu)
    match family:
        case "gaussian":
            return rng.normal(mu, p["sigma"] / np.sqrt(w))
        case "student_t":
            return mu + p["sigma"] * rng.standard_t(p["nu"], n)
        case "lognormal":
            return rng.lognormal(eta, p["sigma"] / np.sqrt(w))
        case "gamma":
            return rng.gamma(p["shape"] * w, mu / (p["shape"] * w))
        case "tweedie":
            power, phi = p["power"], p["dispersion"]
            events = rng.poisson(mu ** (2 - power) / (phi * (2 - power)))
            each = phi * (power - 1) * mu ** (power - 1)
            return rng.gamma(events * (2 - power) / (power - 1), each)
        case "beta":
            return rng.beta(mu * p["phi"], (1 - mu) * p["phi"]).clip(1e-300, 1 - 1e-16)
        case "binomial":
            return rng.binomial(w.astype(int), mu)
        case "ordinal":
            law = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}[link]
            errors = rng.logistic(size=n) if link == "logit" else law.rvs(size=n, random_state=rng)
            return 1 + np.searchsorted(p["cutpoints"], eta + errors)
        case "beta_binomial":
            shapes = np.maximum([mu * p["phi"], (1 - mu) * p["phi"]], 1e-300)
            return rng.binomial(w.astype(int), rng.beta(*shapes))
        case "shash":
            return mu + p["sigma"] * sinh_arcsinh(rng.normal(size=n), p)
        case "hurdle_gamma" | "hurdle_lognormal":
            amounts = draw(rng, family.removeprefix("hurdle_"), link, eta, mu, w, p)
            return amounts * (rng.random(n) >= p["hu"])
        case "hurdle_poisson" | "hurdle_negative_binomial":
            law = count_law(family, mu, p)
            return law.isf(law.sf(0) * rng.random(n)) * (rng.random(n) >= p["hu"])
    if family.endswith("negative_binomial"):
        mu = rng.gamma(p["theta"], mu / p["theta"])
    return rng.poisson(mu) * (rng.random(n) >= p["zi"])


def attempt(rng, levels, redraws, part=fixed_part):
    family = levels["family"]
    (links, second), shares = FAMILIES[family], family in ("binomial", "beta_binomial")
    link = links[0] if levels["link"] == "default" else str(rng.choice(links[1:]))
    # The density of the rows falls as 1 / n^2 within a bin, since large fits take the time.
    n = int(1 / rng.uniform(*(1 / end for end in reversed(ROWS[levels["rows"]]))))
    unbounded = link == links[0] and family in ("gaussian", "student_t", "binomial", "ordinal")
    data, terms, curves, coefficients = part(rng, levels, n, unbounded)
    subject, time, effects, bound = subjects_part(rng, levels, n)

    lines = {}
    if rng.random() < 0.5:  # A treatment, given to every other subject.
        data["arm"], lines["arm"] = subject % 2, rng.uniform(-1, 1) * (levels["effect"] != "none")
    if levels["subjects"] == "random slopes":
        data["t"], lines["t"] = time, rng.uniform(-1, 1) * (levels["effect"] != "none")
    terms += list(lines)
    if levels["subjects"] != "none":
        data["id"] = [f"s{i}" for i in subject]
        terms.append("(1 + t | id)" if "t" in lines else "(1 | id)")
    centre = np.quantile(curves(data), rng.uniform(0.2, 0.8))

    def signal(d):
        return curves(d) - centre + sum(b * d[name].to_numpy() for name, b in lines.items())

    reach = bound + (levels["offset"] == "yes")
    intercept, unit = link_units(
        rng, family, link, signal(data).min() - reach, signal(data).max() + reach
    )
    if levels["offset"] == "yes":
        data["o"] = unit * rng.uniform(-1, 1, n)
        terms.append("offset(o)")
    if levels["weights or trials"] == "yes":
        trials = rng.integers(1, rng.choice([5, 20, 100]) + 1, n)
        data["w"] = trials if shares else log_uniform(rng, 0.3, 3, n)

    constants = family_parameters(rng, family, link, intercept, unit)
    others, change, bend = [], rng.uniform(-1.5, 1.5), shape(rng, "gentle")
    if levels["second formula"] == "yes":
        smooth = rng.random() < 0.5
        data["v"] = rng.random(n) if smooth else rng.integers(0, 2, n)
        others = [f"{second} ~ s(v)" if smooth else f"{second} ~ v"]

    def parameters(d):
        if not others:
            return constants
        values = bend(data["v"].to_numpy())
        shift = change * (bend(d["v"].to_numpy()) - values.mean()) / np.ptp(values)
        if second in ("zi", "hu"):
            return constants | {second: special.expit(special.logit(constants[second]) + shift)}
        return constants | {second: constants[second] * np.exp(shift)}

    def eta(d):
        return intercept + unit * signal(d) + np.asarray(d.get("o", 0))

    def weights(d):
        return np.asarray(d.get("w", np.ones(len(d))), float)

    def logits(d):
        return constants["shifts"] + np.outer(signal(d), constants["loadings"])

    def probabilities(d):
        if shares:
            return np.column_stack([1 - mean(d), mean(d)])
        if family == "multinomial":
            return special.softmax(logits(d), axis=1)
        below = INVERSE_LINKS[link](constants["cutpoints"] - eta(d)[:, None])
        return np.diff(below, prepend=0, append=1)

    def mean(d):
        if family in ("ordinal", "multinomial"):
            chances = probabilities(d)
            return chances @ np.arange(1, chances.shape[1] + 1)
        p, mu = parameters(d), INVERSE_LINKS[link](eta(d))
        if family == "shash":
            return mu + p["sigma"] * stats.norm.expect(lambda z: sinh_arcsinh(z, p))
        if family.endswith("lognormal"):
            mu = np.exp(eta(d) + p["sigma"] ** 2 / (2 * weights(d)))
        elif family in ("hurdle_poisson", "hurdle_negative_binomial"):
            mu = mu / count_law(family, mu, p).sf(0)
        return (1 - p.get("hu", p["zi"])) * mu

    def responses():
        if family == "multinomial":
            own = logits(data) + rng.gumbel(size=(n, len(constants["shifts"])))
            for column in own.T if effects.any() else ():
                column += 0.7 * effects.std() * rng.normal(size=n)[subject]
            return 1 + np.argmax(own + 0.7 * np.outer(effects, constants["loadings"] == 1), axis=1)
        own = eta(data) + unit * effects
        mu = INVERSE_LINKS[link](own)
        return draw(rng, family, link, own, mu, weights(data), parameters(data))

    data["y"], response, weighted = responses(), "y", "w" in data
    exact = data["y"]
    if shares and weighted:
        exact = data["y"] / data["w"]
        if rng.random() < 0.5:
            response, weighted = "cbind(y, w - y)", False
        else:
            data["y"] = exact
    if levels["censoring"] != "none":
        # The limit comes from other responses, so that it says nothing about these.
        share, left = rng.uniform(*CENSORING[levels["censoring"]]), rng.random() < 0.5
        limit = np.quantile(responses(), share if left else 1 - share, method="nearest")
        beyond = exact <= limit if left else exact >= limit
        data["status"] = np.where(beyond, "left" if left else "right", "none")
        data["y"], exact, response = (
            exact.mask(beyond, limit),
            exact[~beyond],
            "censored(y, status)",
        )
    if exact.nunique() < 2:
        return None
    slopes = {name: unit * value for name, value in (coefficients | lines).items()}
    if family == "multinomial":
        first, *rest = np.unique(exact)
        gaps = constants["loadings"] - constants["loadings"][first - 1]
        slopes = {f"{k}:{name}": gaps[k - 1] * b for k in rest for name, b in slopes.items()}
    arguments = {
        "formula": [f"{response} ~ {' + '.join(terms)}", *others],
        "family": family,
        "link": link,
        "weights": "w" if weighted else None,
    }
    unused = [name for name in "zg" if not any(name in term for term in terms)]
    return Case(
        levels,
        data.drop(columns=unused),
        arguments,
        mean,
        probabilities if shares or family in ("ordinal", "multinomial") else None,
        slopes,
        redraws,
        eta,
    )


def generate(seed, number):
    """Return a case that depends on nothing but the arguments."""
    levels = levels_of(seed, number)
    for redraws in itertools.count():
        if case := attempt(np.random.default_rng([seed, 2, number, redraws]), levels, redraws):
            return case
