"""Add nodes to a hazard's integral until more of them would not move the fit.

A finer rule changes the score at the pilot's estimates. One Newton step turns that into a change
of the coefficients, whose length in their standard errors bounds that of every estimate.
"""

from dataclasses import replace

import numpy as np

from bgam.arrays import Floats
from bgam.design.clock import Clock, Nodes
from bgam.design.data.table import Table
from bgam.design.terms.grouping import by_level
from bgam.errors import warn
from bgam.latent.model import Conditional, LatentModel
from bgam.specification import Specification
from bgam.survival.courses import Courses, are_shared, as_factors, moving_offsets

# In standard errors.
TOLERANCE = 0.015
STEP, FINER, DENSEST = 1.3, 2.7, 150.0
# A curve that the pilot finds straight may have this tau, times the root of the number of events.
PLAUSIBLE = 3.0
# Rows are taken this many at a time.
CHUNK = 4000


def refined(spec: Specification, model: LatentModel, at: Conditional) -> Clock | None:
    """Return a finer rule, or None if the model's own is fine enough for a pilot fit."""
    clock = spec.design.clock
    assert clock is not None
    beta, root = model.to_beta(at.mode.delta), _root(spec, model, at)
    changes = model.coordinates.change(root[model.layout.place].T).T

    def pulls(density: float) -> Floats:
        return _by_nodes(spec, replace(clock, density=density), beta) @ changes

    # Cells are far finer than any nodes, and cheaper where the rows share them.
    exact = _by_cells(spec, beta) @ changes if are_shared(spec) else None

    def better(density: float) -> Floats:
        return pulls(FINER * density) if exact is None else exact

    density, own = clock.density, pulls(clock.density)
    while not (error := np.linalg.norm(better(density) - own)) < TOLERANCE:
        if density > DENSEST or not np.isfinite(error):
            if density == clock.density:
                warn(
                    f"The hazard changes too sharply with {clock.column} to be integrated well, "
                    f"so estimates may be off by {error:.2g} standard errors. Simplify the terms "
                    "that read it."
                )
            break
        # The error falls about as the fourth power of the nodes' spacing.
        density *= float(np.clip((error / TOLERANCE) ** 0.25, STEP, FINER))
        own = pulls(density)
    return None if density == clock.density else replace(clock, density=density)


def _root(spec: Specification, model: LatentModel, at: Conditional) -> Floats:
    """Return a root of the coordinates' covariance, if no curve were held quite straight."""
    least = PLAUSIBLE / float(spec.response.weights @ spec.response.events) ** 0.5
    curves = {p.key for term in spec.design.terms if term.kind == "smooth" for p in term.penalties}
    hyper = {key: max(v, least) if key in curves else v for key, v in at.hyper.items()}
    weights = model.constrain(model.unconstrain(hyper))[1]
    return model.algebra.factorise(at.mode.system, weights).root


def _by_cells(spec: Specification, beta: Floats) -> Floats:
    courses = Courses.of(spec)
    return _expected(spec, slice(None), courses, courses.table, beta)


def _by_nodes(spec: Specification, clock: Clock, beta: Floats) -> Floats:
    design, response, total = spec.design, spec.response, np.zeros(spec.design.size)
    for start in range(0, len(response.y), CHUNK):
        rows = slice(start, start + CHUNK)
        nodes = clock.nodes(response.starts[rows], response.y[rows])
        running = clock.table(design.table.take(rows), nodes, design.moving_columns)
        total += _expected(spec, rows, nodes, running, beta)
    return total


def _expected(
    spec: Specification, rows: slice, rule: Nodes | Courses, running: Table, beta: Floats
) -> Floats:
    """Return the gradient of some rows' expected events, by a rule with the points `running`."""
    design, table = spec.design, spec.design.table.take(rows)
    # What stands still is evaluated for the rows, and the rest for the points.
    matrices, etas = [], [design.offset(table), np.zeros(len(running))]
    for offset in moving_offsets(design):
        etas = [etas[0] - offset.values(table), etas[1] + offset.values(running)]
    for number, term in enumerate(design.terms):
        moves = number in design.moving
        values = term.values(running) if moves else design.training[number][rows]
        if term.grouping is not None:
            codes = term.grouping.codes(running if moves else table)
            values = by_level(values, codes, len(term.grouping.levels))
        matrices.append(values)
        etas[moves] = etas[moves] + values @ beta[design.slices[number]]
    risks, course = as_factors(*etas)
    risks *= spec.response.weights[rows]
    expected = risks * rule.integrals(course), course * rule.at_risk(risks)
    return np.concatenate([expected[j in design.moving] @ own for j, own in enumerate(matrices)])
