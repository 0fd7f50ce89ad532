"""Whether full Bayes changed what empirical Bayes said."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bgam.arrays import Bools, Floats, Ints
from bgam.comparison.comparable import matching_rows
from bgam.comparison.fit_like import FitLike, Question, require_fit
from bgam.design.data.covariate import Factor
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.design.terms.term import Term
from bgam.document import Body, Document
from bgam.engines.nuts.edf import edf_draws
from bgam.errors import BgamError, listing
from bgam.limits import PANELS
from bgam.plots.agreement import Panel, draw
from bgam.posterior import NormalPosterior, Posterior
from bgam.results.estimates.estimate import Estimate
from bgam.results.estimates.layout import shown
from bgam.results.reports import tables
from bgam.specification import Specification

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A curve that moves by this many posterior SDs, or a band that changes by this factor, is notable.
NOTABLE_SHIFT = 0.5
NOTABLE_RATIO = 1.25
# A region's end has moved if it did so by this share of the covariate's range.
MOVED = 0.05
# A smooth that is not a curve is compared at no more rows of the data than this.
MOST_ROWS = 300
RANKED_POINTS = 21
EDF_DRAWS = 400


@dataclass(frozen=True, eq=False, repr=False)
class Agreement(Document):
    """The report of `agreement`.

    Attributes
    ----------
    sentence
        The verdict in plain words.
    table
        One row for each smooth. ``edf_bayes`` has the 95% limits ``edf_lower`` and ``edf_upper``.
        ``tau_quantile`` is the share of the posterior of ``tau`` below its empirical-Bayes
        estimate; with several penalties, the most extreme. ``max_shift`` is the largest distance
        between the curves, in posterior SDs. ``width_ratio`` is the mean width of the Bayesian
        pointwise band over that of the empirical-Bayes band.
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
    _method: str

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
        return draw(self._panels, ("Full Bayes", self._method))


@dataclass(frozen=True, eq=False)
class _Answer:
    """One curve of a question, by both fits."""

    name: str
    distance: tuple[float, float]
    regions: list[pd.DataFrame]
    changed: bool
    panel: Panel


