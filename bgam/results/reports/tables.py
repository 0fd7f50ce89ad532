"""Tables of a fit's coefficients, hyperparameters and effective degrees of freedom."""

import numpy as np
import pandas as pd
from scipy import special

from bgam.arrays import Floats, Ints
from bgam.engines.nuts.edf import edf_draws
from bgam.posterior import NormalPosterior, Posterior
from bgam.priors import Report
from bgam.results.estimates.student import critical_values
from bgam.specification import Specification

COLUMNS = ["estimate", "sd", "lower", "upper"]
LIMITS = (0.025, 0.975)
# The reported variables that lie between -1 and 1.
CORRELATIONS = ("corr", "rho")


def coefficients(
    spec: Specification, posterior: Posterior, index: Ints | slice = slice(None)
) -> pd.DataFrame:
    """Summarise some coefficients, or all of them, with 95% intervals."""
    if normal := posterior.normal:
        mean, (sd, df) = normal.mean[index], standard_errors(normal, index)
        reach = sd * critical_values(df, LIMITS[1] - LIMITS[0])
        table = np.column_stack([mean, sd, mean - reach, mean + reach])
    else:
        table = summarise(posterior.coefficients(index))
    names = pd.Index(spec.design.coefficient_names, name="coefficient")[index]
    return pd.DataFrame(table, index=names, columns=COLUMNS)


def standard_errors(posterior: NormalPosterior, index: Ints | slice) -> tuple[Floats, Floats]:
    """Return some coefficients' standard errors, and the degrees of freedom of those."""
    rows = posterior.covariance.factor[index]
    variance = np.vecdot(rows, rows) + posterior.covariance.local[index].power(2).sum(axis=1)
    return np.sqrt(variance), posterior.df(variance, rows)


def hyperparameters(spec: Specification, posterior: Posterior) -> pd.DataFrame:
    """Summarise what `Specification.report` names, and each ``lambda = 1 / tau**2``."""
    if normal := posterior.normal:
        rows = _estimated(spec, normal)
        for key in _held(spec, normal):
            rows[key] = rows[key][0] * np.array([1.0, 0.0, 1.0, 1.0])
        for label in spec.taus(normal.point):
            tau, sd, lower, upper = rows[f"tau[{label}]"]
            with np.errstate(divide="ignore", over="ignore"):
                rows[f"lambda[{label}]"] = np.array(
                    [tau**-2, 2 * sd / tau**3, upper**-2, lower**-2]
                )
    else:
        draws = _flat(spec.report(posterior.hyper), posterior.size)
        rows = {name: summarise(values[:, None])[0] for name, values in draws.items()}
        for label in spec.taus(posterior.hyper):
            # tau has mass next to zero, so lambda has no posterior mean or variance.
            levels = [0.5, *special.ndtr([-1.0, 1.0]), *LIMITS]
            median, below, above, *limits = np.quantile(draws[f"tau[{label}]"] ** -2.0, levels)
            rows[f"lambda[{label}]"] = np.array([median, (above - below) / 2, *limits])
    rows = _sd_by_visit(spec, posterior) | rows
    table = np.reshape(list(rows.values()), (len(rows), len(COLUMNS)))
    return pd.DataFrame(table, index=pd.Index(list(rows), name="parameter"), columns=COLUMNS)


def _held(spec: Specification, posterior: Posterior) -> list[str]:
    """Name the reported numbers that no estimate moves, as the formula or ``fixed=`` sets them."""
    values = {key: np.full(2, value) for key, value in posterior.typical().items()}
    for parameter in spec.parameters:
        values[parameter.key][1] = np.nan
    with np.errstate(all="ignore"):
        return [name for name, both in _flat(spec.report(values), 2).items() if both[0] == both[1]]


