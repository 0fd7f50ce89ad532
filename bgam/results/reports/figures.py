"""Compute what a fit's own figures show, and hand it to `bgam.plots`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bgam.arguments import names_in
from bgam.arrays import Floats
from bgam.design.data.covariate import Factor, Numeric
from bgam.design.design import Design
from bgam.design.readings import variables_of
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.design.terms.linear import LinearTerm, Part
from bgam.design.terms.term import Term
from bgam.engines.empirical.profile import profile
from bgam.errors import BgamError, listing
from bgam.formula.nodes import call
from bgam.plots import smoothing
from bgam.plots import terms as drawing
from bgam.plots.style import escape, panels
from bgam.posterior import NormalPosterior, Posterior
from bgam.results.estimates.display import panel_count
from bgam.results.estimates.estimate import Estimate
from bgam.results.estimates.linear_forms import Draws, point_predictors
from bgam.results.questions import Questions
from bgam.results.reports import tables
from bgam.results.reports.summary import criterion_name
from bgam.specification import Specification
from bgam.survival.nodes import for_empirical_bayes
from bgam.threads import quietly

MOST_PANELS = 64
# The grid of a surface is this many points square.
SURFACE_POINTS = 60
# More marks than this would hide a surface.
MOST_MARKED = 1500

type Painter = tuple[int, Callable[[Sequence[Axes]], None]]
"""A number of panels, and what draws on them."""


def term_figure(
    spec: Specification,
    posterior: Posterior,
    labels: str | Sequence[str] | None,
    residuals: bool,
    rug: bool,
) -> Figure:
    """Draw the chosen terms, or all of them but the intercepts."""
    design = spec.design
    chosen = [number for number, term in enumerate(design.terms) if term.kind != "intercept"]
    # A shared smooth is drawn as part of each category's.
    shared = design.with_partners(chosen)[len(chosen) :]
    chosen = [number for number in chosen if number not in shared]
    if labels is not None:
        chosen = [number for label in names_in(labels, "terms") for number in design.select(label)]
    if not chosen:
        raise BgamError("There is no term to plot but the intercept. See fit.coefficients.")
    _check_room(len(chosen))
    if residuals and posterior.is_pooled:
        raise BgamError("Residuals belong to one data set. Plot one of the fits that were pooled.")
    if residuals and spec.family.running:
        raise BgamError("A hazard has no partial residuals. Use check(), or plot_residuals().")
    working = _working_residuals(spec, posterior) if residuals else None
    parts: list[Painter] = []
    for number in chosen:
        term = design.terms[number]
        if term.kind == "random" and not isinstance(term, SmoothTerm):
            parts.append((term.width, partial(_draw_effects, spec, posterior, number)))
        else:
            parts.append(_effect(spec, posterior, number, working, rug))
    total = sum(count for count, _ in parts)
    _check_room(total)
    figure, axes = panels(total, columns=3 if total <= 12 else 4, size=(4.4, 3.4))
    unused = iter(axes)
    for count, draw in parts:
        draw(list(islice(unused, count)))
    drawing.gather_legends(figure, axes)
    return figure


def _check_room(count: int) -> None:
    if count > MOST_PANELS:
        raise BgamError(
            f"This figure would have {count} panels, above the limit of {MOST_PANELS}. Name "
            "fewer terms, by their labels in fit.edf."
        )


def _effect(
    spec: Specification, posterior: Posterior, number: int, working: Floats | None, rug: bool
) -> Painter:
    design = spec.design
    term = design.terms[number]
    centred = _centred(spec, number)
    # The figure leaves out what lies beyond a level's data, so that needs no warning.
    with quietly():
        estimate = Questions(centred, posterior).term(term.label)
        along = [name for name in estimate._layout.x if name in estimate._layout.numeric]
        if len(along) == 2:
            estimate = Questions(centred, posterior).term(term.label, n=SURFACE_POINTS)

    def draw(axes: Sequence[Axes]) -> None:
        subjects, seen = term.grouping is not None, estimate._spec.design
        marked = len(along) == 1 or (len(along) == 2 and len(seen.data) <= MOST_MARKED)
        estimate.plot(axes, band=None if subjects else "auto", rug=rug and marked and not subjects)
        for ax in axes:
            if subjects and (legend := ax.get_legend()) is not None:
                legend.remove()
            if term.kind == "parametric" and len(along) < 2:
                ax.set_ylabel(escape(f"Effect of {term.label}"))
        if working is not None and len(along) == 1 and _is_one_curve(term, estimate):
            rows = term.covers(design.table) if isinstance(term, SmoothTerm) else slice(None)
            column = estimate._layout.columns[along[0]]
            x = seen.table.numbers[column.name][rows]
            effect = centred.design.terms[number].values(design.table)[rows] @ _weights(
                design, posterior, number
            )
            drawing.partial_residuals(axes[0], column.on_axis(x), effect + working[rows])

    return panel_count(estimate), draw


def _centred(spec: Specification, number: int) -> Specification:
    """Give a parametric term of covariates a mean of zero over the data, as a smooth has.

    The lines for the levels of a factor meet at zero, at the covariate's mean.
    """
    design, term = spec.design, spec.design.terms[number]
    if not (isinstance(term, LinearTerm) and term.kind == "parametric"):
        return spec

    def centred(part: Part) -> Part:
        if not isinstance(part, Numeric):
            return part
        mean = float(np.average(part.values(design.table), weights=spec.counts))
        return replace(part, expression=call("+", part.expression, -mean))

    if any(isinstance(each, Factor) for each in variables_of(term)):
        products = (replace(each, parts=tuple(map(centred, each.parts))) for each in term.products)
        term = replace(term, products=tuple(products))
    else:
        means = np.average(design.training[number], axis=0, weights=spec.counts)
        term = replace(term, origins=tuple(means))
    moved = replace(design, terms=(*design.terms[:number], term, *design.terms[number + 1 :]))
    vars(moved)["table"] = design.table
    return replace(spec, design=moved)


def _is_one_curve(term: Term, estimate: Estimate) -> bool:
    """Say whether a term of the mean is a function of one column, in one group at most."""
    if isinstance(term, SmoothTerm) and term.entries:
        return False
    by = term.by.columns if isinstance(term, SmoothTerm) and isinstance(term.by, Factor) else ()
    alone = len(list(variables_of(term))) == 1 + bool(by)
    whole = alone and estimate._layout.x[0] not in term.columns
    return term.predictor == "mu" and (whole or len(set(term.columns) - set(by)) == 1)


def _weights(design: Design, posterior: Posterior, number: int) -> Floats:
    return Draws(posterior, None).coefficients(np.arange(design.size)[design.slices[number]])[:, 0]


def _working_residuals(spec: Specification, posterior: Posterior) -> Floats:
    """Return the response residuals, carried to the link scale by the slope of the mean."""
    etas = point_predictors(spec, posterior)
    eta = etas["mu"]
    if (normal := spec.family.normal_response(spec.response)) is not None:
        return normal - eta
    mean = partial(
        spec.family.expected,
        spec.response.rows,
        p=spec.family_values(Draws(posterior, None).hyper, etas),
    )
    step = 1e-5 * spec.prior_scale
    with np.errstate(all="ignore"):
        return (spec.response.y - mean(eta)) * (2 * step) / (mean(eta + step) - mean(eta - step))


def _draw_effects(
    spec: Specification, posterior: Posterior, number: int, axes: Sequence[Axes]
) -> None:
    term = spec.design.terms[number]
    assert term.grouping is not None
    table = tables.coefficients(spec, posterior, spec.design.slices[number])
    for j, (ax, name) in enumerate(zip(axes, term.names, strict=True)):
        levels = table.iloc[j :: term.width].set_axis(list(term.grouping.levels))
        label = term.label if term.width == 1 else f"{term.label}[{name}]"
        drawing.caterpillar(ax, levels, term.grouping.label, label)


def basis_figure(spec: Specification, posterior: Posterior, label: str) -> Figure:
    """Draw the basis of a smooth of one covariate; each ``by`` level gets a row of panels."""
    design = spec.design
    chosen = design.select(label)
    curves = {
        number: (term, term.covariates[0])
        for number, term in enumerate(design.terms)
        if isinstance(term, SmoothTerm)
        and term.grouping is None
        and len(term.covariates) == 1
        and term.measured
    }
    if not curves.keys() >= set(chosen):
        others = listing(term.label for term, _ in curves.values())
        raise BgamError(
            f"plot_basis draws a smooth of one numeric covariate, which {label!r} is not. "
            + (f"Choose from {others}." if curves else "This model has none; use fit.plot().")
        )
    _check_room(4 * len(chosen))
    figure, axes = panels(4 * len(chosen), columns=2 if len(chosen) == 1 else 4, size=(3.8, 3.0))
    for row, number in enumerate(chosen):
        term, covariate = curves[number]
        assert not isinstance(covariate, Factor)
        seen = covariate.values(design.table)
        x = np.linspace(seen.min(), seen.max(), 300)
        functions = term.basis.evaluate(x[:, None], (0,))
        weights = term.transform @ _weights(design, posterior, number)
        column = design.columns.get(covariate.label)
        x = x if column is None else column.on_axis(x)
        own = axes[4 * row : 4 * row + 4]
        smoothing.basis(own, x, functions, weights, covariate.label, term.label)
    return figure


def profile_figure(spec: Specification, posterior: NormalPosterior, label: str) -> Figure:
    """Draw the criterion along each estimated ``tau`` of a term, or along one named ``tau``."""
    free = [parameter.label for parameter in spec.parameters if parameter.name == "tau"]
    names = [label]
    if label not in free:
        terms = [spec.design.terms[number] for number in spec.design.select(label)]
        penalties = [p.label for term in terms for p in term.penalties if p.label in free]
        names = list(dict.fromkeys(penalties))
    if not names:
        raise BgamError(
            f"{label!r} has no estimated smoothing parameter to profile. "
            + (f"Choose from {listing(free)}." if free else "Nor has any term of this fit.")
        )
    _check_room(len(names))
    profiles = [profile(for_empirical_bayes(spec), posterior, name) for name in names]
    figure, axes = panels(len(names), size=(4.6, 3.4))
    for ax, name, (tau, score) in zip(axes, names, profiles, strict=True):
        chosen = posterior.point[f"tau[{name}]"]
        smoothing.profile(ax, tau, score, chosen, criterion_name(spec, posterior), name)
    return figure
