"""Find terms whose effects the likelihood would send to infinity."""

from contextlib import suppress

import numpy as np

from bgam.arrays import Floats
from bgam.design.outlying import row_weights
from bgam.design.terms.term import Term
from bgam.errors import Problem, listing
from bgam.frequencies import Frequencies
from bgam.latent.heteroscedastic import HeteroscedasticLikelihood
from bgam.latent.likelihood import RESOLUTION, NormalLikelihood
from bgam.latent.model import FLAT, Conditional, LatentModel
from bgam.specification import Specification

# Without its prior, a separated effect has an SD of thousands on the link scale, and one that
# only a penalty holds back has an SD of about a hundred.
UNBOUNDED_SD = 30.0
# With this SD of its logarithm, a sigma's interval spans more than eight orders of magnitude.
UNBOUNDED_LOG_SD = 5.0


def separation(model: LatentModel, at: Conditional) -> tuple[Problem, ...]:
    """Describe the separation in the data, if there is any."""
    if isinstance(model.likelihood, NormalLikelihood):
        return _unresolved_sigma(model.likelihood, at)
    if isinstance(model.likelihood, HeteroscedasticLikelihood):
        return _vanishing_sigma(model, at)
    terms = _one_sided(model, at) or _all_predicted(model.spec, at)
    if not terms:
        return ()
    named = [t.label for t in terms if t.kind != "intercept"] or [t.label for t in terms]
    message = (
        f"Separation in {listing(named)}: some rows are "
        "predicted perfectly (a group with no events, for example), so the data bound this "
        "effect on one side only. Its size comes from the prior under NUTS and is arbitrary "
        "under empirical Bayes. Merge sparse levels, or choose its prior with priors=."
    )
    return (Problem(message, "separation", tuple(named)),)


def _one_sided(model: LatentModel, at: Conditional) -> list[Term]:
    """List the terms whose SD is unbounded without the unpenalised coefficients' prior."""
    spec, mode = model.spec.observed, at.mode
    variances = np.square(mode.factor.root[model.components.unpenalised]).sum(axis=1)
    if variances.max(initial=0.0) < 1e-4:
        return []
    if at.weights[-1] > FLAT:
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            weights = np.append(at.weights[:-1], FLAT)
            mode = model.likelihood.mode(at.hyper, at.scalars, weights, mode)
    root = model.coordinates.change(mode.factor.root[model.layout.place].T).T
    beta = model.to_beta(mode.delta)
    return [term for name in spec.design.predictors for term in _unbounded(spec, name, beta, root)]


def _all_predicted(spec: Specification, at: Conditional) -> list[Term]:
    """List the terms, if the fit makes every row's outcome more likely than not.

    Stretching that fit would make them certain, and only the priors of ``tau`` or of the
    family's parameters hold it back.
    """
    design, etas = spec.design, at.mode.etas
    if not spec.family.discrete or etas is None or any(term.grouping for term in design.terms):
        return []
    if at.mode.loglik < spec.copies.sum() * np.log(0.5) or any(design.offsets.values()):
        return []
    values = spec.family_values(at.hyper, dict(zip(design.predictors, etas, strict=True)))
    densities = spec.family.log_density(spec.response.rows, etas[0], values) / spec.copies
    return list(design.terms) if np.min(densities) > np.log(0.5) else []


def _unbounded(spec: Specification, predictor: str, beta: Floats, root: Floats) -> list[Term]:
    """List the terms that leave a predictor unbounded, given a mode and its covariance's root."""
    design, limit = spec.design, (UNBOUNDED_SD * spec.scale_of(predictor)) ** 2
    parts = [
        (term, values, root[where], where)
        for term, *whole in zip(design.terms, design.slices, design.training, strict=True)
        if term.grouping is None and term.predictor == predictor
        for where, values in [term.dense(*whole)]  # type: ignore[arg-type]
    ]
    if not parts:
        return []
    terms, columns, roots, places = zip(*parts, strict=True)
    # The rows' weights below can only lessen this.
    values, own = np.hstack(columns), np.vstack(roots)
    if np.sum((values.T @ values @ own) * own) / len(values) <= limit:
        return []
    # Far enough out, any slope has a huge SD, and any curve a far larger one.
    reins = row_weights(design, predictor, Frequencies()) ** 2
    shares = reins**2 / len(reins)

    def variance(values: Floats, own: Floats) -> float:
        return float(np.sum(((values.T * shares) @ values @ own) * own))

    # Terms that are each unsure may cancel, as a level and its slope in a calendar year do.
    # And an effect that is far larger than its SD is merely steep.
    size = shares @ (values @ np.concatenate([beta[w] for w in places])) ** 2
    if variance(values, own) <= max(limit, size):
        return []
    named = [t for t, v, own, _ in parts if variance(v - shares @ v / shares.sum(), own) > limit]
    return named or [term for term in terms if term.kind == "intercept"] or list(terms)


def _unresolved_sigma(likelihood: NormalLikelihood, at: Conditional) -> tuple[Problem, ...]:
    """Describe noise that is lost in rounding, under a prior. Empirical Bayes has its own test."""
    if at.weights[-1] <= FLAT:
        return ()
    floor = RESOLUTION * likelihood.cross_products(at.hyper).total
    if likelihood.squares(at.hyper, at.mode.delta) > 10 * floor:
        return ()
    message = (
        f"The model reproduces {likelihood.layout.spec.response.label!r} to within a millionth of "
        "its spread, and rounding hides any smaller noise, so sigma and the intervals are too "
        "large. Subtract the large effects from the response, or make them parametric terms."
    )
    return (Problem(message),)


def _vanishing_sigma(model: LatentModel, at: Conditional) -> tuple[Problem, ...]:
    """Describe rows whose noise the random effects can take over, unless a prior bounds it."""
    if at.weights[-1] > FLAT:
        return ()
    count = np.count_nonzero(model.expected(at)[1].leverages()[1, 1] > UNBOUNDED_LOG_SD**2)
    if not count:
        return ()
    message = (
        f"The data cannot tell sigma from zero in {count:,} rows, as the random effects can "
        "account for those alone. Its interval there means nothing, nor do the AIC and prediction "
        "intervals. Simplify the formula for sigma, or fit it by NUTS."
    )
    return (Problem(message),)
