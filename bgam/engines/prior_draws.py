"""Independent draws from a model's prior."""

import numpy as np

from bgam import limits
from bgam.latent.coordinates import Coordinates
from bgam.posterior import SampledPosterior
from bgam.specification import LATENT_SD, Specification


def prior_draws(spec: Specification, draws: int, chains: int, seed: int | None) -> SampledPosterior:
    """Draw the hyperparameters, then the coefficients and any latent process given them."""
    rng = np.random.default_rng(seed)
    size = draws * chains
    unknowns = spec.design.size + len(spec.parameters) + len(spec.response.y) * spec.latent
    what = f"{size:,} draws of {unknowns:,} unknowns"
    limits.check_memory(24 * size * unknowns, what, "Ask for fewer draws or chains.")
    hyper = {parameter.key: parameter.draw(rng, size) for parameter in spec.parameters}
    hyper |= spec.fixed_draws(size)
    beta = Coordinates(spec).draw(rng, hyper, size)
    latent = None
    if spec.latent and spec.series is not None:
        latent = rng.standard_normal((size, len(spec.response.y)))
        for draw, row in enumerate(latent):
            values = {key: float(values[draw]) for key, values in hyper.items()}
            row[:] = values[LATENT_SD] * spec.series.colour(values, row[:, None])[:, 0]
    return SampledPosterior(method="prior", chains=chains, beta=beta, hyper=hyper, latent=latent)
