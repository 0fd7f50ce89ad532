"""Test whether each covariate's effect on the hazard stays as it is over time.

Each effect is offered a line and a bend in the rank of time, and a score test asks whether the
events want them, given all that the model has. Without penalties the line's is Grambsch and
Therneau's test.

References
----------
Grambsch and Therneau (1994), "Proportional hazards tests and diagnostics based on weighted
residuals", Biometrika 81, 515-526.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from bgam.arrays import Floats
from bgam.design.data.covariate import Factor
from bgam.design.readings import Variable, variables_of
from bgam.design.terms.term import Term
from bgam.diagnostics.finding import Finding
from bgam.diagnostics.linearised import Linearised
from bgam.diagnostics.residuals import Fitted
from bgam.latent.factorisation import whitening
from bgam.specification import Specification
from bgam.survival.nodes import at_nodes, nodes_of

# The chance of a false alarm over all terms, and the share of it that the line alone gets.
LEVEL, LINE = 0.02, 0.7
# Any effect changes a little, as enough rows would show. Only so many are used.
MOST_ROWS = 20_000
FEWEST_EVENTS = 10


def proportionality_findings(fitted: Fitted) -> list[Finding]:
    """Name the effects that change with time, strongest first, each given those before it."""
    spec = fitted.spec
    candidates = dict(_constant_effects(spec))
    if not candidates or spec.copies @ spec.response.events < FEWEST_EVENTS:
        return []
    if len(spec.copies) > MOST_ROWS:
        spec = spec.subset(np.sort(fitted.rng(5).permutation(len(spec.copies))[:MOST_ROWS]))
    model, nodes = Linearised(Fitted(at_nodes(spec), fitted.posterior)), nodes_of(spec)
    times, codes = np.unique(spec.response.y, return_inverse=True)
    passed = np.bincount(codes, spec.copies * spec.response.events).cumsum()
    rank = 2 * np.interp(nodes.times, times, passed / max(passed[-1], 1e-300)) - 1
    shapes = np.column_stack([rank, rank**2])
    # The baseline may take these shapes freely, so that its own misfit is blamed on no covariate.
    given, findings, level = model.weigh(shapes), [], LEVEL / len(candidates)

    def offers(number: int) -> Floats:
        effect = spec.design.training[number]
        if spec.design.terms[number].penalties:
            effect = effect @ fitted.beta[spec.design.slices[number], None]
        effect = (effect - effect.mean(axis=0))[nodes.rows]
        return model.weigh(np.hstack([effect * shape[:, None] for shape in shapes.T]))

    def chance(number: int) -> float:
        both = offers(number)
        columns = np.hstack([given, both])
        gram, scores = columns.T @ model.unexplained(columns), columns.T @ model.residuals

        def gain(count: int) -> Floats:
            root = whitening(gram[:count, :count], 1e-8)
            return np.array([root.shape[1], np.square(scores[:count] @ root).sum()])

        size = given.shape[1]
        tests = np.array([gain(size + both.shape[1] // 2), gain(len(scores))]) - gain(size)
        tails = special.chdtrc(np.maximum(tests[:, 0], 1), np.maximum(tests[:, 1], 0.0))
        return float((tails / [LINE, 1 - LINE]).min())

    while candidates:
        p, number = min((chance(number), number) for number in candidates)
        if not p < level:
            break
        findings.append(_finding(spec, spec.design.terms[number], candidates.pop(number), p))
        given = np.hstack([given, offers(number)])
    return findings


def _constant_effects(spec: Specification) -> Iterator[tuple[int, Variable]]:
    """Yield the terms of one variable whose effect the model holds constant, with that variable."""
    design = spec.design
    for number, term in enumerate(design.terms):
        own = list(variables_of(term))
        changes = (set(term.columns) <= set(design.terms[j].columns) for j in design.moving)
        if term.grouping is None and len(own) == 1 and not any(changes):
            yield number, own[0]


def _finding(spec: Specification, term: Term, variable: Variable, p: float) -> Finding:
    design, time = spec.design, spec.design.outcome.time
    name = variable.label
    if variable.expression.kind == "name":
        name = _quoted(variable.columns[0])
    if isinstance(variable, Factor):
        is_text = name != variable.columns[0] or design.columns[name].kind == "factor"
        remedy = f"s({_quoted(time)}, by={name if is_text else f'C({name})'})"
    elif len(np.unique(variable.values(design.table))) < 3:
        remedy = f"s({_quoted(time)}, by=C({name}))"
    else:
        remedy = f"ti({_quoted(time)}, {name})"
    message = (
        f"The effect of {variable.label} changes with {time} (p = {p:.2g}), so one hazard ratio "
        f"does not describe it. Add {remedy}."
    )
    return Finding("proportional_hazards", term.label, message)


def _quoted(name: str | None) -> str:
    return str(name) if str(name).replace(".", "_").isidentifier() else f"`{name}`"
