"""One posterior from fits of one model to several imputed data sets.

A term that learns from the data, as a smooth does its knots and centring, has other columns in
each fit. The pooled term has all of those side by side, and a draw from one fit is zero in the
columns of the others, so every curve is carried over exactly.

The draws are a mixture of the fits'. With m imputations that has too little of the variance B
between them, (m - 1) / m where Rubin's rules have 1 + 1 / m, and takes B as known. The rest is
added as noise along the differences between the fits, with B drawn on m - 1 degrees of freedom.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bgam import limits
from bgam.arrays import Floats, Ints
from bgam.bases.stacked import Stacked
from bgam.comparison.comparable import FitLike, require_fit
from bgam.design.data.table import Table
from bgam.design.design import Design
from bgam.design.readings import readings_of
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.design.terms.linear import LinearTerm
from bgam.design.terms.term import Term
from bgam.diagnostics.new_rows import joined
from bgam.errors import BgamError
from bgam.posterior import Posterior, SampledPosterior
from bgam.results.estimates.student import wald_tail
from bgam.results.reports import tables
from bgam.results.reports.marginal import hypotheses
from bgam.results.reports.significance import marginal_tests
from bgam.specification import Specification

# The draws in all, and the fewest from one fit.
DRAWS, FEWEST = 8000, 100
# With very few imputations the draws of B would have no mean, so they stop at this quantile.
MOST_B = 0.99

type Tables = dict[str, pd.DataFrame]


def pooled(fits: Sequence[FitLike]) -> tuple[Specification, SampledPosterior, Tables]:
    """Return the model on all the data sets' rows, its draws, and the tables of Rubin's rules."""
    _check(fits)
    specs, posteriors = [f.specification for f in fits], [f.posterior for f in fits]
    first = specs[0].design
    data = pd.concat([spec.design.data for spec in specs], ignore_index=True)
    design = replace(first, data=data, sizes={}, notes=_unique(s.design.notes for s in specs))
    if first.clock:
        design = replace(design, clock=first.clock.joined([s.design.clock for s in specs]))
    probe = first.table
    if not all(_same(_sides(first, probe), _sides(spec.design, probe)) for spec in specs):
        raise _refusal("the response or an offset is scaled by each data set. Scale it beforehand")
    members = zip(*(spec.design.terms for spec in specs), strict=True)
    time = first.clock.column if first.clock else None
    terms = tuple(_pooled_term(each, probe, time) for each in members)
    response = joined([spec.response for spec in specs])
    spec = replace(specs[0], design=replace(design, terms=terms), response=response)
    pairs = zip(terms, first.terms, strict=True)
    unshared = [
        n for new, old in pairs if new is not old and new.kind == "smooth" for n in new.names
    ]
    found = _tables(fits) | {"unshared": pd.DataFrame(index=pd.Index(unshared, dtype=str))}
    return spec, _mixture(spec, specs, posteriors), found


def _refusal(reason: str) -> BgamError:
    return BgamError(f"These fits cannot be pooled: {reason}.")


def _unique[T](groups: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(each for group in groups for each in group))


def _check(fits: Sequence[FitLike]) -> None:
    for fit in fits:
        require_fit("Each of the fits to pool", fit)
        posterior = fit.posterior
        if posterior.is_prior or posterior.is_pooled or not posterior.has_likelihood:
            raise _refusal(f"one has the method {posterior.method!r}. Use Model(...).fit()")
        if fit.specification.latent:
            raise _refusal("a latent process belongs to the rows of one data set")
        if fit.specification.shaped:
            raise _refusal("the variance that Rubin's rules add would break a curve's shape")
    first = _traits(fits[0])
    for number, fit in enumerate(fits[1:], 2):
        for what, value in _traits(fit).items():
            if value != first[what]:
                raise _refusal(
                    f"fit {number} differs from the first in its {what}. Fit one model, by one "
                    "method, to each completed copy of the data"
                )


def _traits(fit: FitLike) -> dict[str, Any]:
    """Describe what the fits must share."""
    spec, design = fit.specification, fit.specification.design
    return {
        "method": fit.posterior.method,
        "formula": ["".join(formula.split()) for formula in design.formulas],
        "family or the response's categories": (spec.family, spec.response.levels),
        "number of rows": len(design.data),
        "weights": design.weights,
        "correlation": spec.structure,
        **{
            f"type, levels or first date of {name}": (column.kind, column.levels, column.origin)
            for name, column in design.columns.items()
        },
        "terms": [(term.label, term.grouping and term.grouping.levels) for term in design.terms],
        "coefficients": [term.names for term in design.terms if term.kind == "parametric"],
        "hyperparameters": ([p.key for p in spec.parameters], spec.fixed),
    }


def _same(first: Floats, second: Floats) -> bool:
    reach = 1e-10 * np.abs(first).max(axis=0, initial=0.0)
    return first.shape == second.shape and bool((np.abs(first - second) <= reach).all())


def _sides(design: Design, probe: Table) -> Floats:
    offsets = (design.offset(probe, name) for name in design.predictors)
    return np.column_stack([design.outcome.read(probe, None).values, *offsets])


def _pooled_term(members: Sequence[Term], probe: Table, time: str | None) -> Term:
    first, values = members[0], members[0].values(probe)
    if all(_same(values, term.values(probe)) for term in members[1:]):
        return first
    if first.grouping is not None:
        raise _refusal(
            f"{first.label} has other columns in each, and a random effect needs the same. Centre "
            "or scale its covariate beforehand, and give a random smooth bs='cr', k= and knots="
        )
    names = tuple(f"{name} in fit {i}" for i, term in enumerate(members, 1) for name in term.names)
    if isinstance(first, LinearTerm):
        products = tuple(p for t in members if isinstance(t, LinearTerm) for p in t.products)
        return replace(first, names=names, products=products)
    assert isinstance(first, SmoothTerm)
    if len({tuple(v.expression for v in readings_of(term)) for term in members}) > 1:
        if time in first.columns:
            raise _refusal(
                f"their times differ, and each chose its own scale for them in {first.label}. Give "
                f"all one scale: in every smooth of {time}, write log({time} + c) with a c near "
                "the earliest events, or bs='cr' to leave the time as it is"
            )
        raise _refusal(f"each data set scales the covariate of {first.label}. Scale it beforehand")
    basis = Stacked(tuple(term.functions for term in members if isinstance(term, SmoothTerm)))
    return replace(first, names=names, basis=basis, transform=np.eye(len(names)))


def _places(design: Design, designs: Sequence[Design]) -> list[Ints]:
    """Return where each fit's coefficients are among the pooled ones."""
    places: list[list[Ints]] = [[] for _ in designs]
    for j, (term, where) in enumerate(zip(design.terms, design.slices, strict=True)):
        start = where.start
        for own, each in zip(places, designs, strict=True):
            own.append(start + np.arange(size := each.terms[j].size))
            start += size * (term is not designs[0].terms[j])
    return [np.concatenate(own) for own in places]


