"""Tables of a fit's coefficients, hyperparameters and effective degrees of freedom."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from bgam.arrays import Floats, Ints
from bgam.design.design import Design
from bgam.design.readings import variables_of
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.design.terms.linear import LinearTerm
from bgam.design.terms.term import Term
from bgam.engines.nuts.edf import edf_draws
from bgam.engines.registry import ENGINES
from bgam.posterior import NormalPosterior, Posterior
from bgam.results.estimates.linear_forms import Draws
from bgam.results.estimates.quantity import CHUNK, chunks
from bgam.results.estimates.student import critical_values
from bgam.results.parameters import flat, log_sds_by_visit
from bgam.specification import Specification
from bgam.survival.nodes import at_nodes

COLUMNS = ["estimate", "sd", "lower", "upper"]
LIMITS = (0.025, 0.975)
# The reported variables that lie between -1 and 1.
CORRELATIONS = ("corr", "rho")


def parametric(design: Design) -> Ints:
    """Return the positions of the intercepts' and the parametric terms' coefficients."""
    own = [term.kind in ("intercept", "parametric") for term in design.terms]
    return np.flatnonzero(np.repeat(own, [term.size for term in design.terms]))


def coefficients(
    spec: Specification, posterior: Posterior, index: Ints | slice = slice(None), prob: float = 0.95
) -> pd.DataFrame:
    """Summarise some coefficients, or all of them."""
    if normal := posterior.normal:
        mean, (sd, df) = normal.mean[index], standard_errors(normal, index)
        reach = sd * critical_values(df, prob)
        table = np.column_stack([mean, sd, mean - reach, mean + reach])
        if normal.is_projected:
            table[:, 1:] = summarise(normal.coefficients(index), prob)[:, 1:]
    else:
        parts = chunks(np.arange(spec.design.size)[index], CHUNK // posterior.size)
        tables = (summarise(Draws(posterior).coefficients(part).T, prob) for part in parts)
        table = np.vstack([np.empty((0, len(COLUMNS))), *tables])
    names = pd.Index(spec.design.coefficient_names, name="coefficient")[index]
    return pd.DataFrame(table, index=names, columns=COLUMNS)


def pooled_coefficients(
    spec: Specification,
    posterior: Posterior,
    stored: Mapping[str, pd.DataFrame],
    prob: float = 0.95,
) -> pd.DataFrame:
    """Summarise a pooled fit's parametric coefficients: by Rubin's rules, or NUTS's by draws."""
    table, design = stored["coefficients"], spec.design
    if not ENGINES[stored["pooled"]["method"].iloc[0]].uses_priors:
        reach = table["sd"] * critical_values(table["df"].to_numpy(), prob)
        limits = table.assign(lower=table["estimate"] - reach, upper=table["estimate"] + reach)
        return limits[[*COLUMNS, "p_value", "from_imputation"]]
    # A term has a product for each fit if their columns differ, and a draw is zero in all but one.
    draws = [np.empty((posterior.size, 0))] + [
        posterior.coefficients(where).reshape(posterior.size, len(term.products), -1).sum(axis=1)
        for term, where in zip(design.terms, design.slices, strict=True)
        if isinstance(term, LinearTerm) and term.grouping is None
    ]
    found = pd.DataFrame(summarise(np.hstack(draws), prob), table.index, COLUMNS)
    return found.join(table["from_imputation"])


def standard_errors(posterior: NormalPosterior, index: Ints | slice) -> tuple[Floats, Floats]:
    """Return some coefficients' standard errors, and the degrees of freedom of those."""
    variance, rows = posterior.covariance.marginal(index)
    return np.sqrt(variance), posterior.df(variance, rows)


def hyperparameters(spec: Specification, posterior: Posterior, prob: float = 0.95) -> pd.DataFrame:
    """Summarise what `Specification.report` names, and each ``lambda = 1 / tau**2``."""
    terms = (t for t in spec.design.terms if isinstance(t, SmoothTerm) or not _has_slope(t))
    penalised = dict.fromkeys(penalty.label for term in terms for penalty in term.penalties)
    if normal := posterior.normal:
        rows = _estimated(spec, normal, prob)
        for key in _held(spec, normal):
            rows[key] = rows[key][0] * np.array([1.0, 0.0, 1.0, 1.0])
        for label in penalised:
            tau, sd, lower, upper = rows[f"tau[{label}]"]
            with np.errstate(divide="ignore", over="ignore"):
                rows[f"lambda[{label}]"] = np.array(
                    [tau**-2, 2 * sd / tau**3, upper**-2, lower**-2]
                )
    else:
        draws = flat(spec.report(posterior.hyper), posterior.size)
        rows = {name: summarise(values[:, None], prob)[0] for name, values in draws.items()}
        for label in penalised:
            # tau has mass next to zero, so lambda has no posterior mean or variance.
            levels = [0.5, *special.ndtr([-1.0, 1.0]), *_limits(prob)]
            median, below, above, *limits = np.quantile(draws[f"tau[{label}]"] ** -2.0, levels)
            rows[f"lambda[{label}]"] = np.array([median, (above - below) / 2, *limits])
    rows = _sd_by_visit(spec, posterior, prob) | rows
    table = np.reshape(list(rows.values()), (len(rows), len(COLUMNS)))
    return pd.DataFrame(table, index=pd.Index(list(rows), name="parameter"), columns=COLUMNS)


def _has_slope(term: Term) -> bool:
    return term.width > 1 or any(True for _ in variables_of(term))


def _limits(prob: float) -> tuple[float, float]:
    return LIMITS if prob == 0.95 else ((1 - prob) / 2, (1 + prob) / 2)


