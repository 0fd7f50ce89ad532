"""Whether one model is a special case of another. Their rows must be in the same order."""

import math
from dataclasses import replace

import numpy as np

from bgam.arrays import Floats
from bgam.correlation import ARMA, CompoundSymmetry, Structure, Unstructured
from bgam.correlation.series.distance import DistanceStructure
from bgam.correlation.series.structure import group_columns
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.design.term_priors import prior_of
from bgam.design.terms.term import Term
from bgam.latent.coordinates import Coordinates
from bgam.posterior import NormalPosterior
from bgam.specification import Specification

# Smooths with different bases never nest exactly. The larger model may miss this share of the
# variance of a fitted term, if it has smooths of the same covariates.
SLACK = 0.1
EXACT = 1e-10


def is_nested(small: Specification, fitted: NormalPosterior, large: Specification) -> bool:
    """Tell whether `large` can reproduce the model `small`, which has the estimates `fitted`."""
    ours, theirs = small.design, large.design
    if (
        small.family != large.family
        or not np.array_equal(small.response.weights, large.response.weights)
        or not set(ours.predictors) <= set(theirs.predictors)
        or not large.fixed.items() <= small.fixed.items()
        or not _errors_nested(small.structure, large.structure)
    ):
        return False
    for name in ours.predictors:
        span = _span(large, name)
        shift = ours.offset(ours.table, name) - theirs.offset(theirs.table, name)
        if _missed(shift[:, None], span) > EXACT:
            return False
        smooths = [t for t in theirs.terms if t.kind == "smooth" and t.predictor == name]
        for term, where, values in zip(ours.terms, ours.slices, ours.training, strict=True):
            if term.predictor != name:
                continue
            if term.grouping is not None:
                held = _has_effect(large, term, values)
            elif term.columns and any(set(term.columns) <= set(t.columns) for t in smooths):
                effect = values @ fitted.mean[where]
                held = _missed((effect - effect.mean())[:, None], span) <= SLACK
            else:
                held = _missed(values, span) <= EXACT
            if not held:
                return False
    return True


def same_fixed_effects(first: Specification, second: Specification) -> bool:
    """Tell whether two restricted likelihoods are densities of the same contrasts."""
    if first.family != second.family:
        return False
    first, second = map(_integrated, (first, second))
    volumes = (Coordinates(spec.without_priors()).log_volume for spec in (first, second))
    return _unpenalised(first) == _unpenalised(second) and math.isclose(*volumes, abs_tol=1e-6)


def random_labels(spec: Specification) -> set[str]:
    """Return the labels of a model's random effects."""
    return {term.label for term in spec.design.terms if term.grouping is not None}


def _integrated(spec: Specification) -> Specification:
    """Leave out the coefficients that REML takes as variance parameters."""
    if not spec.scaled_errors:
        return spec
    return replace(spec, design=spec.design.without("sigma"), modelled=())


def _unpenalised(spec: Specification) -> set[str]:
    return {
        term.label
        for term in spec.design.terms
        if not term.penalties or (isinstance(term, SmoothTerm) and term.null_dimension)
    }


def _span(spec: Specification, predictor: str) -> Floats:
    """Return an orthonormal basis of a predictor's columns, without the random effects."""
    pairs = zip(spec.design.terms, spec.design.training, strict=True)
    blocks = [v for term, v in pairs if term.predictor == predictor and term.grouping is None]
    return _orthonormal(np.hstack([np.empty((len(spec.response.y), 0)), *blocks]))


def _orthonormal(matrix: Floats) -> Floats:
    lengths = np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
    vectors, sizes, _ = np.linalg.svd(matrix / lengths, full_matrices=False)
    return vectors[:, sizes > 1e-10]


def _missed(columns: Floats, span: Floats) -> float:
    """Return the largest share of a column's sum of squares that lies outside the span."""
    outside = np.square(columns - span @ (span.T @ columns)).sum(axis=0)
    return float(np.max(outside / np.maximum(np.square(columns).sum(axis=0), 1e-300)))


def _has_effect(large: Specification, term: Term, values: Floats) -> bool:
    assert term.grouping is not None
    return any(
        other.grouping is not None
        and (other.predictor, other.grouping.label) == (term.predictor, term.grouping.label)
        and isinstance(prior_of(other), type(prior_of(term)))
        and _missed(values, _orthonormal(columns)) <= EXACT
        for other, columns in zip(large.design.terms, large.design.training, strict=True)
    )


def _errors_nested(small: Structure | None, large: Structure | None) -> bool:
    if small is None or small == large:
        return True
    if large is None or group_columns(small.group) != group_columns(large.group):
        return False
    if isinstance(small, CompoundSymmetry):
        return isinstance(large, Unstructured)
    if small.time != large.time:
        return False
    if isinstance(small, ARMA) and isinstance(large, ARMA):
        return small.p <= large.p and small.q <= large.q
    return isinstance(large, Unstructured) or (
        isinstance(small, DistanceStructure)
        and replace(small, group=large.group, nugget=True) == large
    )
