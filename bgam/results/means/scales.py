"""The values of ``scale=`` and ``random=``, and what each asks of a model."""

from numbers import Real
from typing import Any

import numpy as np

from bgam.arguments import choice
from bgam.errors import BgamError
from bgam.specification import Specification

TIMED = ("survival", "cumulative_hazard")
SCALES = ("response", "link", "probability", "quantile", *TIMED)
CENTILES = (0.03, 0.5, 0.97)
RANDOM = {
    "fitted": "the subject named in the row",
    "typical": "a subject whose random effects are all zero",
    "population": "all subjects, with the random effects integrated out",
    "new": "a subject not in the data, drawn afresh",
}


def read_centiles(
    spec: Specification, scale: str, parameter: str | None, q: Any
) -> tuple[float, ...]:
    """Read ``q=``."""
    if scale != "quantile":
        if q is not None:
            raise BgamError("q= chooses centiles of the response, so it needs scale='quantile'.")
        return ()
    if parameter is not None:
        raise BgamError("scale='quantile' gives centiles of the response. Leave out parameter=.")
    if spec.family.running:
        raise BgamError(
            "A centile of a hazard's times may lie beyond the data. For the median, take "
            "crossing(0.5) of a curve on scale='survival', which says how often it does."
        )
    if spec.family.categorical or spec.family.has_trials:
        raise BgamError(
            f"The {spec.family.name} response is one of a few outcomes, which centiles do not "
            f"describe. Use scale={'probability' if spec.family.scores else 'response'!r}."
        )
    given = np.array(CENTILES if q is None else q, dtype=object, ndmin=1)
    found = tuple(float(each) for each in given if isinstance(each, Real) and 0 < float(each) < 1)
    if not 0 < len(set(found)) == len(given):
        raise BgamError(
            f"q must be distinct probabilities between 0 and 1, such as [0.1, 0.9]; got {q!r}."
        )
    return found


def read_category(names: tuple[str, ...], scale: str, given: str | None) -> tuple[str, str | None]:
    """Read ``scale=`` and ``parameter=`` where the mean is a probability for each category."""
    if given is not None:
        choice("category against the first", given, names)
        if scale != "link":
            raise BgamError(
                f"parameter={given!r} chooses that category's log odds, so it needs scale='link'. "
                "Without it, the probabilities of all categories have the column 'category'."
            )
    return ("link", given or names[0]) if scale == "link" else ("probability", None)


def check_timed(spec: Specification, scale: str, parameter: str | None) -> None:
    """Refuse a scale of survival for a model that has none."""
    if scale not in TIMED:
        return
    if not (spec.family.lifetime and spec.design.outcome.time):
        raise BgamError(
            f"scale={scale!r} is for a time to an event: a column, or Surv(time, event), with "
            "family='hazard', 'weibull', 'lognormal' or 'gamma'."
        )
    if parameter is not None:
        raise BgamError(f"scale={scale!r} describes the response. Leave out parameter=.")
