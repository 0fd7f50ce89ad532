"""Curves with a shape, for the sweep and for the series with known truths."""

import itertools
from dataclasses import replace

import numpy as np
from properties import generated, known_truths
from properties.true_effects import EFFECTS, fixed_part, log_uniform
from scipy import special

# Each rewrites a part of one of `generated.TERMS` whose effect is a line or a bowl.
REWRITES = [
    ("x + s(month, bs='cc', k=6, period=12)", "x +", "s(x, shape='increasing') +"),
    ("g * z + poly(x, 2)", "poly(x, 2)", "s(x, shape='convex')"),
    ("x + z + (1 + z || id)", "x +", "s(x, shape=c('increasing', 'concave'), k=8) +"),
    ("x + (1 | id) + (1 | region)", "x +", "g + s(x, by=g, bs='mpi', k=6, id=1) +"),
    ("s(x, bs='bs', k=7) + z", "+ z", "+ s(z, bs='cv', k=6)"),
    ("s(x, by=z, k=5)", "k=5", "k=5, shape='decreasing'"),
]
SWEEP = range(30_000, 30_000 + 17 * len(REWRITES))
TERM, TRUTHS = "shape", range(500, 600)


def numbered(number):
    """Return one of `SWEEP`."""
    turn, which = divmod(number - SWEEP.start, len(REWRITES))
    terms, old, new = REWRITES[which]
    case = generated.numbered(list(generated.TERMS).index(terms) + turn * len(generated.TERMS))
    return replace(case, formula=[case.formula[0].replace(old, new, 1), *case.formula[1:]])


def curves(rng, effect):
    """Return curves on 0 to 1, each with the shapes that it has."""
    at, width, half = rng.uniform(0.2, 0.8), rng.uniform(0.04, 0.1), log_uniform(rng, 0.02, 0.1)
    return {
        "wiggly": (
            (lambda u: np.maximum(u - at, 0), ["increasing", "convex"]),
            (lambda u: np.abs(u - at), ["convex"]),
            (lambda u: 4 * np.pi * u + np.sin(4 * np.pi * (u - at)), ["increasing"]),
        ),
        "very steep": (
            (lambda u: special.expit(2 * (u - at) / width), ["increasing"]),
            (lambda u: u / (half + u), ["increasing", "concave"]),
            (lambda u: np.exp(u / width / 2), ["increasing", "convex"]),
        ),
    }.get(
        effect,
        (
            (lambda u: u, ["increasing", "convex"]),
            (lambda u: (u - at) ** 2, ["convex"]),
            (lambda u: special.expit(6 * (u - at)), ["increasing"]),
        ),
    )


def shaped_part(rng, levels, n, unbounded):
    """Return what `fixed_part` does: one curve, one for each group, or one beside a free smooth."""
    kind = str(rng.choice(["smooth", "smooth", "by factor", "two smooths"]))
    data, _, free, _ = fixed_part(rng, levels | {"terms": kind}, n, unbounded)
    x, groups = data["x"].to_numpy(), np.unique(data["g"]) if kind == "by factor" else [None]
    which, sign = rng.integers(3), rng.choice([-1, 1])
    names = curves(rng, levels["effect"])[which][1]
    names = [names, names[:1], names[-1:]][rng.integers(3)]
    # A curve that rises in the log of a dose does in the dose too, but bends otherwise.
    logged = names == ["increasing"] and levels["covariate"] == "skewed" and rng.random() < 0.7
    logs = np.log(x)

    def place(d):
        own = d["x"].to_numpy()
        return special.ndtr((np.log(own) - logs.mean()) / logs.std()) if logged else own / x.max()

    own = [curves(rng, levels["effect"])[which][0] for _ in groups]
    sizes = [
        sign * rng.uniform(*EFFECTS[levels["effect"]]) / (np.ptp(f(place(data))) or 1) for f in own
    ]

    def total(d):
        parts = zip(groups, sizes, own, strict=True)
        shaped = sum((g is None or d["g"].to_numpy() == g) * b * f(place(d)) for g, b, f in parts)
        return shaped + (free(d.assign(x=x[0])) if kind == "two smooths" else 0)

    flipped = {"increasing": "decreasing", "convex": "concave", "concave": "convex"}
    shape = ", ".join(f'"{name if sign > 0 else flipped[name]}"' for name in names)
    term = f"s(x, {'by=g, ' * (kind == 'by factor')}shape=c({shape}))"
    return data, [term, *{"by factor": ["g"], "two smooths": ["s(z)"]}.get(kind, [])], total, {}


def generate(seed, number):
    """Return one of `TRUTHS`, which depends on nothing but the arguments."""
    levels = known_truths.levels_of(seed, number) | {"terms": TERM}
    for redraws in itertools.count():
        rng = np.random.default_rng([seed, 4, number, redraws])
        if case := known_truths.attempt(rng, levels, redraws, shaped_part):
            grouped = "by=g" in case.arguments["formula"][0]
            return replace(
                case, data=case.data.drop(columns=["g"] * (not grouped), errors="ignore")
            )
