"""Compute what `Fit.plot_ppc` shows."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bgam.arguments import choice
from bgam.arrays import Floats, Ints
from bgam.checks.columns import groups_of, numbers_of, values_of
from bgam.checks.replicates import Replicates, replicate
from bgam.design.column import read_column
from bgam.errors import BgamError
from bgam.inference.posterior import Posterior
from bgam.limits import PANELS
from bgam.plots import predictive as drawing
from bgam.plots.style import escape, panels
from bgam.specification import Specification

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

KINDS = ("distribution", "rootogram", "calibration", "statistic", "intervals")
STATISTICS: dict[str, tuple[str, Callable[[Floats], Any]]] = {
    "mean": ("Mean of", np.mean),
    "median": ("Median of", np.median),
    "sd": ("SD of", np.std),
    "min": ("Minimum of", np.min),
    "max": ("Maximum of", np.max),
    "zeros": ("Share of zeros in", lambda y: np.mean(y == 0)),
}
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
    if draws is not None and not isinstance(draws, Integral):
        raise BgamError(f"draws must be a whole number; got {draws!r}.")
    labels, grouping = groups_of(spec.design, by, "by")
    if len(labels.names) > PANELS:
        raise BgamError(
            f"by={grouping!r} makes {len(labels.names):,} panels, above the limit of "
            f"{PANELS}. Use coarser groups, or pass it as x=."
        )
    draw = _painter(spec, kind, x, statistic)
    found = replicate(spec, posterior, random, draws, seed)
    codes = labels.codes[found.rows]
    present = np.unique(codes)
    size = (5.0, 3.9) if len(present) == 1 else (3.9, 3.4)
    figure, axes = panels(len(present), size=size, share=kind not in ("statistic", "rootogram"))
    for ax, code in zip(axes, present, strict=True):
        draw(ax, found.take(codes == code))
    caption = "Prior" if posterior.method == "prior" else "Posterior"
    caption += " predictive check"
    if spec.latent or any(term.grouping for term in spec.design.terms):
        caption += ", new subjects" if random == "new" else ", same subjects"
    titles = [f"{grouping} = {labels.names[code]}" if grouping else "" for code in present]
    drawing.finish(figure, axes, titles, caption)
    return figure


def _kind(spec: Specification, kind: str | None, x: Any, statistic: Any) -> str:
    family = spec.family
    binomial = family.name == "binomial"
    counts = family.discrete and family.name != "ordinal"
    if kind is None:
        usual = "calibration" if binomial else "rootogram" if counts else "distribution"
        kind = "intervals" if x is not None else usual if statistic is None else "statistic"
    choice("kind of predictive check", kind, KINDS)
    if (kind == "rootogram" and not counts) or (kind == "calibration" and not binomial):
        needs = "counts" if kind == "rootogram" else "the binomial family"
        raise BgamError(
            f"kind={kind!r} is for {needs}, and this family is {family.name}. Use 'distribution'."
        )
    if (kind == "intervals") != (x is not None):
        raise BgamError("kind='intervals' and x=, the covariate to draw along, go together.")
    if statistic is not None and kind != "statistic":
        raise BgamError(f"statistic= is for kind='statistic', not {kind!r}.")
    return kind


def _painter(
    spec: Specification, kind: str, x: Any, statistic: Any
) -> Callable[[Axes, Replicates], None]:
    """Check a kind's own argument, and return what draws one panel."""
    if kind == "statistic":
        if not callable(statistic):
            choice("statistic", statistic := "sd" if statistic is None else statistic, STATISTICS)
        own = getattr(statistic, "__name__", "<").replace("_", " ").strip()
        own = "Statistic" if own.startswith("<") else own
        name, function = (f"{own} of", statistic) if callable(statistic) else STATISTICS[statistic]
        label = escape(f"{name} {spec.response.label}")
        return lambda ax, found: _statistic(ax, found, function, label)
    if kind == "intervals":
        covariate = values_of(spec.design, x, "x")
        return lambda ax, found: _intervals(ax, spec, found, covariate)
    if kind == "calibration":
        return lambda ax, found: _calibration(ax, spec, found)
    if spec.family.discrete:
        return lambda ax, found: _frequencies(ax, spec, found, root=kind == "rootogram")
    return lambda ax, found: _densities(ax, spec, found)


def _limits(values: Floats, axis: int | None = 1) -> Floats:
    return np.quantile(values, drawing.LEVELS, axis=axis)


def _histograms(found: Replicates, edges: Floats) -> Floats:
    """Count the data, in the first column, and the replicates between some edges."""
    columns = [found.y, *found.values.T]
    return np.column_stack([np.histogram(column, edges)[0] for column in columns]).astype(float)


def _densities(ax: Axes, spec: Specification, found: Replicates) -> None:
    from scipy.ndimage import gaussian_filter1d

    y, n = found.y, len(found.y)
    some = found.values[:, np.unique(np.linspace(0, found.values.shape[1] - 1, CURVES).astype(int))]
    low, high = np.quantile(some, [0.002, 0.998], method="nearest")
    reach = np.ptp(spec.response.y)
    low, high = (
        np.clip(low, y.min() - 2 * reach, y.min()),
        np.clip(high, y.max(), y.max() + 2 * reach),
    )
    spread = np.subtract(*np.quantile(y, [0.75, 0.25])) / 1.34
    width = 0.9 * (min(y.std(), spread) or y.std() or reach / 10) * n**-0.2
    # Reflecting at the ends of the range keeps a density inside the response's support.
    edges = np.linspace(low, high, 513)
    step = edges[1] - edges[0]
    counts = _histograms(Replicates(found.rows, y, some), edges)
    curves = gaussian_filter1d(counts, max(width / step, 1.0), axis=0, mode="reflect") / (n * step)
    drawing.densities(ax, edges[:-1] + step / 2, curves[:, 0], curves[:, 1:])
    ax.set_xlabel(escape(spec.response.label) + _off_axis(counts, n))


