"""Scalar hyperparameters: their bounds, their unconstrained scale and their prior."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.errors import BgamError
from bgam.priors.distributions import Law
from bgam.priors.prior import LEAST_MASS, Prior
from bgam.symbolic import Value

# What users see: a variable's name -> its labels (None for a scalar) and its values, whose last
# axis runs over the labels.
type Report = dict[str, tuple[tuple[str, ...] | None, Floats]]


def _power_of_range(lower: float, upper: float, power: float) -> tuple[float, float]:
    """Raise the positive part of a range to a negative power."""
    return (upper**power if upper > 0 else math.inf, lower**power if lower > 0 else math.inf)


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """One scalar hyperparameter. All of a model's are independent under the prior.

    Attributes
    ----------
    name, label
        The variable that it belongs to and, if that is a vector, its place there.
    lower, upper
        Its bounds, to which the prior is cut. A Beta prior is stretched over them instead.
    start
        Where a search or a chain begins.
    """

    name: str
    label: str | None = None
    lower: float = 0.0
    upper: float = math.inf
    prior: Prior
    start: float

    @property
    def key(self) -> str:
        """``name`` or ``name[label]``, unique within a model."""
        return self.name if self.label is None else f"{self.name}[{self.label}]"

    def constrain(self, z: Value) -> Value:
        """Map the real line, increasingly, onto the bounds."""
        if self.upper == math.inf:
            return z if self.lower == -math.inf else self.lower + sym.exp(z)
        if self.lower == -math.inf:
            return self.upper - sym.exp(-z)
        return self.lower + (self.upper - self.lower) * sym.expit(z)

    def unconstrain(self, x: Value) -> Value:
        """Invert `constrain`."""
        if self.upper == math.inf:
            return x if self.lower == -math.inf else sym.log(x - self.lower)
        if self.lower == -math.inf:
            return -sym.log(self.upper - x)
        return sym.log(x - self.lower) - sym.log(self.upper - x)

    def log_jacobian(self, z: Value) -> Value:
        """Return the log of the derivative of `constrain`."""
        if self.upper == math.inf:
            return 0.0 * z if self.lower == -math.inf else z
        if self.lower == -math.inf:
            return -z
        return math.log(self.upper - self.lower) - z - 2.0 * sym.softplus(-z)

    @property
    def _on_precision(self) -> bool:
        return self.prior.on == "precision"

    @property
    def _stretched(self) -> bool:
        finite = math.isfinite(self.upper - self.lower)
        return self.prior.name == "Beta" and finite and not self._on_precision

    @property
    def _law(self) -> Law:
        """The prior within the bounds, on the scale on which it was given."""
        law, lower, upper = self.prior.law, self.lower, self.upper
        if self._stretched:
            return replace(law, centre=lower, scale=upper - lower, lower=lower, upper=upper)
        if self._on_precision:
            lower, upper = _power_of_range(lower, upper, -2.0)
        return replace(law, lower=max(lower, law.lower), upper=min(upper, law.upper))

    def with_prior(self, prior: Prior) -> Parameter:
        """Return a copy with another prior, its bounds narrowed to where that prior has mass."""
        new = replace(self, prior=prior)
        bounds = f"{self.key}, which lies between {self.lower:g} and {self.upper:g}"
        if prior.name == "LKJCorr":
            raise BgamError(
                f"{prior} is for a correlation matrix, not for {bounds}. "
                "Choose a distribution for one number."
            )
        if new._on_precision and self.lower < 0:
            raise BgamError(f"on='precision' is for a standard deviation, not for {bounds}.")
        law = new._law
        # A Beta that was cut short would afterwards read as one that was stretched.
        cut_beta = prior.name == "Beta" and not new._stretched and law.mass < 1
        if law.lower >= law.upper or law.mass < LEAST_MASS or cut_beta:
            raise BgamError(
                f"The prior {prior} does not suit {bounds}. Choose one with its mass there."
            )
        lower, upper = law.lower, law.upper
        if new._on_precision:
            lower, upper = _power_of_range(lower, upper, -0.5)
        start = self.start if lower < self.start < upper else float(new.quantile(0.5))
        return replace(new, lower=lower, upper=upper, start=start)

    def log_prior(self, x: Value) -> Value:
        """Return the normalised log prior density of values within the bounds."""
        if not self._on_precision:
            return self._law.log_density(x)
        log_x = sym.log(x)
        return self._law.log_density(sym.exp(-2.0 * log_x)) + math.log(2.0) - 3.0 * log_x

    def quantile(self, q: Any) -> Any:
        """Return the values below which the prior has probability `q`."""
        if not self._on_precision:
            return self._law.quantile(q)
        # A vague Gamma has draws that round to zero, which would make the SD infinite.
        return np.maximum(self._law.quantile(1.0 - np.asarray(q)), 1e-200) ** -0.5

    def draw(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
        """Draw from the prior."""
        return self.quantile(rng.random(size))

    def to_pymc(self, name: str) -> Any:
        """Add the parameter to the current PyMC model, as the variable `name`.

        A prior on the precision puts the free variable in ``{name}_precision``, and a stretched
        Beta in ``{name}_unit``.
        """
        import pymc as pm

        if self._on_precision:
            return pm.Deterministic(name, self._cut_variable(f"{name}_precision") ** -0.5)
        if not self._stretched:
            return self._cut_variable(name)
        if (self.lower, self.upper) == (0, 1):
            return self.prior.to_pymc(name)
        unit = self.prior.to_pymc(f"{name}_unit")
        return pm.Deterministic(name, self.lower + (self.upper - self.lower) * unit)

    def pymc_draws(self, name: str, draws: Floats) -> dict[str, Floats]:
        """Return the draws of each variable that `to_pymc` adds."""
        if self._on_precision:
            return {f"{name}_precision": draws**-2.0, name: draws}
        if self._stretched and (self.lower, self.upper) != (0, 1):
            return {f"{name}_unit": (draws - self.lower) / (self.upper - self.lower), name: draws}
        return {name: draws}

    def _cut_variable(self, name: str) -> Any:
        import pymc as pm

        law, kind = self._law, self.prior.name
        if np.allclose((law.lower, law.upper), self.prior.support, rtol=1e-14, atol=0):
            return self.prior.to_pymc(name)
        bounds = {"lower": law.lower, "upper": law.upper}
        bounds = {key: bound for key, bound in bounds.items() if math.isfinite(bound)}
        if kind == "Uniform":
            return pm.Uniform(name, **bounds)
        half = law.centre == 0 and bounds == {"lower": 0}
        if kind in ("Normal", "HalfNormal", "TruncatedNormal"):
            if half:
                return pm.HalfNormal(name, sigma=law.scale)
            return pm.TruncatedNormal(name, mu=law.centre, sigma=law.scale, **bounds)
        if kind in ("StudentT", "HalfStudentT"):
            if half:
                return pm.HalfStudentT(name, nu=law.arguments[0], sigma=law.scale)
            whole = pm.StudentT.dist(nu=law.arguments[0], mu=law.centre, sigma=law.scale)
        else:
            whole = getattr(pm, kind).dist(**self.prior.parameters)
        return pm.Truncated(name, whole, **bounds)
