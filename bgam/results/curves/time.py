"""The time of a survival model in a curve. Every row passes through it, from zero on."""

import numpy as np

from bgam.design.data.covariate import Numeric
from bgam.design.running_time import is_defined_at
from bgam.formula.nodes import Node, call
from bgam.results.curves.running import Run
from bgam.results.estimates.axis import Axis
from bgam.results.means.estimand import Estimand

# If half of the times lie in this share of their range, the grid is closer there.
CROWDED = 0.05


def time_run(estimand: Estimand, name: str) -> Run:
    """Let the time run from the start of follow-up, unless the curve has no value there."""
    design, response = estimand.spec.design, estimand.spec.response
    first = float(response.starts.min())
    last = float(np.max(response.y if response.upper is None else response.upper))
    variables = (*estimand.variables, *estimand.offsets)
    if not (estimand.is_timed or is_defined_at(variables, design.table, name, first)):
        first = float(response.y.min())
    axis, node, middle = Axis(name, first, last), Node("name", name), np.median(response.y) - first
    if 0 < middle < CROWDED * (last - first):
        axis = axis.scaled_by(call("log", call("+", node, float(middle / 4)))) or axis
    return Run(axis, Numeric(name, node), node)
