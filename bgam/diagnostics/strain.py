"""Signs, in the draws alone, that the data strain a predictor's default priors or bases.

`Model` settles both by pilot fits. A predictor in the user's own model has no likelihood at hand
when it is made, so they are checked afterwards.
"""

from typing import Any

import numpy as np

from bgam.engines.names import SAMPLE_DIMS
from bgam.engines.part import Part
from bgam.errors import Problem
from bgam.latent.coordinates import Coordinates
from bgam.posterior import SampledPosterior

# An unpenalised coordinate that is this many prior SDs from its centre is being held back.
FAR = 3.0
# So is a random effect's SD that is this many times the size of a large effect.
WIDE = 15.0
# With so much of the prior SD left in every such coordinate, the data's units are far larger.
LEFT = 0.5
# A basis is full when the data have settled this share of its penalised functions.
FULL = 0.7


def strains(part: Part, posterior: SampledPosterior, draws: Any) -> list[Problem]:
    """Name each, with its remedy. `draws` is the model's posterior group."""
    spec, name = part.spec, next(iter(part.etas), part.beta)
    coordinates, found = Coordinates(spec), []
    values = dict(zip(spec.design.terms, spec.design.training, strict=True))
    delta = coordinates.to_delta(posterior.beta)
    default = coordinates.standard["mu"][: 0 if spec.unpenalised_sds else None]
    sizes = [np.abs(delta[:, default].mean(axis=0)).max(initial=0.0) / FAR]
    for block in (block for block in coordinates.blocks if block.prior.known):
        term, hyper = block.term, posterior.hyper
        if term.grouping is not None:
            free = (p for p in term.penalties if p.key in hyper and p.key not in spec.chosen_keys)
            sizes += [np.median(hyper[p.key]) / (p.unit * spec.prior_scale * WIDE) for p in free]
        elif term.parent in spec.design.sizes and part.standard(term) in draws:
            settled = 1 - draws[part.standard(term)].var(SAMPLE_DIMS).mean()
            if settled > FULL and 2 * term.width < len(np.unique(values[term], axis=0)):
                found.append(
                    f"In {name!r}, {term.label} uses nearly all of its basis "
                    f"({spec.design.sizes[term.parent]}), so its band may be too narrow and miss "
                    "sharp features. Give it twice that k."
                )
    if max(sizes) > 1:
        found.append(
            f"The data ask for far larger values of {name!r} than its scale={spec.prior_scale:g} "
            "expects, so the priors hold the estimates back. Raise scale= to the size of a large "
            "effect, and add any known level to the predictor."
        )
    elif len(own := np.setdiff1d(default, list(spec.coefficient_priors))) and (
        delta[:, own].std(axis=0).min() > LEFT
    ):
        found.append(
            f"The data say little about {name!r} within the range that its "
            f"scale={spec.prior_scale:g} allows, so its estimates are mostly the prior's. If it "
            "is in the response's units, set scale= to the response's SD and add its level to "
            "the predictor. If something else in the model sets the same level, write '0 +'."
        )
    return [Problem(message) for message in found]
