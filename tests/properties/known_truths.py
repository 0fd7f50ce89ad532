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
from properties.true_effects import (
    EFFECTS,
    SUBJECT_SDS,
    fixed_part,
    log_uniform,
    shape,
    subjects_part,
)
from properties.true_responses import (
    INVERSE_LINKS,
    count_law,
    draw,
    family_parameters,
    link_units,
    sinh_arcsinh,
)
from scipy import special, stats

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
