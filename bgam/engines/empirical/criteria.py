"""The dispersion and the measures of fit that empirical Bayes reports."""

from operator import itemgetter

import numpy as np

from bgam.arrays import Floats
from bgam.latent.criterion import Criterion
from bgam.latent.likelihood import NormalLikelihood
from bgam.latent.model import State
from bgam.specification import Specification


def final_dispersion(
    criterion: Criterion, state: State, etas: dict[str, Floats], edf: float
) -> tuple[dict[str, float], float]:
    """Return the hyperparameters with Pearson's dispersion, and its ratio to the criterion's.

    Fletcher's (2012, Biometrika 99, 230-237) correction removes its bias for skewed data. It is
    still far noisier there than the criterion's estimate, so only GCV and mgcv's fits use it.
    """
    spec, point = criterion.spec, dict(state.hyper)
    family, rows, eta = spec.family, spec.response.rows, etas["mu"]
    key, n = family.dispersion, spec.copies.sum()
    plain = spec.family_keys == (key,) and not spec.modelled and spec.response.status is None
    if not plain or key is None or spec.series is not None or n - edf < 0.5:
        return point, 1.0
    if not (family.normal_errors or spec.like_mgcv or criterion.method == "gcv"):
        return point, 1.0
    if isinstance(criterion.model.likelihood, NormalLikelihood):
        pearson = criterion.model.likelihood.squares(point, state.mode.delta)
    else:
        unit = {key: family.from_scale(1.0)}
        mean, variance = family.mean(eta, unit), family.variance(rows, eta, unit)
        nearby = eta + 1e-6 * np.maximum(np.abs(eta), 1e-3 * spec.prior_scale)
        slope = (family.variance(rows, nearby, unit) - variance) / (
            family.mean(nearby, unit) - mean
        )
        skew = max(float(spec.copies @ (slope / variance * (rows.y - mean))) / n, -0.9)
        pearson = float(spec.copies @ ((rows.y - mean) ** 2 / variance)) / (1 + skew)
    inflation = pearson / (n - edf) / family.to_scale(point[key])
    if not 0 < inflation < np.inf:
        return point, 1.0
    point[key] = float(family.from_scale(pearson / (n - edf)))
    if criterion.method == "gcv":
        # GCV chose only the ratios of the dispersion to the variances.
        for parameter in spec.parameters:
            if parameter.name == "tau":
                point[parameter.key] *= float(np.sqrt(inflation))
    return point, float(inflation)


def criteria_of(
    criterion: Criterion, state: State, etas: dict[str, Floats], point: dict[str, float], df: float
) -> dict[str, float]:
    """Return the likelihood and deviance given the coefficients, and the criteria made of them."""
    spec = criterion.spec
    family, rows, eta = spec.family, spec.response.rows, etas["mu"]
    n, values = spec.copies.sum(), spec.family_values(state.hyper, etas)
    key = family.dispersion
    if isinstance(criterion.model.likelihood, NormalLikelihood):
        squares = criterion.model.likelihood.squares(state.hyper, state.mode.delta)
        constant = criterion.model.likelihood.cross_products(state.hyper).constant
        loglik = constant - n / 2 * (np.log(squares / n) + 1)
        loglik = state.mode.loglik if spec.known_scale else loglik
    elif spec.likelihood:
        loglik = state.mode.loglik
    else:
        # GCV has no estimate of the dispersion but Pearson's.
        own = spec.family_values(point, etas) if criterion.method == "gcv" else values
        loglik = np.sum(family.log_density(rows, eta, own))
    df += sum(parameter.key not in spec.term_keys for parameter in spec.parameters)
    criteria = {
        **information_criteria(spec, loglik, df),
        **deviances(spec, eta, values),
        "scale": family.scale(point) if key in point else 1.0,
    }
    return {name: float(value) for name, value in criteria.items()}


def information_criteria(spec: Specification, loglik: float, df: float) -> dict[str, float]:
    """Return a log-likelihood and its degrees of freedom, with their AIC and BIC."""
    bic = float(np.log(spec.counts.sum())) * df - 2 * loglik
    return {"loglik": loglik, "df": df, "aic": 2 * df - 2 * loglik, "bic": bic}


def deviances(spec: Specification, eta: Floats, values: dict[str, Floats]) -> dict[str, float]:
    """Return the deviance of a predictor and that of a constant, at the family's `values`."""
    deviance = float(spec.family.deviance(spec.response.rows, eta, values).sum())
    return {"deviance": deviance, "null_deviance": _null_deviance(spec, values)}


def _null_deviance(spec: Specification, values: dict[str, Floats]) -> float:
    """Return the least deviance of a constant plus the offset."""
    family, rows = spec.family, spec.response.rows
    offset = spec.design.offset(spec.design.table)
    constants, design = family.null_extras(spec.response), spec.design
    for p in (p for p in spec.modelled if p.key in constants):
        with np.errstate(divide="ignore"):
            own = p.unconstrain(constants[p.key]) + design.offset(design.table, p.key)
        values = values | {p.key: p.constrain(own)}

    def deviance(level: float) -> float:
        with np.errstate(all="ignore"):
            total = float(family.deviance(rows, offset + level, values).sum())
        return total if np.isfinite(total) else np.inf

    if (normal := spec.normal_response) is not None:
        return deviance(float(np.average(normal - offset, weights=rows.weights)))
    # Successive parabolas, from the better of two starts.
    # Without an offset, the second is the answer for any exponential family.
    with np.errstate(all="ignore"):
        pooled = family.link.link(np.average(rows.y, weights=spec.counts))
    levels = [float(np.mean(each - offset)) for each in (family.start(spec.response), pooled)]
    best, level = min(((deviance(level), level) for level in levels), key=itemgetter(0))
    h = 1e-3 * spec.prior_scale
    for _ in range(50):
        down, up = deviance(level - h), deviance(level + h)
        curvature = abs(up + down - 2 * best)
        if not 0 < curvature < np.inf or (up - down) ** 2 / curvature < 1e-11 * best:
            break
        step = h * (down - up) / (2 * curvature)
        while (trial := deviance(level + step)) > best and abs(step) > 1e-6 * h:
            step /= 2
        level, best = level + step, trial
    return best
