"""Whether two fits of one response give the same answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bgam.arguments import read_prob
from bgam.arrays import Bools, Floats, Ints
from bgam.comparison.comparable import FitLike, Question, matching_rows, require_fit
from bgam.comparison.distances import (
    aligned,
    answers_of,
    distance_of,
    is_bayes_and_empirical,
    summary_of,
)
from bgam.design.data.covariate import Factor
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.document import Body, Document
from bgam.engines.nuts.edf import edf_draws
from bgam.errors import BgamError, listing
from bgam.limits import PANELS
from bgam.plots.agreement import Panel, draw
from bgam.plots.style import capitalised
from bgam.results.estimates.estimate import Estimate
from bgam.results.estimates.logarithms import log_shift
from bgam.results.reports import tables
from bgam.survival.nodes import at_nodes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A curve that moves by this many posterior SDs, or a band that changes by this factor, is notable.
NOTABLE_SHIFT = 0.5
NOTABLE_RATIO = 1.25
# A smooth that is not a curve is compared at no more rows of the data than this.
MOST_ROWS = 300
RANKED_POINTS = 21
EDF_DRAWS = 400
# A term with fewer edf has been shrunk away, and its intervals with it.
VANISHED = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Agreement(Document):
    """The report of `agreement`.

    Attributes
    ----------
    sentence
        The verdict in plain words.
    table
        One row for each smooth that the fits share. ``max_shift`` is the largest distance between
        the curves, in posterior SDs, and ``width_ratio`` the mean width of the first fit's
        pointwise band over the second's. ``edf_a`` and ``edf_b`` are their edf. For NUTS against
        empirical Bayes those are ``edf_bayes``, with the 95% limits ``edf_lower`` and
        ``edf_upper``, and ``edf_eb``; ``tau_quantile`` is then the share of the posterior of
        ``tau`` below its estimate, and with several penalties the most extreme.
    other_terms
        The same for the coefficients of the parametric terms and the random effects.
    questions
        One row for each curve asked about, with ``regions_changed``.
    regions
        Each fit's regions for those curves.
    """

    sentence: str
    table: pd.DataFrame
    other_terms: pd.DataFrame
    questions: pd.DataFrame
    regions: pd.DataFrame
    _panels: tuple[Panel, ...]
    _names: tuple[str, str]

    @property
    def regions_changed(self) -> bool:
        """Whether a region appeared, vanished or moved by 5% of its covariate's range."""
        return bool(self.questions["regions_changed"].any())

    def plot(self) -> Figure:
        """Draw each smooth and each curve asked about, with both fits' bands."""
        if not 0 < len(self._panels) <= PANELS:
            raise BgamError(
                f"There are {len(self._panels)} smooths and curves, and the figure holds from 1 "
                f"to {PANELS}. See .table and .other_terms, or draw fit.curve(...).plot(ax) "
                "of both fits on one Axes."
            )
        return draw(self._panels, self._names)


