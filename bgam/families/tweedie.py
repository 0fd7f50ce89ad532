"""The Tweedie distribution: a Poisson number of gamma amounts."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self, override

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.families.base import Extras, Family, PymcArguments
from bgam.families.counts import poisson_draw
from bgam.families.own_distribution import OwnDistribution
from bgam.families.response import RawResponse, Response, Rows
from bgam.priors import Parameter, Prior, Report
from bgam.symbolic import Value

# From so many draws, the density's series is interpolated between nodes of the two parameters.
MANY_DRAWS, NODES = 500, chebyshev.chebpts1(12)


@dataclass(frozen=True)
class Tweedie(Family):
    """Amounts of 0 or more with variance ``phi * mu**power``.

    The units of `phi` depend on `power`, so no prior on it alone could follow a change of the
    response's units. The free parameter is ``relative_phi = phi * unit**(power - 2)``, the
    `phi` of ``y / unit``, where `unit` is the mean response.
    """

    unit: float = 1.0

    name = "tweedie"
    links = ("log", "identity", "inverse", "sqrt")
    mean_range = (0.0, np.inf)
    dispersion = "relative_phi"
    limiting = ("power",)
    mass_at_zero = True

    @override
    def prepare(self, raw: RawResponse) -> tuple[Self, Response]:
        _, response = super().prepare(raw)
        return replace(self, unit=float(self.frequencies(response).mean(response.y))), response

    @override
    def check_support(self, raw: RawResponse) -> None:
        raw.refuse(
            raw.values < 0,
            "family 'tweedie' needs values of 0 or more",
            "Use family='gaussian' or 'student_t' for a response of either sign.",
        )

    @override
    def start(self, response: Response) -> Floats:
        return self.link.link(0.9 * response.y + 0.1 * self.unit)

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        start = 0.5 * float(self.frequencies(response).variance(response.y / self.unit))
        power = Prior("Beta", alpha=2, beta=2)
        return (
            Parameter(name="relative_phi", prior=Prior("LogNormal", mu=0, sigma=3), start=start),
            Parameter(name="power", lower=1.01, upper=1.99, prior=power, start=1.5),
        )

    @override
    def report(self, values: Extras) -> Report:
        shown = {key: values[key] for key in ("power", "relative_phi")}
        shown = {"phi": self.scale(values), **shown}
        return {key: (None, np.asarray(value)) for key, value in shown.items()}

    @override
    def scale(self, p: Extras) -> Any:
        return p["relative_phi"] * self.unit ** (2 - p["power"])

    def _log_mean(self, eta: Value) -> Value:
        """Return log(mu / unit)."""
        return self.link.log_inverse(eta) - np.log(self.unit)

    def _kernel(self, y: Value, log_mu: Value, power: Value) -> Value:
        """Return the part of the log density that depends on the mean, at scale 1."""
        low, high = 1 - power, 2 - power
        return y * sym.exp(low * log_mu) / low - sym.exp(high * log_mu) / high

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        y, phi, power = rows.y / self.unit, p["relative_phi"], p["power"]
        log_y = sym.where(sym.equal(rows.y, 0.0), 0.0, sym.log(rows.y))
        constant = _series(y, phi, power) - log_y
        return constant + self._kernel(y, self._log_mean(eta), power) / phi

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        size = sym.exp((2 - p["power"]) * self._log_mean(eta)) / p["relative_phi"]
        return size * self.link.relative_slope(eta) ** 2

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        y, power = rows.y, p["power"]
        saturated = y ** (2 - power) / ((1 - power) * (2 - power))
        return 2 * (saturated - self._kernel(y, self.link.log_inverse(eta), power))

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        return p["relative_phi"] * self.unit**2 * sym.exp(p["power"] * self._log_mean(eta))

    def _compound(self, mu: Any, p: Extras) -> dict[str, Any]:
        """Return the Poisson rate, and the shape and scale of one gamma amount."""
        mu, phi, power = mu / self.unit, p["relative_phi"], p["power"]
        return {
            "rate": mu ** (2 - power) / (phi * (2 - power)),
            "amount_shape": (2 - power) / (power - 1),
            "amount_scale": self.unit * phi * (power - 1) * mu ** (power - 1),
        }

    @override
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        rate, shape, scale = self._compound(sym.exp(self.link.log_inverse(eta)), p).values()
        # Sum over the number of amounts. Where the terms vary slowly, every few of them suffice.
        step = np.maximum(np.floor(0.4 * np.sqrt(rate / (1 + shape))), 1.0)
        count = np.maximum(np.floor(rate - 8 * np.sqrt(rate)), 1.0)
        terms = np.nan_to_num((16 * np.sqrt(rate) + 12) / step, posinf=0.0)
        at, log_rate, x = np.exp(-rate), np.log(rate), rows.y / scale
        term = np.where(x > 0, np.inf, 0.0)
        for _ in range(int(np.max(terms, initial=0)) + 1):
            # Past the rate the terms only fall. A NaN passes through the slow functions at once.
            live = (term > 1e-18 * at) | ((count <= rate + step) & (x > 0))
            if not live.any():
                break
            own = np.where(live, count, np.nan)
            share = step * np.exp(own * log_rate - rate - special.gammaln(own + 1))
            term = np.where(live, share * special.gammainc(own * shape, x), 0.0)
            at, count = at + term, count + step
        at = np.where(np.isnan(x), np.nan, at)
        at = np.minimum(at, 1.0)
        return (rows.y > 0) * at, at

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        rate, shape, scale = self._compound(self.link.inverse(eta), p).values()
        return scale * rng.standard_gamma(poisson_draw(rng, rate, size) * shape)

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        return CompoundPoisson, self._compound(self.link.tensor(eta), p)


def _series(y: Any, phi: Any, power: Any) -> Value:
    """Return `sym.tweedie_series`; for many draws by a Chebyshev series, if that converges."""
    many = isinstance(phi, np.ndarray) and phi.size > MANY_DRAWS and phi.shape == np.shape(power)
    if many and phi.shape[1:] == (1,) * np.ndim(y):
        draws, degrees = np.column_stack([np.log(phi.ravel()), power.ravel()]), [len(NODES) - 1] * 2
        middle, half = (draws.max(axis=0) + draws.min(axis=0)) / 2, np.ptp(draws, axis=0) / 2 + 1e-6
        nodes = np.array(list(product(NODES, repeat=2)))
        logs, powers = (middle + half * nodes).T[..., None]
        values: Any = sym.tweedie_series(np.ravel(y), np.exp(logs), powers)
        terms = np.linalg.solve(chebyshev.chebvander2d(nodes[:, 0], nodes[:, 1], degrees), values)
        square = np.abs(terms).reshape(len(NODES), len(NODES), -1)
        if (square[-2:] < 1e-8).all() and (square[:, -2:] < 1e-8).all():
            places = (draws - middle) / half
            basis = chebyshev.chebvander2d(places[:, 0], places[:, 1], degrees)
            return (terms.T @ basis.T).T.reshape(len(draws), *np.shape(y))
    return sym.tweedie_series(y, phi, power)


class CompoundPoisson(OwnDistribution):
    """A Poisson number of gamma amounts."""

    @staticmethod
    def _random(rate: Any, shape: Any, scale: Any, rng: np.random.Generator, size: Any) -> Any:
        return scale * rng.standard_gamma(rng.poisson(rate, size) * shape)

    @staticmethod
    def _logp(value: Any, rate: Any, shape: Any, scale: Any) -> Any:
        import pymc as pm
        import pytensor.tensor as pt
        from pytensor.gradient import disconnected_grad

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