def _frequencies(ax: Axes, spec: Specification, found: Replicates, root: bool) -> None:
    response, label = spec.response, spec.response.label
    trials = response.trials[found.rows]
    found = Replicates(
        found.rows, np.rint(found.y * trials), np.rint(found.values * trials[:, None])
    )
    label = f"Successes in {label}" if response.trials.max() > 1 else label
    if response.levels is not None and not root:
        first = int(spec.family.name == "ordinal")
        x: Floats = first + np.arange(float(len(response.levels)))
        width = 1
    else:
        low, high = np.quantile(found.values, [0.001, 0.999], method="nearest")
        low, high = min(low, found.y.min()), np.clip(high, found.y.max(), 2 * found.y.max() + 5)
        width = int((high - low) // 45) + 1
        x = np.arange(low, high + 1, width)
    counts = _histograms(found, np.append(x, x[-1] + width) - 0.5)
    x = x + (width - 1) / 2
    if root:
        drawing.rootogram(ax, x, counts[:, 0], _limits(counts[:, 1:]))
    else:
        drawing.frequencies(ax, x, counts[:, 0], _limits(counts[:, 1:]), response.levels)
    ax.set_xlabel(
        escape(label + (f", in bins of {width:,}" if width > 1 else ""))
        + _off_axis(counts, len(found.y))
    )


def _off_axis(counts: Floats, rows: int) -> str:
    """Say how much of the replicates the `_histograms` leave out, if it is enough to matter."""
    share = 1 - counts[:, 1:].sum(axis=0).mean() / rows
    return f"\n({share:.0%} of replicated values are off the axis)" if share > 0.01 else ""


def _bins(x: Floats, count: int) -> list[Ints]:
    """Split rows by `x` into about `count` bins of equal size, keeping tied values together."""
    distinct, codes = np.unique(x, return_inverse=True)
    if len(distinct) > 2 * count:
        edges = np.quantile(x, np.linspace(0, 1, count + 1)[1:-1])
        codes = np.searchsorted(edges, x)
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]


def _shares(spec: Specification, found: Replicates, bins: list[Ints]) -> tuple[Floats, Floats]:
    """Return the share of events in each bin, for the data and for each replicate."""
    trials = spec.response.trials[found.rows]
    observed = [np.average(found.y[rows], weights=trials[rows]) for rows in bins]
    replicated = [trials[rows] @ found.values[rows] / trials[rows].sum() for rows in bins]
    return np.array(observed), np.array(replicated)


def _calibration(ax: Axes, spec: Specification, found: Replicates) -> None:
    # Binning by the mean of the very replicates that are then counted would tilt their shares.
    half = found.values.shape[1] // 2
    bins = _bins(found.values[:, :half].mean(axis=1), int(np.clip(len(found.y) // 20, 3, 10)))
    observed, replicated = _shares(spec, found, bins)
    replicated = replicated[:, half:]
    drawing.calibration(ax, replicated.mean(axis=1), observed, _limits(replicated))
    ax.set(xlabel="Predicted probability, in bins", ylabel=_share_label(spec))


def _share_label(spec: Specification) -> str:
    response = spec.response
    if response.trials.max() > 1:
        return "Share of successes"
    return escape(f"Share with {response.label} = {response.levels[1] if response.levels else 1}")


def _statistic(ax: Axes, found: Replicates, function: Callable[[Floats], Any], label: str) -> None:
    results = [function(column.copy()) for column in (found.y, *found.values.T)]
    first = np.asarray(results[0])
    if first.size != 1 or first.dtype.kind not in "biuf" or not np.isfinite(first):
        raise BgamError(
            f"statistic= must give one finite number for a vector of responses; it gave {first!r}."
        )
    values = np.array(results, float).ravel()
    observed, values = values[0], values[1:][np.isfinite(values[1:])]
    drawing.statistic(ax, observed, values, float(np.mean(values >= observed)))
    ax.set_xlabel(label)


def _intervals(ax: Axes, spec: Specification, found: Replicates, covariate: pd.Series) -> None:
    ticks, column = None, read_column(str(covariate.name), covariate)
    if column.kind == "factor":
        labels, _ = groups_of(spec.design, covariate, "x")
        x, ticks = labels.codes[found.rows].astype(float), labels.names
    else:
        x = numbers_of(covariate, "x")[0][found.rows]
    binary = spec.family.name == "binomial" and spec.response.trials.max() == 1
    count = int(np.clip(len(x) // 20, 3, 15) if binary else np.clip(len(x) // 12, 8, 50))
    bins = _bins(x, count if ticks is None else len(ticks))
    centres = np.array([x[rows].mean() for rows in bins])
    if binary:
        # Single zeros and ones lie within any interval, so compare their shares.
        x, (y, replicated) = centres, _shares(spec, found, bins)
        limits = _limits(replicated)
    else:
        y, limits = found.y, np.column_stack([_limits(found.values[rows], None) for rows in bins])
        if ticks is not None:
            x = x + 0.28 - 0.2 * np.random.default_rng(0).random(len(x))
    x, centres = column.on_axis(x), column.on_axis(centres)
    drawing.intervals(ax, x, y, centres, limits, ticks)
    ax.set_xlabel(escape(covariate.name) + " (days)" * (column.kind == "duration"))
    ax.set_ylabel(_share_label(spec) if binary else escape(spec.response.label))
