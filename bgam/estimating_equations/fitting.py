"""The front door of generalized estimating equations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bgam.arguments import choice
from bgam.arrays import Floats, Ints
from bgam.compiling import announce
from bgam.correlation.series.timeline import Group, group_columns, series_codes
from bgam.covariance import Covariance
from bgam.design.build import build_design
from bgam.design.data.frames import Frame
from bgam.design.design import Design
from bgam.design.terms.grouping import by_level
from bgam.errors import BgamError, Problem, listing, warn
from bgam.estimating_equations.terms import unpenalised
from bgam.estimating_equations.working import WORKING, Working
from bgam.families import get_family
from bgam.latent.separation import UNBOUNDED_SD
from bgam.model import Fit
from bgam.posterior import NormalPosterior
from bgam.specification import Specification, default_parameters, prior_scale

if TYPE_CHECKING:
    from bgam.estimating_equations.dropout import Dropout
    from bgam.estimating_equations.equations import Solution

FEW_SUBJECTS = 30


def gee(
    formula: str,
    data: Any,
    *,
    group: str | Sequence[str] | None = None,
    time: str | None = None,
    family: str = "gaussian",
    link: str | None = None,
    working: str = "independence",
    dropout: str | None = None,
    weights: str | None = None,
    knots: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> Fit:
    """Fit a population-averaged model by generalized estimating equations.

    Needs statsmodels, which the ``gee`` extra installs.

    Parameters
    ----------
    formula : str
        As for `Model`, without random effects. Smooths are not penalised, so ``k`` sets how
        flexible they are.
    data : DataFrame
        One row for each subject and visit, in any order.
    group : str or list of str
        The columns that name the subjects, who are independent. Required.
    time : str, optional
        The column of times: numbers, dates, durations, or a Categorical of equally spaced visits
        in order. Required for ``working="ar1"`` and for `dropout`.
    family : {"gaussian", "binomial", "poisson", "gamma"}
        Gives the variance as a function of the mean, up to a scale that is estimated.
    link, weights, knots
        As for `Model`.
    working : {"independence", "exchangeable", "ar1"}
        The working correlation. The standard errors hold even if it is wrong.
    dropout : str, optional
        The right side of a logistic model of leaving before the next visit, such as
        ``"~ y + arm"``. Each column stands for its value at the subject's latest visit, so the
        response's name is the previous response. Rows are weighted by the inverse of their
        chance of being seen.
    seed : int
        For the draws behind simultaneous bands and other nonlinear summaries.

    Returns
    -------
    Fit
        With sandwich standard errors. Its curves are averages over subjects.

    Examples
    --------
    >>> data = bgam.datasets.simulate_binary_visits(1, dropout=0.3, mechanism="response")
    >>> fit = bgam.gee(
    ...     "y ~ C(visit)", data, group="id", time="visit", family="binomial", dropout="~ y"
    ... )
    """
    if find_spec("statsmodels") is None:
        raise BgamError("gee needs statsmodels. Install it with: pip install statsmodels")
    from bgam.estimating_equations.dropout import fit_dropout
    from bgam.estimating_equations.equations import FAMILIES, solve

    subject = _checked_group(group, time, working, dropout, seed)
    kind = get_family(family, link)
    factors, numerics = list(group_columns(subject)), list[str]()
    if time is not None:
        labelled = isinstance(Frame(data).series(time).dtype, pd.CategoricalDtype)
        (factors if labelled else numerics).append(time)
    design, raw = build_design(
        formula, data, family=kind, weights=weights, knots=knots, factors=factors, numerics=numerics
    )
    design, x = unpenalised(design)
    if kind.quasi is None or raw.status is not None:
        what = f"the {kind.name} family" if raw.status is None else "a censored response"
        raise BgamError(
            f"gee cannot fit {what}. It takes {listing(FAMILIES)}, without censoring; its errors "
            "allow for overdispersion in each. Otherwise use bgam.Model."
        )
    quasi = kind.quasi
    kind, response = kind.prepare(raw)
    codes, times = series_codes(design.data, subject), _times(design, time)
    subjects = int(codes.max()) + 1
    if subjects < 2:
        raise BgamError(
            f"group={group!r} names one subject, and sandwich errors need many. For one long "
            "series use bgam.Model with correlation=."
        )

    leaving = None
    if dropout is not None and time is not None and times is not None:
        leaving = fit_dropout(dropout, data, design, subject, time, times)
    correlation = Working.of(working, design.data, subject, time, times)
    with announce():
        solution = solve(
            x,
            response.y,
            offset=design.offset(design.table),
            precisions=response.weights * response.trials,
            weights=leaving.weights if leaving else np.ones(len(x)),
            family=quasi,
            link=kind.link.name,
            working=correlation,
        )
    if solution is None or not np.isfinite(solution.influence).all():
        raise BgamError(
            f"gee found no solution for {formula!r} with the {kind.link.name} link and "
            f"working={working!r}: a fitted mean became impossible, or the fit is perfect. Try "
            "the family's default link, working='independence', or a smaller k."
        )

    spec = Specification(
        design=design,
        family=kind,
        response=response,
        parameters=default_parameters(design, kind, response, None),
        prior_scale=prior_scale(design, kind, response),
        named_priors={},
        correlation_priors={},
    )
    covariance = Covariance(factor=_sandwich_root(solution.influence, codes, leaving))
    described = correlation.describe(solution.alpha) if correlation else working
    notes = [f"{subjects:,} subjects. Working correlation: {described}."]
    if any(term.kind == "smooth" for term in design.terms):
        notes.append("Smooths are not penalised: k alone sets how flexible they are.")
    if subjects < FEW_SUBJECTS:
        notes.append(f"With under {FEW_SUBJECTS} subjects, sandwich errors tend to be too small.")
    problems = _problems(spec, solution, correlation, subjects)
    if leaving:
        notes, problems = [*notes, *leaving.notes], [*problems, *leaving.problems]
    for problem in problems:
        warn(problem.message)
    point = {kind.dispersion: float(kind.from_scale(solution.scale))} if kind.dispersion else {}
    eta = x @ solution.beta + design.offset(design.table)
    widths = np.array([term.width for term in design.terms], float)
    posterior = NormalPosterior(
        method="gee",
        mean=solution.beta,
        covariance=covariance,
        conditional=covariance,
        point=point,
        edf=widths,
        reference_df=widths,
        criteria={
            "scale": solution.scale,
            "deviance": float(kind.deviance(response.rows, eta, point).sum()),
            "working_correlation": solution.alpha,
        },
        seed=int(seed),
        notes=tuple(notes),
        problems=tuple(problems),
    )
    return Fit(spec, posterior)


def _checked_group(group: Any, time: Any, working: Any, dropout: Any, seed: Any) -> Group:
    """Check the arguments that `Model` does not have, and return `group` as names."""
    names = tuple(group) if isinstance(group, list | tuple) else (group,)
    if not names or not all(isinstance(name, str) for name in names):
        raise BgamError("gee needs group=, the name of the column that tells subjects apart.")
    choice("working correlation", working, WORKING)
    if not isinstance(dropout, str | None):
        raise BgamError(f"dropout={dropout!r} is not a formula. Give one such as '~ y + arm'.")
    if not isinstance(time, str) and (time is not None or working == "ar1" or dropout is not None):
        raise BgamError(
            "gee needs time=, the name of the column that holds each row's time, for "
            "working='ar1' and for dropout=. The order of the rows is never used in its place."
        )
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise BgamError(f"seed={seed!r} is not a seed. Give a whole number, 0 or more.")
    return group if isinstance(group, str) else names


def _times(design: Design, time: str | None) -> Floats | None:
    if time is None:
        return None
    column = design.data[time]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(float)
    return design.columns[time].encode(column)


def _sandwich_root(influence: Floats, codes: Ints, leaving: Dropout | None) -> Floats:
    """Return a square root of the sandwich covariance, from each row's influence."""
    by_subject = by_level(np.ones((len(codes), 1)), codes, int(codes.max()) + 1).T
    totals = by_subject @ influence
    if leaving is not None and leaving.scores.size:
        # Estimated weights take up the part of the error that the dropout model's score explains.
        scores = by_subject[:, leaving.rows] @ leaving.scores
        totals -= scores @ np.linalg.lstsq(scores, totals, rcond=1e-6)[0]
    root = np.zeros((totals.shape[1],) * 2)
    root[: len(totals)] = np.linalg.qr(totals, mode="r")
    return root.T.copy()


