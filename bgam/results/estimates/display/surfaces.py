"""An estimate over two covariates, and its uncertainty."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from bgam.arrays import Bools, Floats
from bgam.bases.product import TensorProduct
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.errors import BgamError, listing
from bgam.plots import scales
from bgam.plots import surface as drawing
from bgam.plots.style import panels
from bgam.results.estimates.display.observations import Observations
from bgam.results.estimates.display.plan import Plan, placer
from bgam.results.estimates.logarithms import log_shift

EAST = re.compile(r"(.*[._ ])?(lon|lng|long|longitude|east|easting)([._ ].*)?", re.IGNORECASE)
NORTH = re.compile(r"(.*[._ ])?(lat|latitude|north|northing)([._ ].*)?", re.IGNORECASE)
# Ranges further apart than this are not in one unit, whatever the smooth assumes.
MOST_ELONGATED = 3.0
# The least distance from the data, with both ranges counted as 1, beyond which a surface is blank.
NEAR = 0.1


def _orientation(plan: Plan) -> tuple[list[str], float | None]:
    """Return the covariates across and up, and for a map its height over its width."""
    a, b = names = plan.x
    if plan.meaning.link == "partial" and NORTH.fullmatch(a) and EAST.fullmatch(b):
        names = [b, a]
    across, up = (np.ptp(plan.layout.numbers(name)) for name in names)
    named = any(EAST.fullmatch(x) and NORTH.fullmatch(y) for x, y in ((a, b), (b, a)))
    isotropic = any(
        isinstance(term, SmoothTerm)
        and {each.label for each in term.covariates} == {a, b}
        and not _is_product(term.basis)
        for term in plan.design.terms
    )
    alike = max(across, up) <= MOST_ELONGATED * min(across, up)
    return names, up / across if across and up and (named or (isotropic and alike)) else None


def _is_product(basis: object) -> bool:
    inner = getattr(basis, "inner", None) or next(iter(getattr(basis, "parts", ())), None)
    return _is_product(inner) if inner else isinstance(basis, TensorProduct)


def new_surface_axes(plan: Plan) -> list[Axes]:
    """Open a figure with a panel for each surface, and then one for the uncertainty of each."""
    count, shape = len(plan.panels), _orientation(plan)[1]
    total = count * (2 if plan.options.band and count <= 4 else 1)
    width, height = 3.6, 3.3
    if shape is not None:
        width = float(np.clip(3.4 / shape, 1.8, 4.4))
        height = max(width * shape, 1.8) if shape < 1 else 3.4
    size = (width + (1.6 if count == 1 else 0.8), height + 0.7)
    columns = max(count, 2) if total > count else 3 if count <= 9 else 6
    return panels(total, columns=columns, size=size, share=True)[1]


def draw_surfaces(plan: Plan, axes: Sequence[Axes]) -> None:
    """Draw the estimate, blank where it is far from the data; on further axes, its SD."""
    options, seen, (names, shape) = plan.options, Observations(plan), _orientation(plan)
    if options.regions or options.samples or options.band not in ("auto", None):
        raise BgamError(
            "A surface has no bands, regions or samples. For those, draw slices "
            f"of it: fit.curve({plan.x[0]!r}, by={plan.x[1]!r})."
        )
    summary = plan.estimate._summary(options.prob, "pointwise")
    both = np.column_stack([plan.layout.numbers(name) for name in names])
    every = np.arange(len(plan.design.data))
    data = np.column_stack([seen.along(name, every) for name in names])
    spanned = np.vstack([both, data]).T
    shifts = [log_shift(plan.design, *pair) for pair in zip(names, spanned, strict=True)]
    placers = [placer(plan.layout.columns[name]) for name in names]

    def drawn(points: Floats) -> Floats:
        pairs = zip(points.T, shifts, strict=True)
        return np.column_stack([x if c is None else np.log(x + c) for x, c in pairs])

    logged = plan.meaning.is_ratio and not (summary[2] <= 0).any()
    # The uncertainty of a ratio is that of its logarithm, or else it would only echo the ratio.
    sd = (
        np.log(summary[3] / summary[2]) / 2 / ndtri((1 + options.prob) / 2)
        if logged
        else summary[1]
    )
    layers: list[list[drawing.Surface]] = [[], []]
    for rows in plan.panels:
        rows = rows[np.lexsort(both[rows].T)]
        across, up = np.unique(both[rows, 0]), np.unique(both[rows, 1])
        if min(len(across), len(up)) < 2:
            raise BgamError(f"A surface needs two values or more of {listing(names)} each.")
        own = data[seen.of(rows[0], plan.facets)]
        span = np.ptp(drawn(both), axis=0)
        blank = ~np.isfinite(summary[0, rows])
        blank |= _too_far(drawn(both[rows]) / span, drawn(own) / span, options.too_far)
        marks = (
            (placers[0](own[:, 0]), placers[1](own[:, 1])) if options.data or options.rug else None
        )
        for layer, values in zip(layers, (summary[0], sd), strict=True):
            z = np.ma.masked_array(values[rows], blank).reshape(len(up), len(across))
            layer.append(drawing.Surface(placers[0](across), placers[1](up), z, marks))
    for ax in axes:
        ax.set(xlabel=plan.axis_label(names[0]), ylabel=plan.axis_label(names[1]))
        for which, shift in zip("xy", shifts, strict=True):
            if shift is None:
                scales.round_ticks(ax, which, 5)
            else:
                scales.logarithmic(ax, which, shift)
        if shape is not None and shifts == [None, None]:
            ax.set_aspect("equal")
    count = len(plan.panels)
    drawing.draw_estimates(axes[:count], layers[0], plan.value_label, plan.meaning.neutral, logged)
    if len(axes) > count:
        what = "posterior SD" if plan.estimate._is_sampled else "standard error"
        drawing.draw_uncertainty(axes[count:], layers[1], what + " of the logarithm" * logged)


def _too_far(grid: Floats, seen: Floats, distance: float | str | None) -> Bools:
    """Mark the points far from the data; by default, beyond the data's own usual gaps."""
    from scipy.spatial import KDTree

    if distance is None or not len(seen):
        return np.zeros(len(grid), bool)
    tree = KDTree(seen := np.unique(seen, axis=0))
    if isinstance(distance, str):
        gaps = tree.query(seen, [2])[0]
        distance = max(NEAR, min(1.25 * float(np.quantile(np.minimum(gaps, 1), 0.9)), 2.5 * NEAR))
    return tree.query(grid)[0] > distance