def agreement(
    a: FitLike,
    b: FitLike,
    question: Question | None = None,
    *,
    threshold: float | None = None,
    prob: float = 0.95,
) -> Agreement:
    """Say whether two fits of one response give the same answer.

    Parameters
    ----------
    a, b
        Such as a fit by NUTS and one by REML, fits under two priors, or a fit and its
        ``like="mgcv"`` twin. The terms that they share are compared, if their links are the same.
        Where their terms or links differ, so are their fitted means.
    question
        A function from a fit to an `Estimate`. A curve's regions are compared, and for any other
        row whether its interval excludes `threshold`. By default, the link-scale differences
        between the groups of each ``s(x, by=factor)``.
    threshold
        What the simultaneous band must exclude in a region: by default 0, or 1 for a ratio.
    prob
        The probability of the bands.

    Returns
    -------
    Agreement
        A report, with a ``sentence``, a ``table`` of the smooths and a ``plot()``.

    Examples
    --------
    >>> bgam.agreement(fit, eb).plot()
    >>> bgam.agreement(fit, eb, lambda f: f.curve("Day", by="Group").derivative())
    """
    fits, prob = _checked(a, b), read_prob(prob)
    by_method = is_bayes_and_empirical(fits)
    names = _names(fits)
    terms, smooth, panels = _terms(fits, prob)
    if by_method:
        terms = _with_posterior(terms, fits)
    found_by = [answers_of(fits, pair, threshold, prob) for pair in _estimates(fits, question)]
    answers = [answer for each in found_by for answer in each]
    questions = pd.DataFrame(
        [(answer.name, *answer.distance, answer.changed) for answer in answers],
        columns=["curve", "max_shift", "width_ratio", "regions_changed"],
    ).set_index("curve")
    labels = ["NUTS" if name == "full Bayes" else name for name in names]
    found = pd.DataFrame(
        [
            (answer.name, fit, *region)
            for answer in answers
            for fit, regions in zip(labels, answer.regions, strict=False)
            for region in regions.itertuples(index=False)
        ],
        columns=["curve", "fit", "start", "end", "sign"],
    )
    sentence = _sentence(terms, smooth, questions, names)
    terms = terms.drop(columns="vanished")
    notes = [
        "max_shift is the largest distance between the estimates, in posterior SDs. width_ratio is "
        f"the width of the pointwise intervals, {names[0]} over {names[1]}."
    ]
    if by_method:
        notes.append(
            f"tau_quantile is the share of the posterior of tau below {names[1]}'s estimate. Near "
            f"0, {names[1]} shrank the term more than most of the posterior does."
        )
    rows = [len(fit.specification.design.data) for fit in fits]
    if rows[0] != rows[1] and not any(fit.posterior.is_pooled for fit in fits):
        notes.append(f"The fits use {rows[0]:,} and {rows[1]:,} rows.")
    sections: list[tuple[str, Body]] = [
        ("", sentence),
        ("Smooths", terms[smooth]),
        ("Other terms", terms[~smooth]),
        ("Curves", questions),
        (f"Regions of the {100 * prob:g}% simultaneous bands", found),
        ("Notes", notes),
        ("Problems", [problem.message for fit in fits for problem in fit.posterior.problems]),
    ]
    return Agreement(
        f"Agreement of {names[0]} with {names[1]}",
        sections,
        sentence,
        terms[smooth],
        terms[~smooth],
        questions,
        found,
        (*panels, *(answer.panel for answer in answers if answer.panel)),
        names,
    )


def _checked(a: FitLike, b: FitLike) -> tuple[FitLike, FitLike]:
    """Return the fits, with NUTS before empirical Bayes."""
    require_fit("a", a)
    require_fit("b", b)
    if a.specification.response.label != b.specification.response.label:
        matching_rows(a.specification, b.specification, ("a", "b"))
    if len({fit.specification.response.levels for fit in (a, b)} - {None}) > 1:
        raise BgamError("The responses of the two fits have different categories.")
    return (b, a) if is_bayes_and_empirical((b, a)) else (a, b)


def _names(fits: Sequence[FitLike]) -> tuple[str, str]:
    names = []
    for fit in fits:
        posterior = fit.posterior
        name = "full Bayes" if posterior.is_bayesian else posterior.method.upper()
        name = "the prior" if posterior.is_prior else name
        names.append("the pooled fit" if posterior.is_pooled else name)
    twins = [fit.specification.like_mgcv for fit in fits]
    if twins[0] != twins[1]:
        names[twins.index(True)] += " like mgcv"
    return ("the first fit", "the second fit") if names[0] == names[1] else (names[0], names[1])


