"""The observed variable of a PyMC model, with censoring and case weights."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from bgam.arrays import Floats


def observe(
    name: str,
    kind: Any,
    arguments: dict[str, Any],
    y: np.ndarray,
    weights: Floats | float,
    status: Floats | None,
    dims: Any,
) -> Any:
    """Observe `y` under ``kind(**arguments)``, wrapped only as far as the data need."""
    weighted = bool(np.any(weights != 1))
    if status is None and not weighted:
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


class CompoundPoisson:
    """A Poisson number of gamma amounts, which PyMC lacks, with the interface of its classes."""

    def __new__(cls, name: str, observed: np.ndarray, dims: Any, **arguments: Any) -> Any:
        """Add the observed variable to the model in context."""
        return pm.CustomDist(
            name,
            *arguments.values(),
            random=cls._random,
            logp=cls._logp,
            observed=observed,
            dims=dims,
        )

    @classmethod
    def dist(cls, size: Any, **arguments: Any) -> Any:
        """Return the distribution, outside any model."""
        return pm.CustomDist.dist(
            *arguments.values(), random=cls._random, logp=cls._logp, size=size
        )

    @staticmethod
    def _random(rate: Any, shape: Any, scale: Any, rng: np.random.Generator, size: Any) -> Any:
        return scale * rng.standard_gamma(rng.poisson(rate, size) * shape)

    @staticmethod
    def _logp(value: Any, rate: Any, shape: Any, scale: Any) -> Any:
        y = pt.where(value > 0, value, scale)
        # Sum over a window of counts about the likeliest one, in steps well below their SD.
        likeliest = pt.exp((pt.log(rate) + shape * pt.log(y / (scale * shape))) / (1 + shape))
        step = pt.maximum(pt.floor(pt.sqrt(likeliest / (1 + shape)) / 3), 1)
        first = pt.maximum(pt.floor(likeliest) - 50 * step, 1)
        count = disconnected_grad(first + step * np.arange(101.0)[:, None])
        terms = count * (pt.log(rate) + shape * pt.log(y / scale))
        terms -= pt.gammaln(count + 1) + pt.gammaln(count * shape)
        positive = pm.math.logsumexp(terms, axis=0, keepdims=False) + pt.log(step / y) - y / scale
        return pt.where(value > 0, positive, 0.0) - rate
