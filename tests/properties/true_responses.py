"""The families of known_truths.py: their links, their parameters and their draws."""

import numpy as np
from properties.true_effects import log_uniform
from scipy import special, stats

INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "inverse": lambda eta: 1 / eta,
    "sqrt": np.square,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(np.minimum(eta, 50))),
    "cauchit": stats.cauchy.cdf,
}


def link_units(rng, family, link, low, high):
    """Return the intercept and the size of a logit, for signals that lie from `low` to `high`."""
    if family in ("gaussian", "student_t", "shash") and link == "identity":
        unit = log_uniform(rng, 0.01, 1000)
        return unit * rng.choice([0, 10, 1000]), unit
    counts = family.endswith(("poisson", "negative_binomial"))
    level = log_uniform(rng, 0.5, 30) if counts else log_uniform(rng, 0.1, 1000)
    if family == "beta":  # Nearer the ends, responses round to 0 or 1.
        ends = {"logit": (-4, 4), "probit": (-2, 2), "cloglog": (-4, 1.3), "cauchit": (-8, 8)}[link]
    elif family in ("binomial", "beta_binomial", "ordinal", "multinomial"):
        if link not in ("log", "identity"):
            unit = 0.6 if link in ("probit", "cloglog") else 1
            return unit * rng.uniform(-2, 1), unit
        ends = np.log([0.02, 0.9]) if link == "log" else (0.05, 0.95)
    elif link == "log":
        return np.log(level), 0.6
    else:
        power = {"identity": 1, "sqrt": 0.5, "inverse": -1}[link]
        ends = np.sort((level * np.array([0.3, 5])) ** power)
    unit = (ends[1] - ends[0]) / max(high - low, 8)
    return np.mean(ends) - unit * (low + high) / 2, unit


def family_parameters(rng, family, link, intercept, unit):
    if family.endswith("lognormal"):
        sigma = rng.uniform(0.2, 1.2)
    else:
        inverse = INVERSE_LINKS[link]
        sigma = abs(inverse(intercept + unit / 2) - inverse(intercept - unit / 2))
        sigma *= log_uniform(rng, 0.2, 2)
    power = rng.uniform(1.2, 1.8)
    own = {}
    if family.startswith("hurdle"):
        own = {"hu": rng.uniform(0.1, 0.7)}
    elif family == "shash":
        own = {"skew": rng.uniform(-0.7, 0.7), "tail": log_uniform(rng, 0.6, 1.5)}
    elif family == "multinomial":
        # Any category may be the one that responds most, and each has its own subjects' effects.
        count = rng.integers(3, 6)
        loadings = rng.permutation([1, 0, *rng.uniform(-0.5, 0.5, count - 2)])
        own = {"loadings": loadings, "shifts": rng.uniform(-0.7, 0.7, count)}
    return own | {
        "sigma": sigma,
        "nu": rng.uniform(3.5, 10),
        "shape": log_uniform(rng, 0.3, 20),
        "phi": log_uniform(rng, 5, 100),
        "theta": log_uniform(rng, 0.5, 20),
        "zi": rng.uniform(0.1, 0.5) if family.startswith("zero") else 0.0,
        "power": power,
        "dispersion": log_uniform(rng, 0.3, 3) * abs(INVERSE_LINKS[link](intercept)) ** (2 - power),
        "cutpoints": (np.cumsum(rng.uniform(0.6, 2, rng.integers(2, 6))) - 3) * unit,
    }


def count_law(family, mu, p):
    if family.endswith("poisson"):
        return stats.poisson(mu)
    return stats.nbinom(p["theta"], p["theta"] / (p["theta"] + mu))


def sinh_arcsinh(z, p):
    return p["tail"] * np.sinh((np.arcsinh(z) + p["skew"]) / p["tail"])


def draw(rng, family, link, eta, mu, w, p):
    """Draw a response for each row. For the binomial family it is the successes in `w` trials."""
    n = len(mu)
    match family:
        case "gaussian":
            return rng.normal(mu, p["sigma"] / np.sqrt(w))
        case "student_t":
            return mu + p["sigma"] * rng.standard_t(p["nu"], n)
        case "lognormal":
            return rng.lognormal(eta, p["sigma"] / np.sqrt(w))
        case "gamma":
            return rng.gamma(p["shape"] * w, mu / (p["shape"] * w))
        case "tweedie":
            power, phi = p["power"], p["dispersion"]
            events = rng.poisson(mu ** (2 - power) / (phi * (2 - power)))
            each = phi * (power - 1) * mu ** (power - 1)
            return rng.gamma(events * (2 - power) / (power - 1), each)
        case "beta":
            return rng.beta(mu * p["phi"], (1 - mu) * p["phi"]).clip(1e-300, 1 - 1e-16)
        case "binomial":
            return rng.binomial(w.astype(int), mu)
        case "ordinal":
            law = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}[link]
            errors = rng.logistic(size=n) if link == "logit" else law.rvs(size=n, random_state=rng)
            return 1 + np.searchsorted(p["cutpoints"], eta + errors)
        case "beta_binomial":
            shapes = np.maximum([mu * p["phi"], (1 - mu) * p["phi"]], 1e-300)
            return rng.binomial(w.astype(int), rng.beta(*shapes))
        case "shash":
            return mu + p["sigma"] * sinh_arcsinh(rng.normal(size=n), p)
        case "hurdle_gamma" | "hurdle_lognormal":
            amounts = draw(rng, family.removeprefix("hurdle_"), link, eta, mu, w, p)
            return amounts * (rng.random(n) >= p["hu"])
        case "hurdle_poisson" | "hurdle_negative_binomial":
            law = count_law(family, mu, p)
            return law.isf(law.sf(0) * rng.random(n)) * (rng.random(n) >= p["hu"])
    if family.endswith("negative_binomial"):
        mu = rng.gamma(p["theta"], mu / p["theta"])
    return rng.poisson(mu) * (rng.random(n) >= p["zi"])
