"""A hazard's integral in PyMC, where each row has one term of the likelihood."""

from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np

from bgam.families.base import Extras
from bgam.families.hazard import EXPOSURE, Hazard
from bgam.families.response import Response
from bgam.specification import Specification
from bgam.survival.nodes import at_nodes, nodes_of


@dataclass(frozen=True)
class _Integrated(Hazard):
    """The family of one model, which integrates over that model's nodes as it is observed."""

    spec: Specification

    @override
    def observe(self, name: str, response: Response, eta: Any, p: Extras, dims: Any) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        nodes, beta = nodes_of(self.spec), pm.modelcontext(None)["beta"]
        earlier = at_nodes(self.spec).design.linear_predictor("mu", beta)
        parts = nodes.weights * (earlier - earlier[nodes.lasts[nodes.rows]]).exp()
        exposure = pt.as_tensor(np.zeros(len(nodes.lasts)))[nodes.rows].inc(parts)
        return super().observe(name, response, eta, {EXPOSURE: exposure}, dims)


def for_pymc(spec: Specification) -> Specification:
    """Return the model as `to_pymc` must have it: for all but a hazard, the model itself."""
    if spec.design.clock is None:
        return spec
    return replace(spec, family=_Integrated(spec.family.link, spec))