def _mixture(
    spec: Specification, specs: Sequence[Specification], posteriors: Sequence[Posterior]
) -> SampledPosterior:
    m, width, rng = len(specs), spec.design.size, np.random.default_rng(0)
    each = min(max(DRAWS // m, FEWEST), *(posterior.size for posterior in posteriors))
    size = m * each
    what = f"{size:,} pooled draws of {width:,} coefficients"
    limits.check_memory(16 * size * width, what, "Pool fewer fits, or give the smooths a lower k.")
    beta, centres = np.zeros((size, width)), np.zeros((m, width))
    hyper = {key: np.empty(size) for key in posteriors[0].hyper}
    places = _places(spec.design, [own.design for own in specs])
    for i, (posterior, own) in enumerate(zip(posteriors, places, strict=True)):
        # Fits with one seed share their random numbers, so each gives another part of its draws.
        steps = np.arange(each) * posterior.size // each + i
        some = (i * each + np.arange(each) if posterior.normal else steps) % posterior.size
        centres[i, own] = posterior.centre()
        for part in np.array_split(np.arange(len(own)), len(own) // 256 + 1):
            draws = posterior.coefficients(part)[some]
            beta[i::m, own[part]] = draws - draws.mean(axis=0) + centres[i, own[part]]
        for key, values in hyper.items():
            values[i::m] = posterior.hyper[key][some]

    levels = np.minimum((rng.permutation(size) + 0.5) / size, MOST_B)
    lacking = np.maximum((1 + 1 / m) / special.chdtri(m - 1, levels) - 1 / m, 0.0)
    noise = np.sqrt(lacking)[:, None] * rng.standard_normal((size, m))
    noise -= noise.mean(axis=0)
    beta += noise @ (centres - centres.mean(axis=0))
    for p in spec.parameters:
        with np.errstate(all="ignore"):
            z = np.array([p.unconstrain(posterior.typical()[p.key]) for posterior in posteriors])
            # Next to a bound the unconstrained values are arbitrary, and say nothing of B.
            if np.ptp(z) < 2:
                moved = p.constrain(p.unconstrain(hyper[p.key]) + noise @ (z - z.mean()))
                hyper[p.key] = np.where(np.isfinite(moved), moved, hyper[p.key])
    # In turns, the fits would not get their shares of draws taken at even steps.
    order = rng.permutation(size)
    beta, hyper = beta[order], {key: values[order] for key, values in hyper.items()}
    problems = _unique(posterior.problems for posterior in posteriors)
    return SampledPosterior(method="pooled", chains=1, beta=beta, hyper=hyper, problems=problems)


def _rubin(estimates: Floats, covariances: Floats, df: float) -> tuple[float, float, float]:
    """Return Wald's statistic, its denominator df, and the share of variance due to imputation.

    The arguments are each fit's k estimates, their covariance and its df. The test is that of Li,
    Raghunathan and Rubin (1991), with Barnard and Rubin's (1999) allowance for a small sample.
    """
    (m, k), within = estimates.shape, covariances.mean(axis=0)
    size, mean = np.sqrt(within.diagonal()), estimates.mean(axis=0)
    inverse = np.linalg.pinv(within / np.outer(size, size), hermitian=True) / np.outer(size, size)
    r = max((1 + 1 / m) * float(np.sum(np.cov(estimates.T) * inverse)) / k, 1e-12)
    t, share = k * (m - 1), r / (1 + r)
    between = t * (1 + 1 / k) / share**2 / 2
    if k > 1 and t > 4:
        between = 4 + (t - 4) * (1 + (1 - 2 / t) / r) ** 2
    observed = df * (1 - 2 / (df + 3)) * (1 - share)
    return float(mean @ inverse @ mean) / (1 + r), 1 / (1 / between + 1 / observed), share


def _tables(fits: Sequence[FitLike]) -> Tables:
    pairs = [(fit.specification, fit.posterior) for fit in fits]
    found = {"edf": (sum(fit.edf for fit in fits[1:]) + fits[0].edf).to_frame() / len(fits)}
    found["pooled"] = pd.DataFrame({"method": [posterior.method for _, posterior in pairs]})

    moments = np.array([_coefficients(*pair) for pair in pairs])
    rows = []
    for estimates, sds, dfs in moments.transpose(2, 1, 0):
        statistic, df, share = _rubin(estimates[:, None], sds[:, None, None] ** 2, dfs.mean())
        sd = np.sqrt(np.mean(sds**2) / (1 - share))
        rows.append((estimates.mean(), sd, df, wald_tail(statistic, 1, df), share))
    design = pairs[0][0].design
    names = pd.Index(design.coefficient_names, name="coefficient")[tables.parametric(design)]
    columns = ["estimate", "sd", "df", "p_value", "from_imputation"]
    found["coefficients"] = pd.DataFrame(np.reshape(rows, (-1, 5)), names, columns)

    tests = [marginal_tests(*pair) for pair in pairs]
    found["marginal"] = table = pd.DataFrame(
        {"df": tests[0]["df"], "den_df": np.nan, "F": np.nan, "p_value": np.nan}
    )
    for label, *each in zip(table.index, *(_contrasts(*pair) for pair in pairs), strict=True):
        estimates, covariances = map(np.array, zip(*each, strict=True))
        complete = float(np.mean([test["den_df"][label] for test in tests]))
        statistic, df, _ = _rubin(estimates, covariances, complete)
        k = table["df"][label]
        table.loc[label, ["den_df", "F", "p_value"]] = (
            df,
            statistic / k,
            wald_tail(statistic, k, df),
        )
    return found


def _coefficients(spec: Specification, posterior: Posterior) -> tuple[Floats, Floats, Floats]:
    """Return the parametric coefficients' estimates, standard errors and degrees of freedom."""
    index = tables.parametric(spec.design)
    if normal := posterior.normal:
        return normal.mean[index], *tables.standard_errors(normal, index)
    draws = posterior.coefficients(index)
    return draws.mean(axis=0), draws.std(axis=0, ddof=1), np.full(len(index), np.inf)


def _contrasts(spec: Specification, posterior: Posterior) -> list[tuple[Floats, Floats]]:
    found = []
    for _, matrix, index in hypotheses(spec):
        mean, root = posterior.moments(index)
        found.append((matrix @ mean, (matrix @ root) @ (matrix @ root).T))
    return found
