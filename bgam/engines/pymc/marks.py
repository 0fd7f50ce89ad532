"""Find the parts of a PyMC model again, and tell what the user has changed in them since.

A part rides on its coefficients' tag, which survives the copies that ``pm.do`` and its like make.
"""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakSet

import pymc as pm
from pytensor.compile.ops import ViewOp
from pytensor.graph import ancestors

from bgam.engines.part import Part
from bgam.specification import Specification

_MADE: WeakSet[pm.Model] = WeakSet()


class Marked(NamedTuple):
    """A part as it is in some model.

    Attributes
    ----------
    free
        The names of the free variables that its coefficients were made from.
    intact
        Whether those, the coefficients and the linear predictors are still as they were made.
    """

    part: Part
    free: frozenset[str]
    intact: bool


def attach(part: Part, model: pm.Model) -> None:
    """Mark a part that has just been added."""
    beta = model[part.beta]
    # A copy of the model keeps only what the deterministic is a view of.
    beta.tag.bgam = beta.owner.inputs[0].tag.bgam = (part, _free(part, model), _shape(part, model))
    _MADE.add(model)


def marked(model: pm.Model) -> list[Marked]:
    """List a model's parts, with the terms whose priors were changed marked as replaced."""
    found = []
    for variable in model.deterministics:
        if not hasattr(variable.tag, "bgam") or variable.name != variable.tag.bgam[0].beta:
            continue
        part, free, shape = variable.tag.bgam
        etas = {name: each for name, each in part.etas.items() if name in model.named_vars}
        intact = etas == part.etas and _free(part, model) == free and _shape(part, model) == shape
        part = replace(part, etas=etas)
        spec = part.spec.with_replaced(_replaced(part, model))
        found.append(Marked(replace(part, spec=spec), free, intact))
    return found


def made_from(spec: Specification) -> list[pm.Model]:
    """List the models in use that were made from a specification, but not their copies."""
    return [
        model
        for model in _MADE
        if any(each.part.spec.response is spec.response for each in marked(model))
    ]


def _replaced(part: Part, model: pm.Model) -> set[str]:
    """Name the terms whose variates are no longer free, or that a potential may reweight."""
    etas = [model[name] for name in part.etas]
    read = {v.name for v in ancestors(model.potentials, blockers=[*etas, model[part.beta]])}
    kept = _free(part, model) - read
    return {
        term.label
        for term in part.spec.design.terms
        if term.penalties
        and (part.standard(term) not in kept or (term.grouping and part.beta in read))
    }


def _free(part: Part, model: pm.Model) -> frozenset[str]:
    return frozenset(str(v.name) for v in set(ancestors([model[part.beta]])) & set(model.free_RVs))


def _shape(part: Part, model: pm.Model) -> Counter[Any]:
    """Count the operations behind a part, which any replacement of a variable changes."""
    nodes = (v.owner for v in ancestors([model[name] for name in (part.beta, *part.linear)]))
    return Counter(type(n.op).__name__ for n in nodes if n and not isinstance(n.op, ViewOp))