def _sd_by_visit(spec: Specification, posterior: Posterior) -> dict[str, Floats]:
    """Summarise the errors' SD at each visit, where the structure gives each its own."""
    if spec.visit is None:
        return {}
    design = spec.design
    labels = design.table.labels[spec.visit]
    codes, first = np.unique(labels.codes, return_index=True)
    own = [j for j, term in enumerate(design.terms) if term.predictor == "sigma"]
    matrix = np.hstack([design.training[j][first] for j in own])
    index = slice(design.slices[own[0]].start, None)
    if normal := posterior.normal:
        logs, (variance, rows) = (
            matrix @ normal.mean[index],
            normal.covariance.spread(matrix, index),
        )
        errors = np.sqrt(variance)
        reach = errors * critical_values(normal.df(variance, rows), LIMITS[1] - LIMITS[0])
        with np.errstate(over="ignore"):
            table = np.exp([logs, logs + np.log(errors), logs - reach, logs + reach]).T
    else:
        table = summarise(np.exp(posterior.coefficients(index) @ matrix.T))
    return {f"sigma[{labels.names[code]}]": row for code, row in zip(codes, table, strict=True)}


def edf(spec: Specification, posterior: Posterior) -> pd.Series:
    """Return each term's effective degrees of freedom, or their posterior mean; NaN if unknown."""
    normal, values = posterior.normal, np.full(len(spec.design.terms), np.nan)
    if spec.known_priors:
        values = normal.edf if normal else edf_draws(spec, posterior).mean(axis=0)
    labels = pd.Index([term.label for term in spec.design.terms], name="term")
    return pd.Series(values, index=labels, name="edf", copy=True)


def scale(spec: Specification, posterior: Posterior) -> float:
    """Return the exponential family's scale: its estimate, its posterior mean, or a fixed 1."""
    if normal := posterior.normal:
        return float(normal.criteria["scale"])
    if spec.family.dispersion not in posterior.hyper:
        return 1.0
    return float(np.mean(spec.family.scale(posterior.hyper)))


def has_scale(spec: Specification) -> bool:
    """Say whether the model estimates one scale parameter for all rows."""
    return spec.family.dispersion in spec.family_keys


def summarise(draws: Floats) -> Floats:
    """Return the mean, SD and 95% limits of each column of draws, one row for each."""
    # Centring on a draw keeps a fixed quantity exact, with an SD of zero.
    centred = draws - draws[0]
    sd = centred.std(axis=0, ddof=min(len(draws) - 1, 1))
    return np.column_stack([draws[0] + centred.mean(axis=0), sd, *np.quantile(draws, LIMITS, 0)])


def _flat(report: Report, size: int) -> dict[str, Floats]:
    """Return `size` values of each reported number, under ``name`` or ``name[label]``."""
    flat = {}
    for name, (labels, values) in report.items():
        if labels is None:
            flat[name] = values
        else:
            flat |= {f"{name}[{label}]": values[..., j] for j, label in enumerate(labels)}
    return {name: np.broadcast_to(values, size) for name, values in flat.items()}


def _estimated(spec: Specification, posterior: NormalPosterior) -> dict[str, Floats]:
    """Carry the parameters' intervals over to the reported numbers.

    That is exact for a number that depends on one parameter. One that depends on several, such
    as a third correlation, gets a symmetric interval by the delta method.
    """
    keys = list(posterior.intervals)
    # The first setting is the estimate; each later pair moves one parameter to its limits.
    size = 1 + 2 * len(keys)
    settings = {key: np.full(size, value) for key, value in posterior.point.items()}
    for j, key in enumerate(keys):
        settings[key][1 + 2 * j : 3 + 2 * j] = posterior.intervals[key][1:]
    with np.errstate(all="ignore"):
        report = spec.report(settings)
    correlations = _flat({key: report[key] for key in CORRELATIONS if key in report}, size)
    rows = {}
    for name, values in _flat(report, size).items():
        estimate, limits = values[0], values[1:].reshape(-1, 2)
        moved = np.flatnonzero(~np.isclose(limits, estimate, rtol=1e-13, atol=0).all(axis=1))
        rows[name] = np.array([estimate, np.nan, np.nan, np.nan])
        if len(moved) == 1:
            sd, lower, upper = posterior.intervals[keys[moved[0]]]
            ends = np.sort(limits[moved[0]])
            stretch = 1.0 if name == keys[moved[0]] else (ends[1] - ends[0]) / (upper - lower)
            rows[name][1:] = sd * stretch, *ends
        elif len(moved):
            z = special.ndtri(LIMITS[1])
            changes = np.diff(limits).ravel() / (2 * z)
            sd = np.sqrt(changes @ posterior.correlations @ changes)
            bound = 1.0 if name in correlations else np.inf
            rows[name][1:] = sd, *np.clip([estimate - z * sd, estimate + z * sd], -bound, bound)
    return rows
