"""The observed variable of a PyMC model, with censoring and case weights."""

from typing import Any

import numpy as np
import pymc as pm

from bgam.families.response import Rows


def observe(name: str, kind: Any, arguments: dict[str, Any], rows: Rows, dims: Any) -> Any:
    """Observe `rows` under ``kind(**arguments)``, wrapped only as far as the data need."""
    y, weights, _, status = rows
    if status is None and np.all(weights == 1):
        return kind(name, **arguments, observed=y, dims=dims)

    def exact(*values: Any) -> Any:
        """Take the arguments in order, then the size."""
        return kind.dist(**dict(zip(arguments, values[:-1], strict=True)), size=values[-1])

    def logp(value: Any, *values: Any) -> Any:
        dist = exact(*values, y.shape)
        if status is not None:
            lower = np.where(status < 0, y, -np.inf) if (status < 0).any() else None
            upper = np.where(status > 0, y, np.inf) if (status > 0).any() else None
            dist = pm.Censored.dist(dist, lower=lower, upper=upper)
        return weights * pm.logp(dist, value)

    # Predictive draws come from `exact`: the limits of rows that were not censored are unknown.
    return pm.CustomDist(name, *arguments.values(), dist=exact, logp=logp, observed=y, dims=dims)
