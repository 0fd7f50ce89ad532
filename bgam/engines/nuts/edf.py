"""The effective degrees of freedom of each term, draw by draw."""

from __future__ import annotations

import numpy as np

from bgam.arrays import Floats
from bgam.engines.nuts.anchor import anchor_at_draws
from bgam.latent.criterion import Criterion
from bgam.latent.factorisation import Factorisation
from bgam.latent.likelihood import NormalLikelihood
from bgam.posterior import Posterior
from bgam.specification import Specification


def edf_draws(spec: Specification, posterior: Posterior, count: int = 100) -> Floats:
    """Return each term's edf at evenly spaced draws of the hyperparameters: draws by terms.

    The working weights and any serial correlation are held at their posterior means.
    """
    criterion = Criterion(spec, "posterior")
    layout, components = criterion.layout, criterion.components
    some = np.unique(np.linspace(0, posterior.size - 1, count).astype(int))
    z = np.reshape(
        [p.unconstrain(posterior.hyper[p.key][some]) for p in spec.parameters], (-1, len(some))
    ).T
    delta = criterion.coordinates.to_delta(posterior.coefficients(slice(None))[some])[
        :, layout.order
    ]
    process = None if posterior.latent is None else posterior.latent[some]
    if posterior.is_prior:
        # Under a log link the weights have no prior mean, so they are taken at the prior's centre.
        delta, process = np.zeros_like(delta), None
    anchor = anchor_at_draws(criterion, z, delta, process)
    own = [criterion.keys.index(key) for key in spec.family_keys]
    edf = np.empty((len(some), len(spec.design.terms)))
    for i, point in enumerate(z):
        _, hyper, weights, _ = criterion.inner(point)
        if isinstance(criterion.likelihood, NormalLikelihood):
            scale = hyper["sigma"] ** -2
        else:
            scale = 1.0 if spec.latent else np.exp(anchor.rates @ (point - anchor.centre)[own])
        factor = Factorisation(components.add(anchor.system.scaled(scale), weights))
        edf[i] = components.degrees_of_freedom(factor, weights)[0]
    return edf
