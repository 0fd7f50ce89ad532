"""Work out the panels, curves and observations that the plot of an estimate shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bgam.errors import BgamError
from bgam.plots.style import escape, panels
from bgam.results.estimates.display.plan import Options, Plan
from bgam.results.estimates.display.surfaces import draw_surfaces, new_surface_axes
from bgam.results.estimates.display.traces import Traces
from bgam.results.estimates.recipe import Recipe


def show(estimate: Recipe, ax: Axes | Sequence[Axes] | None, options: Options) -> Any:
    """Draw an estimate, and return its axes."""
    if not len(estimate):
        raise BgamError("This estimate has no rows, so there is nothing to plot.")
    plan = Plan(estimate, options, free=ax is None)
    count = len(plan.panels)
    if ax is None:
        axes = new_surface_axes(plan) if plan.is_surface else _new_axes(plan)
    else:
        axes = list(np.ravel(np.asarray(ax, dtype=object)))
        allowed = (count, count * (1 + plan.is_surface))
        if len(axes) not in allowed or not all(isinstance(each, Axes) for each in axes):
            raise BgamError(
                f"This plot has {count} panel{'s' * (count > 1)}, so ax must be that many "
                "Matplotlib Axes. Leave it out for a new figure."
            )
    if plan.is_surface:
        draw_surfaces(plan, axes)
    else:
        Traces(plan).draw(
            axes, ax is None if options.legend is True else options.legend == "beside"
        )
    for number, each in enumerate(axes):
        if plan.facets:
            name = plan.name(plan.panels[number % count][0], plan.facets, True)
            each.set_title(escape(name), fontsize="medium")
        place = each.get_subplotspec()
        if count > 1 and place is not None and not place.is_first_col():
            each.set_ylabel("")
        # On a grid of shared axes only the outer panels show numbers, so only they need names.
        for axis in (each.xaxis, each.yaxis):
            if axis.get_major_ticks() and not axis.get_ticklabels():
                axis.set_label_text("")
    return axes[0] if count == 1 else np.array(axes[:count], dtype=object)


def _new_axes(plan: Plan) -> list[Axes]:
    count = len(plan.panels)
    if count > 1:
        return panels(count, columns=3 if count <= 9 else 6, size=(4.0, 3.4), share=True)[1]
    # A few point-ranges would be lost in a wide figure.
    width = 7.0 if plan.is_line else min(3.4 + 0.6 * len(plan.complete), 7.0)
    return panels(1, size=(width, 4.2))[1]


def panel_count(estimate: Recipe) -> int:
    """Return how many axes an estimate takes by default, a surface's uncertainty included."""
    plan = Plan(estimate, Options(0.95, "auto", None, None, False, False, False, None, 0, None))
    return len(plan.panels) * (1 + plan.is_surface)
