"""Compute what `Fit.plot_ppc` shows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bgam.arguments import choice
from bgam.arrays import Floats, Ints
from bgam.design.data.column import read_column
from bgam.diagnostics.censoring import censor
from bgam.diagnostics.columns import groups_of, numbers_of, values_of
from bgam.diagnostics.figures.kaplan_meier import draw_survival
from bgam.diagnostics.replicates import (
    MOST_NUMBERS,
    Replicates,
    predictor_at,
    replicate,
    shown_copies,
)
from bgam.diagnostics.statistics import STATISTICS, evaluate
from bgam.errors import BgamError
from bgam.frequencies import bins_of, quantiles
from bgam.limits import PANELS
from bgam.plots import predictive as drawing
from bgam.plots import scales
from bgam.plots.residuals import MOST_POINTS
from bgam.plots.style import escape, panels
from bgam.posterior import Posterior
from bgam.results.assembly import checked_seed
from bgam.results.estimates.linear_forms import Draws
from bgam.results.estimates.logarithms import log_shift
from bgam.specification import Specification

KINDS = ("distribution", "rootogram", "calibration", "statistic", "intervals", "survival")
CURVES = 50


def predictive_figure(
    spec: Specification,
    posterior: Posterior,
    kind: str | None,
    *,
    by: Any,
    x: Any,
    statistic: Any,
    random: str,
    draws: int | None,
    seed: int | None,
) -> Figure:
    """Draw one kind of predictive check, with a panel for each group."""
    kind = _kind(spec, kind, x, statistic)
    choice("random", random, ("fitted", "new"))
    labels, grouping = groups_of(spec.design, by, "by")
    if len(labels.names) > PANELS:
        raise BgamError(
            f"by={grouping!r} makes {len(labels.names):,} panels, above the limit of "
            f"{PANELS}. Use coarser groups, or pass it as x=."
        )
    covariate = None if x is None else values_of(spec.design, x, "x")
    if kind != "calibration" and spec.response.status is None:
        along = np.empty(0)  # Only bins and limits follow the order of the rows.
    elif covariate is None:
        whose = "typical" if random == "new" else random
        eta = predictor_at(spec, Draws(posterior, None), "mu", whose, seed)[:, 0]
        # Rounding error must not tell equal rows apart.
        along = np.round((eta - eta.min()) / max(np.ptp(eta), 1e-6 * np.abs(eta).max(), 1e-300), 7)
    else:
        along = _positions(spec, covariate)[0]
    draw = _painter(spec, kind, covariate, statistic, along)
    found = replicate(spec, posterior, random, draws, seed)
    codes = labels.codes[found.rows]
    present = np.unique(codes)
    size = (5.0, 3.9) if len(present) == 1 else (3.9, 3.4)
    figure, axes = panels(len(present), size=size, share=kind not in ("statistic", "rootogram"))
    rng = np.random.default_rng([checked_seed(seed), 9])
    for ax, code in zip(axes, present, strict=True):
        own = found.take(codes == code) if len(present) > 1 else found
        seen = censor(own, spec.response, along, rng)
        if kind == "survival":
            draw_survival(ax, spec, own, seen)
        else:
            draw(ax, seen)
    caption = f"{'Prior' if posterior.is_prior else 'Posterior'} predictive check"
    if spec.latent or any(term.grouping for term in spec.design.terms):
        caption += ", new subjects" if random == "new" else ", same subjects"
    if spec.response.status is not None:
        caption += "\nData and replicates are censored alike"
        caption += ", and shown at their limits" * (kind != "survival")
    if found.weights.all() and found.weights.mean() > 1.5:
        caption += f"\nThe replicates vary as {len(found.y):,} rows would, not as all of them"
    titles = [f"{grouping} = {labels.names[code]}" if grouping else "" for code in present]
    drawing.finish(figure, axes, titles, caption)
    return figure


def _kind(spec: Specification, kind: str | None, x: Any, statistic: Any) -> str:
    family = spec.family
    binomial, counts = family.has_trials, family.discrete and not family.scores
    if kind is None:
        usual = "calibration" if binomial else "rootogram" if counts else "distribution"
        usual = "survival" if spec.response.timed else usual
        kind = "intervals" if x is not None else usual if statistic is None else "statistic"
    choice("kind of predictive check", kind, KINDS)
    if (kind == "rootogram" and not counts) or (kind == "calibration" and not binomial):
        needs = "counts" if kind == "rootogram" else "the binomial family"
        raise BgamError(
            f"kind={kind!r} is for {needs}, and this family is {family.name}. Use 'distribution'."
        )
    if spec.response.upper is not None:
        raise BgamError(
            "Replicates cannot be censored in intervals as the data were, since the times of the "
            "other visits are unknown. Use plot_residuals(), which allows for the intervals."
        )
    if kind == "survival" and not spec.response.timed:
        raise BgamError(
            "kind='survival' is for the response Surv(time, event). Use 'distribution'."
        )
    if (kind == "intervals") != (x is not None):
        raise BgamError("kind='intervals' and x=, the covariate to draw along, go together.")
    if statistic is not None and kind != "statistic":
        raise BgamError(f"statistic= is for kind='statistic', not {kind!r}.")
    return kind


def _painter(
    spec: Specification, kind: str, covariate: pd.Series | None, statistic: Any, along: Floats
) -> Callable[[Axes, Replicates], None]:
    """Check a kind's own argument, and return what draws one panel."""
    if kind == "statistic":
        if not callable(statistic):
            choice("statistic", statistic := "sd" if statistic is None else statistic, STATISTICS)
        own = getattr(statistic, "__name__", "")
        own = own.replace("_", " ").strip() if own.isidentifier() else "Statistic"
        name = f"{own} of" if callable(statistic) else STATISTICS[statistic][0]
        label = escape(f"{name} {spec.response.label}")
        return lambda ax, found: _statistic(ax, found, statistic, label)
    if covariate is not None:
        return lambda ax, found: _intervals(ax, spec, found, covariate)
    if kind == "calibration":
        return lambda ax, found: _calibration(ax, spec, found, along)
    if spec.family.discrete:
        return lambda ax, found: _frequencies(ax, spec, found, root=kind == "rootogram")
    return lambda ax, found: _densities(ax, spec, found)


