"""The sweep's cases for t2(), the sphere, pc= and matrices: earlier ones with a term rewritten."""

from dataclasses import replace

import numpy as np
from properties import generated, shaped_cases

# Each rewrites a part of one of `generated.TERMS`, and can represent the same effects.
REWRITES = [
    ("te(x, z, k=3)", "te(x, z, k=3)", "t2(x, z, k=3)"),
    ("s(x, k=5) + (1 + z | id)", "s(x, k=5)", "t2(x, z, full=TRUE, k=4)"),
    ("x + s(month, bs='cc', k=6, period=12)", "s(month, bs='cc', k=6, period=12)", "{sphere}"),
    ("s(x, bs='cr', k=6) + (1 | id)", "k=6", "k=6, pc={middle}"),
    ("s(x, by=g, k=5)", "s(x, by=g, k=5)", "g + s(x, by=g, k=5, pc={middle})"),
    ("s(x, bs='bs', k=7) + z", "+ z", "+ s(lag, by=past)"),
    ("s(x, k=5) + s(z, k=4) + ti(x, z, k=3)", "s(z, k=4) + ti(x, z, k=3)", "te(past, lag, k=3)"),
]
FIRST, EACH = 10_000, 17
NUMBERS = range(FIRST, FIRST + EACH * len(REWRITES))
WEIGHTS = np.array([0.4, 0.3, 0.15, 0.1, 0.05])


def numbered(number):
    """Return one of `NUMBERS`, or else the case of `generated`."""
    if number in shaped_cases.SWEEP:
        return shaped_cases.numbered(number)
    if number < FIRST:
        return generated.numbered(number)
    turn, which = divmod(number - FIRST, len(REWRITES))
    terms, old, new = REWRITES[which]
    case = generated.numbered(list(generated.TERMS).index(terms) + turn * len(generated.TERMS))
    data, rng = case.data, np.random.default_rng(number)
    # The lags' weighted sum is z, and the months go round the globe.
    noise = data["z"].std() * rng.normal(size=(len(data), len(WEIGHTS)))
    data = data.assign(
        past=list(noise + (data["z"].to_numpy() - noise @ WEIGHTS)[:, None]),
        lag=[np.arange(len(WEIGHTS))] * len(data),
        lat=rng.uniform(-60, 60, len(data)),
        long=30 * data["month"],
    )
    new = new.format(middle=data["x"].median(), sphere="s(lat, long, bs='sos', k=12)")
    return replace(case, formula=[case.formula[0].replace(old, new), *case.formula[1:]], data=data)