def _problems(
    spec: Specification, solution: Solution, correlation: Working | None, subjects: int
) -> list[Problem]:
    design, problems = spec.design, []
    unbounded = []
    for term, where, values in zip(design.terms, design.slices, design.training, strict=True):
        variance = np.sum(values.T @ values * solution.model_variance[where, where]) / len(values)
        if spec.family.discrete and variance > (UNBOUNDED_SD * spec.prior_scale) ** 2:
            unbounded.append(term.label)
    if unbounded:
        message = (
            f"Separation in {listing(unbounded)}: some rows are predicted perfectly (a visit with "
            "no events, for example), so the size of this effect and its standard error are "
            "arbitrary. Merge sparse levels or lower k."
        )
        problems.append(Problem(message, "separation", tuple(unbounded)))
    elif not solution.converged:
        message = (
            "The estimating equations did not converge. Try working='independence' or a smaller k."
        )
        problems.append(Problem(message))
    if correlation and solution.alpha in correlation.bounds and abs(solution.alpha) > 1e-6:
        message = (
            f"The working correlation stopped at its limit, {solution.alpha:.4g}, which can make "
            "the estimates erratic. Compare with working='independence'."
        )
        problems.append(Problem(message))
    if subjects <= design.size:
        message = (
            f"{subjects} subjects cannot give a full sandwich covariance for {design.size} "
            "coefficients, so intervals and tests are too narrow. Lower k, or use a mixed model."
        )
        problems.append(Problem(message))
    return problems
