"""Simulated responses for each family, and SciPy's version of its distribution."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from bgam import symbolic as sym
from bgam.families import FAMILIES, Family, RawResponse, Response, Rows, get_family

INVERSES = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "inverse": lambda eta: 1 / eta,
    "sqrt": np.square,
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "cloglog": stats.gumbel_l.cdf,
    "cauchit": stats.cauchy.cdf,
}
EXTRAS = {
    "gaussian": {"sigma": 0.7},
    "lognormal": {"sigma": 0.4},
    "student_t": {"sigma": 0.7, "nu": 9.0},
    "binomial": {},
    "poisson": {},
    "gamma": {"shape": 2.5},
    "weibull": {"shape": 1.7},
    "negative_binomial": {"theta": 1.7},
    "beta": {"phi": 6.0},
    "tweedie": {"phi": 1.2, "power": 1.4},
    "ordinal": {"gap[2]": 1.2, "gap[3]": 0.8},
    "beta_binomial": {"phi": 4.0},
    "shash": {"sigma": 0.7, "skew": 0.4, "tail": 0.8},
    "hurdle_poisson": {"hu": 0.3},
    "hurdle_negative_binomial": {"theta": 1.7, "hu": 0.3},
    "hurdle_gamma": {"shape": 2.5, "hu": 0.3},
    "hurdle_lognormal": {"sigma": 0.4, "hu": 0.3},
    "zero_inflated_poisson": {"zi": 0.3},
    "zero_inflated_negative_binomial": {"theta": 1.7, "zi": 0.3},
}
CENSORABLE = ["gaussian", "lognormal", "student_t", "gamma", "poisson", "negative_binomial"]
CENSORABLE += ["weibull"]
EVERY_LINK = [(name, link) for name in EXTRAS for link in FAMILIES[name].links]


def raw(values, *, levels=None, ordered=False, failures=None, status=None, weights=None):
    values, failures, status, weights = (
        None if each is None else np.asarray(each, float)
        for each in (values, failures, status, weights)
    )
    index = pd.Index([f"r{i}" for i in range(len(values))])
    return RawResponse("y", values, levels, ordered, failures, status, weights, index)


class Mixture:
    """Distributions side by side, with the methods of a frozen SciPy one."""

    def __init__(self, shares, parts):
        self.shares, self.parts = shares, parts

    def _sum(self, value):
        return sum(share * value(part) for share, part in zip(self.shares, self.parts, strict=True))

    def logpmf(self, y):
        return np.log(self._sum(lambda part: part.pmf(y)))

    def cdf(self, y):
        return self._sum(lambda part: part.cdf(y))

    def mean(self):
        return self._sum(lambda part: part.mean())

    def var(self):
        return self._sum(lambda part: part.var() + part.mean() ** 2) - self.mean() ** 2


class Compound:
    """The Tweedie distribution, summed term by term."""

    def __init__(self, mu, phi, power, terms=200):
        count = np.arange(1, terms)[:, None]
        self.rate = mu ** (2 - power) / (phi * (2 - power))
        self.shares = stats.poisson.pmf(count, self.rate)
        self.sums = stats.gamma(
            count * (2 - power) / (power - 1), scale=phi * (power - 1) * mu ** (power - 1)
        )

    def logpdf(self, y):
        density = (self.shares * self.sums.pdf(np.where(y > 0, y, 1))).sum(0)
        return np.where(y > 0, np.log(density), -self.rate)

    def cdf(self, y):
        return np.exp(-self.rate) + (self.shares * self.sums.cdf(y)).sum(0)

    def mean(self):
        return (self.shares * self.sums.mean()).sum(0)

    def var(self):
        return (self.shares * (self.sums.var() + self.sums.mean() ** 2)).sum(0) - self.mean() ** 2


class Hurdle:
    """Zero, or else what another distribution has above zero."""

    def __init__(self, hu, law):
        self.hu, self.law, self.share = hu, law, (1 - hu) / law.sf(0)

    def logpdf(self, y):
        own = getattr(self.law, "logpmf" if hasattr(self.law.dist, "pmf") else "logpdf")
        return np.where(y == 0, np.log(self.hu), np.log(self.share) + own(y))

    logpmf = logpdf

    def cdf(self, y):
        return (y >= 0) * (1 - self.share * self.law.sf(y))

    def mean(self):
        return self.share * self.law.mean()

    def var(self):
        return self.share * (self.law.var() + self.law.mean() ** 2) - self.mean() ** 2


class SinhArcsinh:
    """A transformed normal variable, with moments by adaptive quadrature."""

    def __init__(self, mu, sigma, skew, tail):
        self.mu, self.unit, self.skew, self.tail = mu, sigma * tail, skew, tail

    def _error(self, z):
        return self.unit * np.sinh((np.arcsinh(z) + self.skew) / self.tail)

    def _normal(self, y):
        return np.sinh(self.tail * np.arcsinh((y - self.mu) / self.unit) - self.skew)

    def logpdf(self, y):
        slope = self._normal(y + 1e-20j).imag / 1e-20
        return stats.norm.logpdf(self._normal(y)) + np.log(slope)

    def cdf(self, y):
        return stats.norm.cdf(self._normal(y))

    def rvs(self, size, random_state):
        return self.mu + self._error(random_state.normal(size=size))

    def mean(self):
        return self.mu + stats.norm.expect(self._error)

    def var(self):
        return stats.norm.expect(lambda z: self._error(z) ** 2) - (self.mean() - self.mu) ** 2


def point(value):
    return stats.binom(value, 1.0)


def reference(name, eta, mu, weights, trials, link="logit"):
    p = EXTRAS[name]
    match name:
        case "gaussian":
            return stats.norm(mu, p["sigma"] / np.sqrt(weights))
        case "lognormal":
            return stats.lognorm(p["sigma"] / np.sqrt(weights), scale=mu)
        case "student_t":
            return stats.t(p["nu"], mu, p["sigma"])
        case "binomial":
            return stats.binom(trials.astype(int), mu)
        case "beta_binomial":
            return stats.betabinom(trials.astype(int), mu * p["phi"], (1 - mu) * p["phi"])
        case "shash":
            return SinhArcsinh(mu, **p)
        case "poisson":
            return stats.poisson(mu)
        case "weibull":
            return stats.weibull_min(p["shape"], scale=mu)
        case "gamma":
            return stats.gamma(p["shape"] * weights, scale=mu / (p["shape"] * weights))
        case "negative_binomial":
            return stats.nbinom(p["theta"], p["theta"] / (p["theta"] + mu))
        case "beta":
            return stats.beta(mu * p["phi"], (1 - mu) * p["phi"])
        case "tweedie":
            return Compound(mu, p["phi"], p["power"])
        case "ordinal":
            below = INVERSES[link](np.array([-np.inf, -1, 0.2, 1, np.inf])[:, None] - eta)
            return Mixture(np.diff(below, axis=0), [point(k) for k in (1, 2, 3, 4)])
    if "hu" in p:
        return Hurdle(p["hu"], reference(name.removeprefix("hurdle_"), eta, mu, 1.0, trials))
    counts = reference(name.removeprefix("zero_inflated_"), eta, mu, weights, trials)
    return Mixture([p["zi"], 1 - p["zi"]], [point(0), counts])


@dataclass
class Case:
    family: Family
    response: Response
    eta: np.ndarray
    p: dict
    scipy: object

    @property
    def rows(self):
        return self.response.rows

    @property
    def counts(self):
        """The response as SciPy takes it."""
        y = self.response.y * self.response.trials
        return np.round(y) if self.family.discrete else y

    def derivatives(self, wrt, eta=None, rows=None):
        """Evaluate the symbolic log density, then its derivatives in each of `wrt` in turn."""
        given = (rows or self.rows)._asdict() | self.p | {"eta": self.eta if eta is None else eta}
        symbols = {key: sym.symbol(key) for key, value in given.items() if value is not None}
        symbolic = Rows(*map(symbols.get, Rows._fields))
        outputs = [self.family.log_density(symbolic, symbols["eta"], symbols)]
        for key in wrt:
            outputs += sym.gradient(outputs[-1], [symbols[key]])
        values = sym.evaluator(outputs, list(symbols.values()))(*map(given.get, symbols))
        return np.broadcast_arrays(*values)


def case(name, link=None, *, weighted=True, censored=False, n=40):
    rng = np.random.default_rng(3)
    family = get_family(name, link)
    unit = name in ("binomial", "beta_binomial", "beta", "ordinal")
    mu = np.linspace(0.2, 0.8, n) if unit else np.linspace(0.5, 4, n)
    mu[n // 2] = 0.5  # Puts eta at exactly zero under the symmetric links.
    eta = family.link.link(mu)
    weights = rng.choice([0.5, 1.0, 3.0], n) if weighted else np.ones(n)
    trials = rng.integers(1, 9, n) * 1.0 if family.has_trials else np.ones(n)
    p = dict(EXTRAS[name])
    scipy = reference(name, eta, INVERSES[family.link.name](eta), weights, trials, family.link.name)
    if hasattr(scipy, "rvs"):
        y = scipy.rvs(size=n, random_state=rng)
    else:
        y = rng.permutation(np.arange(n) % 4) + (name == "ordinal")
        y = y * rng.gamma(2, 0.7, n) if family.mass_at_zero else y
    family, response = family.prepare(
        raw(
            y,
            failures=trials - y if family.has_trials else None,
            status=np.arange(n) % 3 - 1 if censored else None,
            weights=weights,
        )
    )
    if name == "tweedie":
        p["relative_phi"] = p.pop("phi") * np.average(y, weights=weights) ** (p["power"] - 2)
    return Case(family, response, eta, p, scipy)
