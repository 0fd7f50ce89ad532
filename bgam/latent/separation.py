"""Find terms whose effects the likelihood would send to infinity."""

from contextlib import suppress

import numpy as np

from bgam.arrays import Floats
from bgam.errors import Problem, listing
from bgam.latent.heteroscedastic import HeteroscedasticLikelihood
from bgam.latent.likelihood import NormalLikelihood
from bgam.latent.model import FLAT, Conditional, LatentModel

# Without its prior, a separated effect has an SD of thousands on the link scale, and one that
# only a penalty holds back has an SD of about a hundred.
UNBOUNDED_SD = 30.0
# No row counts as further from a term's median than this many times the usual distance.
OUTLYING = 10.0
# With this SD of its logarithm, a sigma's interval spans more than eight orders of magnitude.
UNBOUNDED_LOG_SD = 5.0


def separation(model: LatentModel, at: Conditional) -> tuple[Problem, ...]:
    """Describe the separation in the data, if there is any."""
    if isinstance(model.likelihood, NormalLikelihood):
        return ()
    if isinstance(model.likelihood, HeteroscedasticLikelihood):
        return _vanishing_sigma(model, at)
    spec, design, mode = model.spec, model.spec.design, at.mode
    flat = model.components.unpenalised
    variances = np.square(mode.factor.root[flat]).sum(axis=1)
    if variances.max(initial=0.0) < 1e-4:
        return ()
    if at.weights[-1] > FLAT:
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            weights = np.append(at.weights[:-1], FLAT)
            mode = model.likelihood.mode(at.hyper, at.scalars, weights, mode)
    root = model.coordinates.change(mode.factor.root[model.layout.place].T).T
    parts = [
        (term, _reined_in(values), root[where])
        for term, where, values in zip(design.terms, design.slices, design.training, strict=True)
        if term.grouping is None
    ]
    terms = []
    for term, values, own in parts:
        if term.kind == "intercept":
            # The level is judged amid the data, which may be far from where the columns are zero.
            same = (v.mean(axis=0) @ r for t, v, r in parts if t.predictor == term.predictor)
            variance = np.sum(np.square(sum(same)))
        else:
            centred = values - values.mean(axis=0)
            variance = np.sum((centred.T @ centred @ own) * own) / len(values)
        if variance > (UNBOUNDED_SD * spec.scale_of(term.predictor)) ** 2:
            terms.append(term)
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


def _reined_in(values: Floats) -> Floats:
    """Pull a term's outlying rows towards its median row.

    Far enough out, any slope has a huge SD. Rows at the median do not set the usual distance, so
    a rare level is left as it is.
    """
    middle = np.median(values[:: len(values) // 2000 + 1], axis=0)
    away = values - middle
    distances = np.sqrt(np.einsum("ij,ij->i", away, away))
    others = distances[distances > 1e-12 * distances.max()]
    if not others.size:
        return values
    limit = OUTLYING * np.median(others)
    return middle + away * (limit / np.maximum(distances, limit))[:, None]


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