def agreement(
    bayes_fit: FitLike,
    eb_fit: FitLike,
    question: Question | None = None,
    *,
    threshold: float | None = None,
    prob: float = 0.95,
) -> Agreement:
    """Say whether full Bayes changed the answer that empirical Bayes gave.

    Parameters
    ----------
    bayes_fit, eb_fit
        One model, fitted by NUTS and by REML, ML or GCV. The priors may differ.
    question
        A function from a fit to a curve or a difference, whose regions are then compared. By
        default, the link-scale differences between the groups of each ``s(x, by=factor)``.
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
    bayes, eb = _posteriors(bayes_fit, eb_fit)
    spec, fits = bayes_fit.specification, (bayes_fit, eb_fit)
    _check_same_model(spec, eb_fit.specification)
    edf = bayes_fit.edf
    limits = np.quantile(edf_draws(spec, bayes, EDF_DRAWS), tables.LIMITS, axis=0)
    rows, panels = [], []
    for number, term in enumerate(spec.design.terms):
        if term.kind == "smooth":
            summaries, panel = _smooth(fits, number, prob)
            panels.append(panel)
        else:
            where = spec.design.slices[number]
            summaries = [tables.coefficients(spec, p, where).to_numpy().T for p in (bayes, eb)]
        degrees = edf[term.label], *limits[:, number], eb.edf[number]
        rows.append((*degrees, _tau_quantile(term, bayes, eb), *_distance(*summaries)))
    columns = ["edf_bayes", "edf_lower", "edf_upper", "edf_eb", "tau_quantile"]
    terms = pd.DataFrame(rows, index=edf.index, columns=[*columns, "max_shift", "width_ratio"])
    smooth = np.array([term.kind == "smooth" for term in spec.design.terms])

    method = eb.method.upper()
    answers = [a for pair in _estimates(fits, question) for a in _answers(pair, threshold, prob)]
    questions = pd.DataFrame(
        [(answer.name, *answer.distance, answer.changed) for answer in answers],
        columns=["curve", "max_shift", "width_ratio", "regions_changed"],
    ).set_index("curve")
    found = pd.DataFrame(
        [
            (answer.name, fit, *region)
            for answer in answers
            for fit, regions in zip(("NUTS", method), answer.regions, strict=True)
            for region in regions.itertuples(index=False)
        ],
        columns=["curve", "fit", "start", "end", "sign"],
    )
    sentence = _sentence(terms, smooth, questions, method)
    notes = [
        "max_shift is the largest distance between the estimates, in posterior SDs. width_ratio is "
        f"the width of the pointwise intervals, full Bayes over {method}.",
        f"tau_quantile is the share of the posterior of tau below {method}'s estimate. Near 0, "
        f"{method} smoothed more than most of the posterior does.",
    ]
    sections: list[tuple[str, Body]] = [
        ("", sentence),
        ("Smooths", terms[smooth]),
        ("Other terms", terms[~smooth]),
        ("Curves", questions),
        (f"Regions of the {100 * prob:g}% simultaneous bands", found),
        ("Notes", notes),
        ("Problems", [problem.message for problem in bayes.problems + eb.problems]),
    ]
    return Agreement(
        f"Agreement of full Bayes with {method}",
        sections,
        sentence,
        terms[smooth],
        terms[~smooth],
        questions,
        found,
        (*panels, *(answer.panel for answer in answers)),
        method,
    )


def _posteriors(bayes_fit: FitLike, eb_fit: FitLike) -> tuple[Posterior, NormalPosterior]:
    require_fit("bayes_fit", bayes_fit)
    require_fit("eb_fit", eb_fit)
    bayes, eb = bayes_fit.posterior, eb_fit.posterior
    if not (bayes.is_bayesian and eb.normal and eb.has_likelihood):
        raise BgamError(
            "agreement takes a fit by NUTS and then one by REML, ML or GCV; these are by "
            f"{bayes.method!r} and {eb.method!r}. Use agreement(model.fit(), model.fit('reml'))."
        )
    return bayes, eb.normal


def _check_same_model(first: Specification, second: Specification) -> None:
    order = matching_rows(first, second, ("bayes_fit", "eb_fit"))
    ours, theirs = first.design, second.design
    same = {
        "terms": ours.coefficient_names == theirs.coefficient_names,
        "families": first.family == second.family,
        "correlations": first.structure == second.structure,
        "weights": np.allclose(first.response.weights, second.response.weights[order]),
        "offsets": np.allclose(ours.offset(ours.table), theirs.offset(theirs.table)[order]),
    }
    if same["terms"]:
        pairs = zip(ours.training, theirs.training, strict=True)
        same["covariates or bases"] = all(
            np.allclose(a, b[order], atol=1e-6 * np.abs(a).max()) for a, b in pairs
        )
    if differing := [what for what, equal in same.items() if not equal]:
        raise BgamError(
            f"agreement takes two fits of one model, and these have different {differing[0]}. "
            "Fit the same Model both ways; to compare models, use bgam.compare."
        )


def _tau_quantile(term: Term, bayes: Posterior, eb: NormalPosterior) -> float:
    keys = [penalty.key for penalty in term.penalties if penalty.fixed is None]
    shares = [float(np.mean(bayes.hyper[key] < eb.point[key])) for key in keys]
    return max(shares, key=lambda share: abs(share - 0.5), default=np.nan)


def _summary(estimate: Estimate, prob: float, band: str = "pointwise") -> Floats:
    """Return the estimate, its SD and its limits, as four rows."""
    return estimate.to_frame(prob, band).iloc[:, -4:].to_numpy(float).T


def _distance(bayes: Floats, eb: Floats) -> tuple[float, float]:
    """Return the largest shift in posterior SDs, and the ratio of the mean widths."""
    varies = bayes[1] > 1e-9 * np.fmax.reduce(bayes[1])
    if not varies.any():
        return np.nan, np.nan
    bayes, eb = bayes[:, varies], eb[:, varies]
    shift = np.max(np.abs(bayes[0] - eb[0]) / bayes[1])
    return float(shift), float(np.sum(bayes[3] - bayes[2]) / np.sum(eb[3] - eb[2]))


def _smooth(fits: Sequence[FitLike], number: int, prob: float) -> tuple[list[Floats], Panel]:
    """Summarise a smooth along its covariate or, if it has several, at rows of the data."""
    design = fits[0].specification.design
    term, label = design.terms[number], design.terms[number].label
    estimates = [fit.term(label) for fit in fits]
    layout = estimates[0]._layout
    is_curve = layout.is_line and len(layout.curves) == 1
    if not is_curve:
        used = np.flatnonzero(design.training[number].any(axis=1))
        rows = design.data.iloc[np.random.default_rng(0).permutation(used)[:MOST_ROWS]]
        estimates = [fit.term(label, rows) for fit in fits]
    summaries = [_summary(estimate._covered(), prob) for estimate in estimates]
    points: slice | Ints
    if is_curve:
        column, along, _ = layout.lines("agreement")
        points, x, x_label = slice(None), column.on_axis(along), layout.x[0]
    else:
        order = np.argsort(summaries[0][0])
        x = np.linspace(0, 100, RANKED_POINTS)
        points = order[np.rint(x / 100 * (len(order) - 1)).astype(int)]
        x_label = f"Observed ({', '.join(term.columns)}), by percentile of effect"
    bayes, eb = ((s[0, points], s[2, points], s[3, points]) for s in summaries)
    band = f"{100 * prob:g}% pointwise {'bands' if is_curve else 'intervals'}"
    return summaries, Panel(
        x=x, bayes=bayes, empirical=eb, x_label=x_label, y_label=label, band=band, joined=is_curve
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
    contrasts = {
        (term.covariates[0].columns[0], term.by.label): None
        for term in design.terms
        if isinstance(term, SmoothTerm)
        and (term.kind, term.predictor, len(term.columns)) == ("smooth", "mu", 2)
        and isinstance(term.by, Factor)
        and term.by.label in design.columns
        and not isinstance(term.covariates[0], Factor)
        and design.columns[term.covariates[0].columns[0]].levels is None
    }
    scale = "response" if fits[0].specification.family.link.is_identity else "link"
    for x, by in contrasts:
        yield [fit.curve(x, by=by, scale=scale).difference(by) for fit in fits]


def _answers(pair: Sequence[Estimate], threshold: float | None, prob: float) -> Iterator[_Answer]:
    first = pair[0]
    column, x, curves = first._layout.lines("Comparing regions")
    by = list(first._layout.by)
    level = first._meaning.threshold(threshold)
    found = [estimate.regions(level, prob) for estimate in pair]
    covered = [estimate._covered() for estimate in pair]
    pointwise = [_summary(estimate, prob) for estimate in covered]
    bands = [_summary(estimate, prob, "simultaneous") for estimate in covered]
    for rows in curves:
        key = first.grid[by].iloc[rows[0]]
        regions = [
            frame.iloc[(frame.iloc[:, : len(by)].to_numpy() == key.to_numpy()).all(axis=1), -4:-1]
            for frame in found
        ]
        ends = [np.column_stack([column.encode(r[c]) for c in ("start", "end")]) for r in regions]
        same = list(regions[0]["sign"]) == list(regions[1]["sign"]) and bool(
            (np.abs(ends[0] - ends[1]) <= MOVED * np.ptp(x)).all()
        )
        title = ", ".join(f"{name} = {shown(value)}" for name, value in key.items())
        title = title if len(curves) > 1 else ""
        bayes, eb = ((band[0, rows], band[2, rows], band[3, rows]) for band in bands)
        panel = Panel(
            x=column.on_axis(x)[rows],
            bayes=bayes,
            empirical=eb,
            x_label=column.name,
            y_label=first.label,
            band=f"{100 * prob:g}% simultaneous bands",
            title=title,
            threshold=level,
            regions=tuple([tuple(column.on_axis(e)) for e in each] for each in ends),
        )
        name = f"{first._meaning.label} along {column.name}" + (f" ({title})" if title else "")
        distance = _distance(*(summary[:, rows] for summary in pointwise))
        yield _Answer(name, distance, regions, not same, panel)


def _sentence(terms: pd.DataFrame, smooth: Bools, questions: pd.DataFrame, method: str) -> str:
    main, what = (terms[smooth], "curves") if smooth.any() else (terms, "estimates")
    low, high = (f"{ratio:.2f}" for ratio in (main["width_ratio"].min(), main["width_ratio"].max()))
    sizes = (
        f"the {what} move by at most {main['max_shift'].max():.2f} posterior SDs, and their "
        f"intervals are {low if low == high else f'{low} to {high}'} times as wide"
    )
    notable = {
        "the estimate moves for": terms["max_shift"] > NOTABLE_SHIFT,
        "full Bayes is less certain of": terms["width_ratio"] > NOTABLE_RATIO,
        "full Bayes is more certain of": terms["width_ratio"] < 1 / NOTABLE_RATIO,
    }
    changes = [f"{text} {listing(terms.index[at], 4)}" for text, at in notable.items() if at.any()]
    changed = questions.index[questions["regions_changed"].astype(bool)]
    verb = "differs from" if changes or len(changed) else "agrees with"
    text = f"Full Bayes {verb} {method}: {sizes}."
    if changes:
        text += f" Notably, {'; '.join(changes)}."
    if len(changed):
        return f"{text} The regions changed for {listing(changed, 4)}."
    return f"{text} The regions did not change." if len(questions) else text
