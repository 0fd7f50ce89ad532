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
    "negative_binomial": {"theta": 1.7},
    "beta": {"phi": 6.0},
    "tweedie": {"phi": 1.2, "power": 1.4},
    "ordinal": {"gap[2]": 1.2, "gap[3]": 0.8},
    "zero_inflated_poisson": {"zi": 0.3},
    "zero_inflated_negative_binomial": {"theta": 1.7, "zi": 0.3},
}
CENSORABLE = ["gaussian", "lognormal", "student_t", "gamma", "poisson", "negative_binomial"]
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


def point(value):
    return stats.binom(value, 1.0)


def reference(name, eta, mu, weights, trials):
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
        case "poisson":
            return stats.poisson(mu)
        case "gamma":
            return stats.gamma(p["shape"] * weights, scale=mu / (p["shape"] * weights))
        case "negative_binomial":
            return stats.nbinom(p["theta"], p["theta"] / (p["theta"] + mu))
        case "beta":
            return stats.beta(mu * p["phi"], (1 - mu) * p["phi"])
        case "tweedie":
            return Compound(mu, p["phi"], p["power"])
        case "ordinal":
            below = special.expit(np.array([-np.inf, -1, 0.2, 1, np.inf])[:, None] - eta)
            return Mixture(np.diff(below, axis=0), [point(k) for k in (1, 2, 3, 4)])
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
    unit = name in ("binomial", "beta", "ordinal")
    mu = np.linspace(0.2, 0.8, n) if unit else np.linspace(0.5, 4, n)
    mu[n // 2] = 0.5  # Puts eta at exactly zero under the symmetric links.
    eta = family.link.link(mu)
    weights = rng.choice([0.5, 1.0, 3.0], n) if weighted else np.ones(n)
    trials = rng.integers(1, 9, n) * 1.0 if name == "binomial" else np.ones(n)
    p = dict(EXTRAS[name])
    scipy = reference(name, eta, INVERSES[family.link.name](eta), weights, trials)
    if hasattr(scipy, "rvs"):
        y = scipy.rvs(size=n, random_state=rng)
    else:
        y = rng.permutation(np.arange(n) % 4) + (name == "ordinal")
        y = y * rng.gamma(2, 0.7, n) if name == "tweedie" else y
    family, response = family.prepare(
        raw(
            y,
            failures=trials - y if name == "binomial" else None,
            status=np.arange(n) % 3 - 1 if censored else None,
            weights=weights,
        )
    )
    if name == "tweedie":
        p["relative_phi"] = p.pop("phi") * np.average(y, weights=weights) ** (p["power"] - 2)
    return Case(family, response, eta, p, scipy)
