"""The effective degrees of freedom of each term, draw by draw."""

import numpy as np

from bgam.arrays import Floats
from bgam.engines.nuts.anchor import anchor_at_draws
from bgam.engines.shapes import as_free
from bgam.latent.model import LatentModel
from bgam.posterior import Posterior
from bgam.specification import Specification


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
    edf = np.empty((len(some), len(spec.design.terms)))
    for i, point in enumerate(z):
        hyper, weights, _ = model.constrain(point)
        scale = 1.0
        if anchor.rates is None:
            scale = hyper["sigma"] ** -2
        elif not spec.latent:
            scale = float(np.exp(anchor.rates @ (point - anchor.centre)[model.familial]))
        system = anchor.system.scaled(scale)
        if not spec.normal_priors:
            system = system.stretched(np.sqrt(stretches[i]))
        factor = model.algebra.factorise(system, weights)
        edf[i] = model.components.degrees_of_freedom(factor, weights)[0]
    return edf
