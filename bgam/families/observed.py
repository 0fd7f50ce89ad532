"""The observed variable of a PyMC model, with censoring and case weights."""

from typing import Any

import numpy as np
import pymc as pm

from bgam.families.response import INTERVAL, Rows


def observe(name: str, kind: Any, arguments: dict[str, Any], rows: Rows, dims: Any) -> Any:
    """Observe `rows` under ``kind(**arguments)``, wrapped only as far as the data need."""
    y, weights, status = rows.y, rows.weights, rows.status
    # PyMC narrows integers to 32 bits, but casts floats straight to the distribution's type.
    observed = y.astype(float)
    if status is None and np.all(weights == 1):
        return kind(name, **arguments, observed=observed, dims=dims)

    def exact(*values: Any) -> Any:
        """Take the arguments in order, then the size."""
        return kind.dist(**dict(zip(arguments, values[:-1], strict=True)), size=values[-1])

    def logp(value: Any, *values: Any) -> Any:
        dist = whole = exact(*values, y.shape)
        if status is not None:
            lower = np.where(status < 0, y, -np.inf) if (status < 0).any() else None
            upper = np.where(status == 1, y, np.inf) if (status == 1).any() else None
            if lower is not None or upper is not None:
                dist = pm.Censored.dist(dist, lower=lower, upper=upper)
        density = pm.logp(dist, value)
        if rows.upper is not None:
            between = np.flatnonzero(status == INTERVAL)
            # A count's interval includes its lower end.
            ends = y - (y.dtype.kind == "i"), rows.upper
            below, above = ([f(whole, x)[between] for x in ends] for f in (pm.logcdf, pm.logccdf))
            low = above[0] > np.log(0.5)
            outer, inner = (
                pm.math.switch(low, *pair) for pair in zip(below[::-1], above, strict=True)
            )
            density = density[between].set(outer + pm.math.log1mexp(inner - outer))
        return weights * density

    # Predictive draws come from `exact`: the limits of rows that were not censored are unknown.
    return pm.CustomDist(
        name, *arguments.values(), dist=exact, logp=logp, observed=observed, dims=dims
    )
