"""Settle the split where random effects and the errors' correlation describe the same variance.

Beside an unstructured covariance, any share for a random intercept fits equally well. That ridge
ends at a singular correlation, which stops the sampler and spoils the standard errors of the SDs.
With one of the two held at zero the model is the same, and has no ridge.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bgam.design.term_priors import prior_of
from bgam.engines.empirical.fitting import pilot_fit
from bgam.errors import BgamError, listing
from bgam.specification import Specification
from bgam.threads import one_blas_thread

# Weights or a formula for sigma can tell the two apart. Both stay if the criterion gains this much.
GAIN = 2.0
# An SD of zero, as a share of its starting value, which is in its own units.
NOTHING = 1e-9


def without_duplicates(spec: Specification) -> Specification:
    """Return the model with one side of any such pair held at zero, and a note of that."""
    ways = list(_ways(spec))
    if any(key in spec.chosen_keys or key in spec.fixed for held, *_ in ways for key in held):
        return spec  # The user has settled it.
    for held, labels, note in ways:
        design = replace(spec.design, notes=(*spec.design.notes, note))
        vars(design).update(table=spec.design.table, training=spec.design.training)
        simpler = replace(
            spec,
            design=design,
            parameters=tuple(p for p in spec.parameters if p.key not in held),
            fixed={**spec.fixed, **held},
            correlation_priors={
                k: p for k, p in spec.correlation_priors.items() if k not in labels
            },
        )
        if _criterion(simpler) < _criterion(spec) + GAIN:
            return simpler
    return spec


def _criterion(spec: Specification) -> float:
    """Return a pilot's minimum, or infinity if there is none, as may happen on the ridge."""
    with one_blas_thread(), np.errstate(all="ignore"), suppress(BgamError, np.linalg.LinAlgError):
        return pilot_fit(spec).state.value
    return np.inf


def _ways(spec: Specification) -> Iterator[tuple[dict[str, float], list[str], str]]:
    """Yield what could be held, the terms that it switches off, and the note; the best first."""
    structure, series, design = spec.structure, spec.series, spec.design
    if structure is None or structure.covers is None or series is None or spec.like_mgcv:
        return
    intercepts, covered = [], []
    for term, values in zip(design.terms, design.training, strict=True):
        if (
            (grouping := term.grouping) is not None
            and term.predictor == "mu"
            and all(penalty.fixed is None for penalty in term.penalties)
            and len(grouping.levels) == len(series.timeline.sizes)
            and spec.holds_series(grouping.codes(design.table))
        ):
            intercepts += [term.label] * bool((np.ptp(values, axis=0) == 0).any())
            covered += [term] * (set(term.columns) <= {*grouping.columns, *structure.covers})
    tied = (
        "{} and {} describe the same variance, and the data cannot split it. So {} held at zero, "
    )
    if intercepts and not structure.covers:
        note = tied.format(structure, listing(intercepts), "the errors' correlation is")
        yield {p.key: 0.0 for p in series.parameters}, [], f"{note}which fits as well."
    if covered:
        own = [p for term in covered for p in prior_of(term).parameters(spec.prior_scale)]
        held = {p.key: p.start * (NOTHING if p.name == "tau" else 1.0) for p in own}
        labels = [term.label for term in covered]
        note = tied.format(structure, listing(labels), "the effects are")
        yield held, labels, f"{note}which fits as well. Give history= to predict one subject."
