"""Hypothesis strategies for whole models, and a list of examples that covers every part."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from properties.generated import FIRST_FAMILIES, LIFETIMES, LINKS, STRUCTURES, TERMS, generate

GCV = ("gaussian", "binomial", "poisson", "gamma")
SPHERE = "x + s(lat, long, bs='sos', k=12)"


class Recipe(NamedTuple):
    """The arguments of `generate`, which Hypothesis prints when a test fails."""

    seed: int
    terms: str
    family: str
    structure: str | None
    hazard: str
    method: str


def _methods(family, structure):
    return ["reml", "ml", "gcv"] if family in GCV and structure is None else ["reml", "ml"]


@st.composite
def recipes(draw):
    family = draw(st.sampled_from(list(LINKS)))
    normal = family in ("gaussian", "lognormal")
    structure = draw(st.sampled_from([None, *STRUCTURES])) if normal else None
    # These two structures hold a random intercept, so with a second one the fit is not unique.
    lasting = structure in ("symmetry", "unstructured")
    terms = [terms for terms, effects in TERMS.items() if not (lasting and "i" in effects)]
    return Recipe(
        draw(st.integers(0, 10_000)),
        draw(st.sampled_from(terms)),
        family,
        structure,
        draw(st.sampled_from(["plain", "gaps", "unbalanced"])),
        draw(st.sampled_from(_methods(family, structure))),
    )


def _covering():
    kinds = [(family, None) for family in [*FIRST_FAMILIES, *GCV]]
    kinds += [("gaussian", structure) for structure in reversed(STRUCTURES)] + [("lognormal", "ar")]
    for i, terms in enumerate(TERMS):
        family, structure = kinds[i % len(kinds)]
        methods = _methods(family, structure)
        hazard = "gaps" if structure or i % 4 == 0 else "plain"
        yield Recipe(i, terms, family, structure, hazard, methods[i % len(methods)])
    for i, family in enumerate(name for name in LINKS if name not in FIRST_FAMILIES):
        yield Recipe(i, list(TERMS)[2 * i], family, None, "plain", ["reml", "ml"][i % 2])
    for i, family in enumerate([*LIFETIMES] * 3):
        yield Recipe(i, list(TERMS)[-2 - 5 * i], family, None, "gaps", ["reml", "ml"][i // 4])
    yield Recipe(1, "s(x, by=g, k=5, id=1) + (1 | id)", "multinomial", None, "plain", "reml")
    yield Recipe(0, SPHERE, "gaussian", None, "plain", "reml")


COVERING = list(_covering())


def for_all_models(test):
    """Run a test of a `recipe` on the covering examples and on some generated ones."""
    test = given(recipe=recipes())(test)
    for recipe in COVERING:
        test = example(recipe=recipe)(test)
    return settings(
        max_examples=10,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )(test)


@cache
def fitted(recipe):
    """Return a recipe's case, its fit, and the rows that the fit kept."""
    if recipe.terms == SPHERE:
        case = generate(*recipe._replace(terms="x + s(month, bs='cc', k=6, period=12)"))
        data = case.data.assign(lat=120 * case.data["z"] - 180, long=30 * case.data["month"])
        case = replace(case, formula=[f"y ~ {SPHERE}"], data=data)
    else:
        case = generate(*recipe)
    return case, case.fit(), case.data.dropna()