def _held(spec: Specification, posterior: Posterior) -> list[str]:
    """Name the reported numbers that no estimate moves, as the formula or ``fixed=`` sets them."""
    values = {key: np.full(2, value) for key, value in posterior.typical().items()}
    for parameter in spec.parameters:
        values[parameter.key][1] = np.nan
    with np.errstate(all="ignore"):
        return [name for name, both in flat(spec.report(values), 2).items() if both[0] == both[1]]


def _sd_by_visit(spec: Specification, posterior: Posterior, prob: float) -> dict[str, Floats]:
    """Summarise the errors' SD at each visit, where the structure gives each its own."""
    if not (visits := log_sds_by_visit(spec)):
        return {}
    matrix = np.array([own.weights for own in visits.values()])
    index = next(iter(visits.values())).index
    if normal := posterior.normal:
        logs, (variance, rows) = (
            matrix @ normal.mean[index],
            normal.covariance.spread(matrix, index),
        )
        errors = np.sqrt(variance)
        reach = errors * critical_values(normal.df(variance, rows), prob)
        with np.errstate(over="ignore"):
            table = np.exp([logs, logs + np.log(errors), logs - reach, logs + reach]).T
    else:
        table = summarise(np.exp(posterior.coefficients(index) @ matrix.T), prob)
    return {f"sigma[{visit}]": row for visit, row in zip(visits, table, strict=True)}


def edf(spec: Specification, posterior: Posterior) -> pd.Series:
    """Return each term's effective degrees of freedom, or their posterior mean; NaN if unknown."""
    normal, values = posterior.normal, np.full(len(spec.design.terms), np.nan)
    if spec.known_priors:
        values = normal.edf if normal else edf_draws(at_nodes(spec), posterior).mean(axis=0)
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


def summarise(draws: Floats, prob: float = 0.95) -> Floats:
    """Return the mean, SD and limits of each column of draws, one row for each."""
    # Centring on a draw keeps a fixed quantity exact, with an SD of zero.
    centred = draws - draws[0]
    sd = centred.std(axis=0, ddof=min(len(draws) - 1, 1))
    limits = np.quantile(draws, _limits(prob), axis=0)
    return np.column_stack([draws[0] + centred.mean(axis=0), sd, *limits])


def _intervals(
    spec: Specification, posterior: NormalPosterior, prob: float
) -> Mapping[str, tuple[float, float, float]]:
    """Stretch the 95% intervals that a fit keeps to another probability."""
    intervals = dict(posterior.intervals)
    ratio = special.ndtri(_limits(prob)[1]) / special.ndtri(LIMITS[1])
    for p in spec.parameters if prob != 0.95 else ():
        if p.key in intervals:
            sd, *ends = intervals[p.key]
            with np.errstate(all="ignore"):
                z = p.unconstrain(posterior.point[p.key])
                steps = np.asarray(p.unconstrain(np.array(ends))) - z
                # From an estimate at its bound, it is the distance from that bound that stretches.
                at_bound = np.abs(steps).max() > 4
                steps = steps + np.log(ratio) * np.array([-1, 1]) if at_bound else steps * ratio
                lower, upper = np.asarray(
                    p.constrain(z + np.clip(steps, [-np.inf, 0], [0, np.inf]))
                )
            intervals[p.key] = sd, lower, upper
    return intervals


def _estimated(spec: Specification, posterior: NormalPosterior, prob: float) -> dict[str, Floats]:
    """Carry the parameters' intervals over to the reported numbers.

    That is exact for a number that depends on one parameter. One that depends on several, such
    as a third correlation, gets a symmetric interval by the delta method.
    """
    intervals = _intervals(spec, posterior, prob)
    keys = list(intervals)
    # The first setting is the estimate; each later pair moves one parameter to its limits.
    size = 1 + 2 * len(keys)
    settings = {key: np.full(size, value) for key, value in posterior.point.items()}
    for j, key in enumerate(keys):
        settings[key][1 + 2 * j : 3 + 2 * j] = intervals[key][1:]
    with np.errstate(all="ignore"):
        report = spec.report(settings)
    correlations = flat({key: report[key] for key in CORRELATIONS if key in report}, size)
    # A family's numbers without a label are scales and shapes, which cannot be negative.
    own = spec.family.report(
        {key: settings[key] for key in (*spec.family_keys, *spec.family_fixed)}
    )
    positive = [k for k, (labels, values) in own.items() if labels is None and (values > 0).all()]
    rows = {}
    for name, values in flat(report, size).items():
        estimate, limits = values[0], values[1:].reshape(-1, 2)
        moved = np.flatnonzero(~np.isclose(limits, estimate, rtol=1e-13, atol=0).all(axis=1))
        rows[name] = np.array([estimate, np.nan, np.nan, np.nan])
        if len(moved) == 1:
            sd, lower, upper = intervals[keys[moved[0]]]
            ends = np.sort(limits[moved[0]])
            stretch = 1.0 if name == keys[moved[0]] else (ends[1] - ends[0]) / (upper - lower)
            rows[name][1:] = sd * stretch, *ends
        elif len(moved):
            z = special.ndtri(_limits(prob)[1])
            changes = np.diff(limits).ravel() / (2 * z)
            sd = np.sqrt(changes @ posterior.correlations @ changes)
            bound = 1.0 if name in correlations else np.inf
            rows[name][1:] = sd, *np.clip([estimate - z * sd, estimate + z * sd], -bound, bound)
            if name in positive:
                rows[name][2:] = estimate * np.exp(np.array([-z, z]) * sd / estimate)
    return rows
