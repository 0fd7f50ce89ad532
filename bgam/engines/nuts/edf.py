"""The effective degrees of freedom of each term, draw by draw."""

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.engines.nuts.anchor import Anchor, anchor_at_draws
from bgam.engines.shapes import as_free
from bgam.latent.model import LatentModel
from bgam.posterior import Posterior
from bgam.specification import Specification

# The SDs within a sparse matrix take only so many of their draws, as each needs a new inverse.
INVERSES = 10


def edf_draws(spec: Specification, posterior: Posterior, count: int = 100) -> Floats:
    """Return each term's edf at evenly spaced draws of the hyperparameters: draws by terms.

    The working weights and any serial correlation are held at their posterior means. A level of
    heavy-tailed effects is normal given its own variance, which is drawn too.
    """
    spec, posterior = as_free(spec, posterior)
    model = LatentModel(spec.with_normal_priors(), proper=True)
    some = np.unique(np.linspace(0, posterior.size - 1, count).astype(int))
    z = model.unconstrain({key: draws[some] for key, draws in posterior.hyper.items()})
    z, delta = z.reshape(-1, len(some)).T, model.to_delta(posterior.coefficients(slice(None))[some])
    stretches, rng = np.ones(delta.shape), np.random.default_rng(0)
    for prior, (_, part) in zip(spec.term_priors, model.components.terms, strict=True):
        if not prior.gaussian:
            own = {key: draws[some] for key, draws in posterior.hyper.items()}
            stretches[:, part.index] = prior.stretches(own, delta[:, part.index], rng)[..., None]
    # A draw from the prior can round to one of its bounds.
    z = np.nan_to_num(z, posinf=30.0, neginf=-30.0)
    process = None if posterior.latent is None else posterior.latent[some]
    if posterior.is_prior:
        # Under a log link the weights have no prior mean, so they are taken at the prior's centre.
        delta, process = np.zeros_like(delta), None
    anchor = anchor_at_draws(model, z, delta, process)
    terms, components = model.spec.design.terms, model.components
    edf = np.tile([float(term.dimension) for term in terms], (len(some), 1))
    weights = np.array([_relative_weights(model, anchor, point) for point in z])
    inner = np.r_[0:0, *(p.weights for p in components.parts if p.local and model.layout.groups)]
    for i in _share_inverses(weights, inner) if inner.size else range(len(z)):
        system = anchor.system
        if not spec.normal_priors:
            system = system.stretched(np.sqrt(stretches[i]))
        # While one factor lives, the next can use its sparse inverse.
        factor = model.algebra.factorise(system, weights[i])
        lost = weights[i] * factor.shrinkage()
        for block, part in components.terms:
            edf[i, terms.index(block.term)] -= lost[part.weights].sum()
    return np.maximum(edf, 0.0)


def _relative_weights(model: LatentModel, anchor: Anchor, z: Floats) -> Floats:
    """Return the prior's weights, in the units of the anchor's information."""
    hyper, weights, _ = model.constrain(z)
    if anchor.rates is None:
        return weights * hyper["sigma"] ** 2
    if model.spec.latent:
        return weights
    return weights / np.exp(anchor.rates @ (z - anchor.centre)[model.familial])


def _share_inverses(weights: Floats, inner: Ints) -> Ints:
    """Sort the draws into sets of like `inner` weights, and give each its most central ones."""
    own = weights[:, inner]
    logs = np.log(own[:, (own > 0).all(axis=0)])
    order = np.argsort(np.linalg.svd(logs - logs.mean(axis=0), full_matrices=False)[0][:, 0])
    for like in np.array_split(order, min(INVERSES, len(order))):
        distances = np.linalg.norm(logs[like] - logs[like].mean(axis=0), axis=1)
        weights[np.ix_(like, inner)] = own[like[distances.argmin()]]
    return order
