"""Link functions.

Densities ask a link for the logarithm of the mean, never take it themselves. That keeps them
accurate far out on the link scale, and makes them NaN wherever the mean is impossible.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.families.special import normal_log_density, student_log_cdf
from bgam.symbolic import Value

#: How to average a function over a normal effect: by a closed form, or by quadrature, which must
#: reach further out for a function that is "growing" exponentially.
type Rule = Literal["identity", "log", "probit", "logit", "quadrature", "growing"]


@dataclass(frozen=True)
class Link(ABC):
    """A map from the mean `mu` to the linear predictor `eta`."""

    name: ClassVar[str]
    #: Whether differences on the link scale are free of the response's units.
    unitless: ClassVar[bool] = True
    is_identity: ClassVar[bool] = False
    #: Whether mu increases with eta over the whole line.
    increasing: ClassVar[bool] = True
    #: Whether mu is infinite at some eta, so that it has no mean over a normal effect.
    has_pole: ClassVar[bool] = False
    averaging: ClassVar[Rule] = "quadrature"

    @abstractmethod
    def link(self, mu: Floats) -> Floats:
        """Return eta."""

    @abstractmethod
    def inverse(self, eta: Value) -> Value:
        """Return mu."""

    @abstractmethod
    def slope(self, eta: Value) -> Value:
        """Return d mu / d eta."""

    def tensor(self, eta: Any) -> Any:
        """Return mu for a PyTensor eta."""
        return self.inverse(eta)

    def log_inverse(self, eta: Value) -> Value:
        """Return log mu."""
        return sym.log(self.inverse(eta))

    def log_complement(self, eta: Value) -> Value:
        """Return log(1 - mu)."""
        return sym.log1p(-self.inverse(eta))

    def relative_slope(self, eta: Value) -> Value:
        """Return d log mu / d eta."""
        return self.slope(eta) / self.inverse(eta)

    def odds_slope(self, eta: Value) -> Value:
        """Return d logit(mu) / d eta."""
        return self.relative_slope(eta) * sym.exp(-self.log_complement(eta))

    def bernoulli(self, y: Value, eta: Value) -> Value:
        """Return y log mu + (1 - y) log(1 - mu)."""
        return y * self.log_inverse(eta) + (1 - y) * self.log_complement(eta)

    def log_between(self, low: Value, width: Value) -> Value:
        """Return the log of what mu gains from `low` to ``low + width``, for a symmetric link."""
        # Mirrored into the lower tail, the difference keeps its digits.
        low = sym.where(sym.less(low, -0.5 * width), low, -low - width)
        top = self.log_inverse(low + width)
        return top + sym.log(-sym.expm1(self.log_inverse(low) - top))

    def complement(self, eta: Value) -> Value:
        """Return 1 - mu, for a symmetric link."""
        return self.inverse(-eta)

    def tensor_complement(self, eta: Any) -> Any:
        """Return that for a PyTensor eta."""
        return self.tensor(-eta)


class _Identity(Link):
    name = "identity"
    unitless = False
    is_identity = True
    averaging = "identity"

    def link(self, mu: Floats) -> Floats:
        return mu

    def inverse(self, eta: Value) -> Value:
        return eta

    def slope(self, eta: Value) -> Value:
        return 1.0


class _Inverse(Link):
    name = "inverse"
    unitless = False
    increasing = False
    has_pole = True

    def link(self, mu: Floats) -> Floats:
        return 1 / mu

    def inverse(self, eta: Value) -> Value:
        return 1 / eta

    def slope(self, eta: Value) -> Value:
        return -1 / sym.square(eta)


class _Sqrt(Link):
    name = "sqrt"
    unitless = False
    increasing = False

    def link(self, mu: Floats) -> Floats:
        return np.sqrt(mu)

    def inverse(self, eta: Value) -> Value:
        return sym.square(eta)

    def slope(self, eta: Value) -> Value:
        return 2 * eta

    # Both refuse a negative eta, which would give every fit a mirror image.
    def log_inverse(self, eta: Value) -> Value:
        return 2 * sym.log(eta)

    def tensor(self, eta: Any) -> Any:
        return eta * abs(eta)


class _Log(Link):
    name = "log"
    averaging = "log"

    def link(self, mu: Floats) -> Floats:
        return np.log(mu)

    def inverse(self, eta: Value) -> Value:
        return sym.exp(eta)

    def slope(self, eta: Value) -> Value:
        return sym.exp(eta)

    def tensor(self, eta: Any) -> Any:
        return eta.exp()

    def log_inverse(self, eta: Value) -> Value:
        return eta

    def log_complement(self, eta: Value) -> Value:
        return sym.log(-sym.expm1(eta))

    def relative_slope(self, eta: Value) -> Value:
        return 1.0


class _Logit(Link):
    name = "logit"
    averaging = "logit"

    def link(self, mu: Floats) -> Floats:
        return special.logit(mu)

    def inverse(self, eta: Value) -> Value:
        return sym.expit(eta)

    def slope(self, eta: Value) -> Value:
        return sym.expit(eta) * sym.expit(-eta)

    def tensor(self, eta: Any) -> Any:
        import pytensor.tensor as pt

        return pt.sigmoid(eta)

    def log_inverse(self, eta: Value) -> Value:
        return -sym.softplus(-eta)

    def log_complement(self, eta: Value) -> Value:
        return -sym.softplus(eta)

    def odds_slope(self, eta: Value) -> Value:
        return 1.0

    def bernoulli(self, y: Value, eta: Value) -> Value:
        return y * eta - sym.softplus(eta)


class _Probit(Link):
    name = "probit"
    averaging = "probit"

    def link(self, mu: Floats) -> Floats:
        return special.ndtri(mu)

    def inverse(self, eta: Value) -> Value:
        return sym.exp(sym.log_ndtr(eta))

    def slope(self, eta: Value) -> Value:
        return sym.exp(normal_log_density(eta))

    def tensor(self, eta: Any) -> Any:
        import pytensor.tensor as pt

        return 0.5 * pt.erfc(-eta / np.sqrt(2.0))

    def log_inverse(self, eta: Value) -> Value:
        return sym.log_ndtr(eta)

    def log_complement(self, eta: Value) -> Value:
        return sym.log_ndtr(-eta)

    def odds_slope(self, eta: Value) -> Value:
        return sym.exp(normal_log_density(eta) - sym.log_ndtr(eta) - sym.log_ndtr(-eta))


class _Cloglog(Link):
    name = "cloglog"

    def link(self, mu: Floats) -> Floats:
        return np.log(-np.log1p(-mu))

    def inverse(self, eta: Value) -> Value:
        return -sym.expm1(-sym.exp(eta))

    def slope(self, eta: Value) -> Value:
        return sym.exp(eta - sym.exp(eta))

    def tensor(self, eta: Any) -> Any:
        return -(-eta.exp()).expm1()

    def log_inverse(self, eta: Value) -> Value:
        # Both limits are exact to rounding, and spare the derivatives an overflow.
        middle = sym.where(sym.less(eta, 6.0), sym.log(self.inverse(eta)), 0.0)
        return sym.where(sym.less(eta, -20.0), eta - 0.5 * sym.exp(eta), middle)

    def log_complement(self, eta: Value) -> Value:
        return -sym.exp(eta)

    def odds_slope(self, eta: Value) -> Value:
        return sym.exp(eta - self.log_inverse(eta))

    def log_between(self, low: Value, width: Value) -> Value:
        return self.log_complement(low) + self.log_inverse(low + sym.log(sym.expm1(width)))

    def complement(self, eta: Value) -> Value:
        return sym.exp(-sym.exp(eta))

    def tensor_complement(self, eta: Any) -> Any:
        return (-eta.exp()).exp()


class _Cauchit(Link):
    name = "cauchit"

    def link(self, mu: Floats) -> Floats:
        return np.tan(np.pi * (mu - 0.5))

    def inverse(self, eta: Value) -> Value:
        return sym.exp(self.log_inverse(eta))

    def slope(self, eta: Value) -> Value:
        return (1 / np.pi) / (1 + sym.square(eta))

    def tensor(self, eta: Any) -> Any:
        return 0.5 + eta.arctan() / np.pi

    def log_inverse(self, eta: Value) -> Value:
        return student_log_cdf(eta, 1.0)

    def log_complement(self, eta: Value) -> Value:
        return student_log_cdf(-eta, 1.0)


LINKS = {kind.name: kind() for kind in Link.__subclasses__()}