def _terms(fits: Sequence[FitLike], prob: float) -> tuple[pd.DataFrame, Bools, list[Panel]]:
    """Compare the shared terms; also mark the smooths, and return a panel for each."""
    ours, theirs = (fit.specification for fit in fits)
    edfs, coefficients = [fit.edf for fit in fits], [fit.coefficients for fit in fits]
    same_scale = len({(s.family.link.name, s.family.transformed) for s in (ours, theirs)}) == 1
    same_terms = set(edfs[0].index) == set(edfs[1].index)
    rows, smooth, panels = {}, [], []
    for number, term in enumerate(ours.design.terms if same_scale else ()):
        # An intercept is the mean where the other terms are zero, so it depends on them.
        if term.label not in edfs[1].index or (term.kind == "intercept" and not same_terms):
            continue
        if term.kind == "smooth":
            summaries, panel = _smooth(fits, number, prob)
            panels.append(panel)
        else:
            own = pd.Index(ours.design.coefficient_names[ours.design.slices[number]])
            own = own.intersection(coefficients[0].index).intersection(coefficients[1].index)
            if own.empty:
                continue
            summaries = [table.loc[own].to_numpy().T for table in coefficients]
        edf = [float(each[term.label]) for each in edfs]
        shift, ratio = distance_of(fits, *summaries)
        gone = [place for place, value in enumerate(edf) if term.penalties and value < VANISHED]
        shift = np.nan if len(gone) == 2 else shift
        rows[term.label] = *edf, shift, np.nan if gone else ratio, gone[0] if len(gone) == 1 else -1
        smooth.append(term.kind == "smooth")
    if not (same_scale and same_terms):
        means = [summary_of(fit.predict(_rows(fits), random="population"), prob) for fit in fits]
        totals = (float(each.sum()) for each in edfs)
        rows["fitted means"] = *totals, *distance_of(fits, *means), -1
        smooth.append(False)
    columns = ["edf_a", "edf_b", "max_shift", "width_ratio", "vanished"]
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), columns)
    return table, np.array(smooth, bool), panels


def _rows(fits: Sequence[FitLike]) -> pd.DataFrame:
    """Choose some rows that have the columns of both models."""
    ours, theirs = (fit.specification.design.data for fit in fits)
    if set(ours.columns) < set(theirs.columns):
        ours = theirs
    elif extra := [name for name in theirs.columns if name not in ours.columns]:
        order = matching_rows(fits[0].specification, fits[1].specification, ("a", "b"))
        ours = ours.assign(**{name: theirs[name].array.take(order) for name in extra})
    return ours.iloc[np.random.default_rng(0).permutation(len(ours))[:MOST_ROWS]]


def _with_posterior(terms: pd.DataFrame, fits: Sequence[FitLike]) -> pd.DataFrame:
    """Add where the estimates of empirical Bayes lie in the posterior."""
    spec, bayes, point = fits[0].specification, fits[0].posterior, fits[1].posterior.typical()
    limits = np.quantile(edf_draws(at_nodes(spec), bayes, EDF_DRAWS), tables.LIMITS, axis=0)
    free = {p.key for p in spec.parameters} & {p.key for p in fits[1].specification.parameters}
    # Under any other prior, a tau means something else than it does to empirical Bayes.
    free -= {
        p.key for prior in spec.term_priors if not prior.gaussian for p in prior.term.penalties
    }
    added = {}
    for term, (lower, upper) in zip(spec.design.terms, limits.T, strict=True):
        keys = [penalty.key for penalty in term.penalties if penalty.key in free]
        shares = [float(np.mean(bayes.hyper[key] < point[key])) for key in keys]
        added[term.label] = lower, upper, max(shares, key=lambda s: abs(s - 0.5), default=np.nan)
    terms = terms.rename(columns={"edf_a": "edf_bayes", "edf_b": "edf_eb"})
    more = pd.DataFrame.from_dict(added, orient="index").reindex(terms.index)
    for place, column, name in ((1, 0, "edf_lower"), (2, 1, "edf_upper"), (4, 2, "tau_quantile")):
        terms.insert(place, name, more[column])
    return terms


def _smooth(fits: Sequence[FitLike], number: int, prob: float) -> tuple[list[Floats], Panel]:
    """Summarise a smooth along its covariate or, if it has several, at rows of the data."""
    design = fits[0].specification.design
    term, label = design.terms[number], design.terms[number].label
    estimates = [fit.term(label) for fit in fits]
    layout = estimates[0]._layout
    is_curve = layout.is_line and len(layout.curves) == 1
    if not is_curve:
        assert isinstance(term, SmoothTerm)
        used = np.flatnonzero(term.covers(design.table))
        rows = design.data.iloc[np.random.default_rng(0).permutation(used)[:MOST_ROWS]]
        estimates = [fit.term(label, rows) for fit in fits]
    summaries = aligned(estimates, prob)
    points: slice | Ints
    if is_curve:
        column, along, _ = layout.lines("agreement")
        points, x, x_label = slice(None), column.on_axis(along), layout.x[0]
    else:
        order = np.argsort(summaries[0][0])
        x = np.linspace(0, 100, RANKED_POINTS)
        points = order[np.rint(x / 100 * (len(order) - 1)).astype(int)]
        x_label = f"Observed ({', '.join(term.columns)}), by percentile of effect"
    first, second = ((s[0, points], s[2, points], s[3, points]) for s in summaries)
    band = f"{100 * prob:g}% pointwise {'bands' if is_curve else 'intervals'}"
    return summaries, Panel(
        x=x,
        first=first,
        second=second,
        x_label=x_label,
        y_label=label,
        band=band,
        joined=is_curve,
        shift=log_shift(design, x_label, along) if is_curve else None,
    )


