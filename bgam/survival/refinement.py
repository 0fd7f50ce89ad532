"""Add nodes to a hazard's integral until more of them would not move the fit.

A finer rule changes the score at the pilot's estimates. One Newton step turns that into a change
of the coefficients, whose length in their standard errors bounds that of every estimate.
"""

from dataclasses import replace

import numpy as np

from bgam.arrays import Floats
from bgam.design.clock import Clock
from bgam.design.terms.grouping import by_level
from bgam.errors import warn
from bgam.latent.model import Conditional, LatentModel
from bgam.specification import Specification
from bgam.survival.likelihood import SummedLikelihood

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
        return _expected(spec, replace(clock, density=density), beta) @ changes

    def better(density: float) -> Floats:
        if isinstance(model.likelihood, SummedLikelihood):
            return model.likelihood.expected_score(at.mode.delta) @ root
        return pulls(FINER * density)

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


def _expected(spec: Specification, clock: Clock, beta: Floats) -> Floats:
    """Return the gradient of the expected number of events, under some rule."""
    design, response, total = spec.design, spec.response, np.zeros(spec.design.size)
    for start in range(0, len(response.y), CHUNK):
        rows = slice(start, start + CHUNK)
        table, nodes = design.table.take(rows), clock.nodes(response.starts[rows], response.y[rows])
        running = clock.table(table, nodes, design.moving_columns)
        # Terms that stand still are evaluated for the rows, and the others for the nodes.
        matrices, etas = [], [np.zeros(len(table)), design.offset(running)]
        for number, term in enumerate(design.terms):
            moves = number in design.moving
            values = term.values(running) if moves else design.training[number][rows]
            if term.grouping is not None:
                codes = term.grouping.codes(running if moves else table)
                values = by_level(values, codes, len(term.grouping.levels))
            matrices.append(values)
            etas[moves] += values @ beta[design.slices[number]]
        at_nodes = nodes.weights * np.exp(etas[0][nodes.rows] + etas[1])
        at_nodes *= response.weights[rows][nodes.rows]
        expected = np.add.reduceat(at_nodes, nodes.firsts), at_nodes
        for number, values in enumerate(matrices):
            total[design.slices[number]] += expected[number in design.moving] @ values
    return total
