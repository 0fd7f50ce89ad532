"""A hazard's integral in PyMC, where each row has one term of the likelihood."""

from typing import Any

import numpy as np

from bgam.families.hazard import EXPOSURE
from bgam.specification import Specification
from bgam.survival.nodes import at_nodes, nodes_of


def exposures(spec: Specification, beta: Any) -> dict[str, Any]:
    """Return what a hazard's family needs beside its predictor; for any other, nothing."""
    import pytensor.tensor as pt

    if spec.design.clock is None:
        return {}
    nodes, earlier = nodes_of(spec), at_nodes(spec).design.linear_predictor("mu", beta)
    parts = nodes.weights * (earlier - earlier[nodes.lasts[nodes.rows]]).exp()
    return {EXPOSURE: pt.as_tensor(np.zeros(len(nodes.lasts)))[nodes.rows].inc(parts)}