def _limits(values: Floats) -> Floats:
    return np.quantile(values, drawing.LEVELS, axis=1)


def _extent(found: Replicates, tail: float) -> Floats:
    """Return the range of the replicates less their tails, from as many of them as that takes."""
    some = found.columns(max(MOST_NUMBERS // len(found.y), 2))[1:]
    values, counts = map(np.concatenate, zip(*some, strict=True))
    return quantiles(values, counts, [tail, 1 - tail])


def _histograms(columns: list[tuple[Floats, Floats]], edges: Floats) -> Floats:
    """Count the data, in the first column, and the replicates between some even edges."""
    bins, ends = len(edges) - 1, (edges[0], edges[-1])
    return np.column_stack([np.histogram(y, bins, ends, weights=n)[0] for y, n in columns])


def _densities(ax: Axes, spec: Specification, found: Replicates) -> None:
    from scipy.ndimage import gaussian_filter1d

    columns = found.columns(CURVES)
    y, n = found.y, found.weights.sum()
    low, high = _extent(found, 0.002)
    reach = np.ptp(spec.response.y)
    low = np.clip(low, y.min() - 2 * reach, y.min())
    high = np.clip(high, y.max(), y.max() + 2 * reach)
    if low == high:
        low, high = low - reach / 2, high + reach / 2
    spread = np.subtract(*quantiles(y, found.weights, [0.75, 0.25])) / 1.34
    sd = STATISTICS["sd"][1](y, found.weights) if np.ptp(y) else reach / 10
    width = 0.9 * (min(sd, spread) or sd) * np.maximum(found.weights, 1.0).sum() ** -0.2
    # Reflecting at the ends of the range keeps a density inside the response's support.
    edges = np.linspace(low, high, 513)
    step = edges[1] - edges[0]
    counts = _histograms(columns, edges)
    curves = gaussian_filter1d(counts, max(width / step, 1.0), axis=0, mode="reflect") / (n * step)
    drawing.densities(ax, edges[:-1] + step / 2, curves[:, 0], curves[:, 1:])
    ax.set_xlabel(escape(spec.response.label) + _off_axis(counts, n))


def _frequencies(ax: Axes, spec: Specification, found: Replicates, root: bool) -> None:
    family, response, label = spec.family, spec.response, spec.response.label
    if family.scores:
        y, values = (family.ranks(each).astype(float) for each in (found.y, found.values))
    else:
        trials = response.trials[found.rows]
        y, values = np.rint(found.y * trials), np.rint(found.values * trials[:, None])
    found = replace(found, y=y, values=values)
    label = f"Successes in {label}" if response.trials.max() > 1 else label
    if response.levels is not None and not root:
        x: Floats = np.arange(float(len(response.levels)))
        width = 1
    else:
        low, high = _extent(found, 0.001)
        low, high = min(low, y.min()), np.clip(high, y.max(), 1.25 * y.max() + 3)
        width = int((high - low) // 45) + 1
        # Zeros are what count models most often get wrong, so they share no bin.
        x = np.arange(1 - width if low == 0 else low, high + 1, width)
    edges = np.append(x, x[-1] + width) - 0.5
    counts = _histograms(found.columns(), edges)
    zero_apart = x[0] < 0
    x = np.array(family.scores) if family.scores else x + (width - 1) / 2
    if zero_apart:
        x[0] = 0.0
    if root:
        drawing.rootogram(ax, x, counts[:, 0], _limits(counts[:, 1:]))
    else:
        drawing.frequencies(ax, x, counts[:, 0], _limits(counts[:, 1:]), response.levels)
    label += f", in bins of {width:,}{' after zero' * bool(zero_apart)}" if width > 1 else ""
    ax.set_xlabel(escape(label) + _off_axis(counts, found.weights.sum()))


def _off_axis(counts: Floats, total: float) -> str:
    """Say how much of the replicates the `_histograms` leave out, if it is enough to matter."""
    share = 1 - counts[:, 1:].sum(axis=0).mean() / total
    return f"\n({share:.0%} of replicated values are off the axis)" if share > 0.01 else ""


def _shares(spec: Specification, found: Replicates, bins: list[Ints]) -> tuple[Floats, Floats]:
    """Return the share of events in each bin, for the data and for each replicate."""
    trials = spec.response.trials[found.rows]
    totals, events = trials * found.weights, found.values * found.counts
    observed = [np.average(found.y[rows], weights=totals[rows]) for rows in bins]
    replicated = [trials[rows] @ events[rows] / totals[rows].sum() for rows in bins]
    return np.array(observed), np.array(replicated)


def _calibration(ax: Axes, spec: Specification, found: Replicates, along: Floats) -> None:
    totals = spec.response.trials[found.rows] * found.weights
    bins = bins_of(along[found.rows], totals, int(np.clip(totals.sum() // 20, 3, 10)))
    observed, replicated = _shares(spec, found, bins)
    drawing.calibration(ax, replicated.mean(axis=1), observed, _limits(replicated))
    ax.set(xlabel="Predicted probability, in bins", ylabel=_share_label(spec))


def _share_label(spec: Specification) -> str:
    response = spec.response
    if response.trials.max() > 1:
        return "Share of successes"
    return escape(f"Share with {response.label} = {response.levels[1] if response.levels else 1}")


def _statistic(ax: Axes, found: Replicates, statistic: Any, label: str) -> None:
    results = evaluate(found, statistic)
    first = np.asarray(results[0])
    if first.size != 1 or first.dtype.kind not in "biuf" or not np.isfinite(first):
        raise BgamError(
            f"statistic= must give one finite number for a vector of responses; it gave {first!r}."
        )
    values = np.array(results, float).ravel()
    observed, values = values[0], values[1:][np.isfinite(values[1:])]
    drawing.statistic(ax, observed, values, float(np.mean(values >= observed)))
    ax.set_xlabel(label)


def _positions(spec: Specification, covariate: pd.Series) -> tuple[Floats, tuple[str, ...] | None]:
    """Return each row's place along a covariate, and the places' names if they have any."""
    if read_column(str(covariate.name), covariate).kind != "factor":
        return numbers_of(covariate, "x")[0], None
    labels, _ = groups_of(spec.design, covariate, "x")
    return labels.codes.astype(float), labels.names


def _to_the_ends(x: Floats, bins: list[Ints], centres: Floats) -> tuple[list[Ints], Floats]:
    """Add the outermost rows of the first and last bins, so that bands reach every observation."""
    first, last = bins[0], bins[-1]
    if np.ptp(x[first]):
        bins, centres = (
            [first[x[first] <= np.quantile(x[first], 0.25)], *bins],
            np.r_[x.min(), centres],
        )
    if np.ptp(x[last]):
        bins, centres = (
            [*bins, last[x[last] >= np.quantile(x[last], 0.75)]],
            np.r_[centres, x.max()],
        )
    return bins, centres


def _intervals(ax: Axes, spec: Specification, found: Replicates, covariate: pd.Series) -> None:
    column, (x, ticks) = read_column(str(covariate.name), covariate), _positions(spec, covariate)
    x, weights, n = x[found.rows], found.weights, found.weights.sum()
    binary = spec.family.is_binary(spec.response)
    # Where nothing else varies, the rows of a bin need not average over other covariates.
    alone = {c for term in spec.design.terms for c in term.columns} <= {covariate.name}
    count = int(np.clip(n // 30, 3, 12) if binary else np.clip(n // (2 if alone else 15), 8, 50))
    bins = bins_of(x, weights, count if ticks is None else len(ticks))
    centres = np.array([np.average(x[rows], weights=weights[rows]) for rows in bins])
    if binary:
        # Single zeros and ones lie within any interval, so compare their shares.
        x, (y, replicated) = centres, _shares(spec, found, bins)
        limits, status = _limits(replicated), None
    else:
        if ticks is None and len(bins) > 2:
            bins, centres = _to_the_ends(x, bins, centres)
        limits = np.column_stack(
            [quantiles(found.values[rows], found.counts[rows], drawing.LEVELS) for rows in bins]
        )
        own, first = np.unique(found.rows, return_index=True)
        shown = np.repeat(first, shown_copies(spec.copies[own], MOST_POINTS))
        x, y, status = x[shown], found.y[shown], spec.response.take(found.rows[shown]).status
        if ticks is not None:
            x = x + 0.28 - 0.2 * np.random.default_rng(0).random(len(x))
    if ticks is None and (shift := log_shift(spec.design, column.name, x)) is not None:
        scales.logarithmic(ax, "x", shift)
    elif ticks is None:
        scales.round_ticks(ax, "x")
    x, centres = column.on_axis(x), column.on_axis(centres)
    drawing.intervals(ax, x, y, status, centres, limits, ticks)
    ax.set_xlabel(escape(covariate.name) + " (days)" * (column.kind == "duration"))
    ax.set_ylabel(_share_label(spec) if binary else escape(spec.response.label))