def _estimates(fits: Sequence[FitLike], question: Question | None) -> Iterator[list[Estimate]]:
    """Yield each quantity whose regions are compared, as both fits estimate it."""
    if question is not None:
        pair = [question(fit) for fit in fits] if callable(question) else []
        if not pair or not all(isinstance(estimate, Estimate) for estimate in pair):
            raise BgamError(
                "question must be a function from a fit to an Estimate, such as "
                "lambda fit: fit.curve('Day', by='Group').difference('Group')."
            )
        yield pair
        return
    design = fits[0].specification.design
    read = {name for term in fits[1].specification.design.terms for name in term.columns}
    contrasts = {
        (term.covariates[0].columns[0], term.by.label): None
        for term in design.terms
        if isinstance(term, SmoothTerm)
        and (term.kind, term.predictor, len(term.columns)) == ("smooth", "mu", 2)
        and isinstance(term.by, Factor)
        and term.by.label in design.columns
        and not isinstance(term.covariates[0], Factor)
        and design.columns[term.covariates[0].columns[0]].levels is None
        and set(term.columns) <= read
    }
    links = [fit.specification.family.link for fit in fits]
    scale = "link" if links[0].name == links[1].name and not links[0].is_identity else "response"
    for x, by in contrasts:
        yield [fit.curve(x, by=by, scale=scale).difference(by) for fit in fits]


def _sentence(
    terms: pd.DataFrame, smooth: Bools, questions: pd.DataFrame, names: tuple[str, str]
) -> str:
    main, what = (terms[smooth], "curves") if smooth.any() else (terms, "estimates")
    sizes = []
    if main["max_shift"].notna().any():
        sizes.append(f"the {what} move by at most {main['max_shift'].max():.2f} posterior SDs")
    if len(ratios := main["width_ratio"].dropna()):
        low, high = f"{ratios.min():.2f}", f"{ratios.max():.2f}"
        sizes.append(
            f"their intervals are {low if low == high else f'{low} to {high}'} times as wide"
        )
    notable = {
        "the estimate moves for": terms["max_shift"] > NOTABLE_SHIFT,
        f"{names[0]} is less certain of": terms["width_ratio"] > NOTABLE_RATIO,
        f"{names[0]} is more certain of": terms["width_ratio"] < 1 / NOTABLE_RATIO,
        **{
            f"only {name} estimates a variance of zero for": terms["vanished"] == place
            for place, name in enumerate(names)
        },
    }
    changes = [f"{text} {listing(terms.index[at], 4)}" for text, at in notable.items() if at.any()]
    if (most := terms["max_shift"].max()) > max(NOTABLE_SHIFT, main["max_shift"].max()):
        changes[0] += f", by up to {most:.2f} SDs"  # More than the sentence began with.
    if len(moved := questions.index[questions["max_shift"] > NOTABLE_SHIFT]):
        most = questions["max_shift"].max()
        changes.append(f"the answer moves for {listing(moved, 4)}, by up to {most:.2f} SDs")
    changed = questions.index[questions["regions_changed"].astype(bool)]
    verb = "differs from" if changes or len(changed) else "agrees with"
    text = f"{capitalised(names[0])} {verb} {names[1]}{': ' * bool(sizes)}{', and '.join(sizes)}."
    if changes:
        text += f" Notably, {'; '.join(changes)}."
    if len(changed):
        return f"{text} The regions changed for {listing(changed, 4)}."
    return f"{text} The regions did not change." if len(questions) else text
