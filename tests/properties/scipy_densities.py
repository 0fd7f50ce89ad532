"""The log density of each row of a generated model, from SciPy and dense matrices."""

import numpy as np
from families.cases import Compound, Hurdle, SinhArcsinh
from properties.generated import INVERSES
from scipy import special, stats


def log_density(case, structure, rows, eta, p):
    """Return it for the linear predictor `eta` and the reported parameters `p`."""
    family, y, mu = case.family, rows["y"].to_numpy(float), INVERSES[case.options["link"]](eta)
    w = rows["w"].to_numpy(float) if "weights" in case.options else np.ones(len(y))
    if family == "ordinal":
        below = special.expit(np.r_[-np.inf, -1, p["cutpoint"], np.inf][:, None] - eta)
        return np.log(np.diff(below, axis=0)[np.unique(y, return_inverse=True)[1], range(len(y))])
    if family == "multinomial":
        return special.log_softmax(eta, 0)[np.unique(y, return_inverse=True)[1], range(len(y))]
    if family == "binomial":
        return stats.binom.logpmf(np.round(y * w), w, mu)
    if family == "beta_binomial":
        return stats.betabinom.logpmf(np.round(y * w), w, mu * p["phi"], (1 - mu) * p["phi"])
    if family == "hurdle_gamma":
        return Hurdle(p["hu"], stats.gamma(p["shape"], scale=mu / p["shape"])).logpdf(y)
    if family == "hurdle_lognormal":
        return Hurdle(p["hu"], stats.lognorm(p["sigma"], scale=mu)).logpdf(y)
    if family == "shash":
        return SinhArcsinh(mu, p["sigma"], p["skew"], p["tail"]).logpdf(y)
    if family in ("gaussian", "lognormal"):
        centre, value = (mu, y) if family == "gaussian" else (eta, np.log(y))
        sd = p["sigma"] / np.sqrt(w)
        if structure:
            precision = np.linalg.inv(_correlation(structure, rows, p) * np.outer(sd, sd))
            centre = value - precision @ (value - centre) / precision.diagonal()
            sd = precision.diagonal() ** -0.5
        normal = family == "gaussian"
        law = stats.norm(centre, sd) if normal else stats.lognorm(sd, scale=np.exp(centre))
        return _censored(rows, law.logpdf(y), law.logsf(y))
    if family.endswith(("poisson", "negative_binomial")):
        law = stats.poisson(mu)
        if "theta" in p:
            law = stats.nbinom(p["theta"], p["theta"] / (p["theta"] + mu))
        if "hu" in p:
            return Hurdle(p["hu"], law).logpmf(y)
        if "zi" in p:
            return np.log(p["zi"] * (y == 0) + (1 - p["zi"]) * law.pmf(y))
        return w * _censored(rows, law.logpmf(y), law.logsf(y - 1))
    match family:
        case "gamma":
            return stats.gamma.logpdf(y, p["shape"] * w, scale=mu / (p["shape"] * w))
        case "weibull":
            law = stats.weibull_min(p["shape"], scale=mu)
            return w * np.where(rows["event"], law.logpdf(y), law.logsf(y))
        case "hazard":
            return w * (rows["event"].to_numpy() * eta - p["cumulative"])
        case "beta":
            return stats.beta.logpdf(y, mu * p["phi"], (1 - mu) * p["phi"])
        case "student_t":
            return stats.t.logpdf(y, p["nu"], mu, p["sigma"])
    return Compound(mu, p["phi"], p["power"]).logpdf(y)


def _censored(rows, exact, tail):
    return np.where(rows["status"] == "right", tail, exact) if "status" in rows else exact


def _correlation(structure, rows, p):
    visit, subject = rows["visit"].to_numpy(), rows["id"].to_numpy(str)
    lag = np.abs(visit[:, None] - visit)
    match structure:
        case "ar" | "arma":
            phi, ma = p["phi"], p.get("ma", 0.0)
            first = (1 + phi * ma) * (phi + ma) / (1 + 2 * phi * ma + ma**2)
            within = first * phi ** np.maximum(lag - 1, 0)
        case "exponential" | "nugget" | "gaussian":
            power = 2 if structure == "gaussian" else 1
            within = (1 - p.get("nugget", 0.0)) * np.exp(-((lag / p["range"]) ** power))
        case "symmetry":
            within = p["rho"]
        case "unstructured":
            table = np.zeros((visit.max() + 1,) * 2)
            table[np.tril_indices(len(table), -1)] = p["rho"]
            within = (table + table.T)[np.ix_(visit, visit)]
    return (subject[:, None] == subject) * np.where(lag, within, 1.0)
