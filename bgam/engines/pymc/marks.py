"""Find the parts of a PyMC model again, and tell what the user has changed in them since.

A part rides on its coefficients' tag, which survives the copies that ``pm.do`` and its like make.
"""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pytensor.compile.ops import ViewOp
from pytensor.graph import ancestors
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bgam.engines.part import Part
from bgam.errors import BgamError


class Marked(NamedTuple):
    """A part as it is in some model.

    Attributes
    ----------
    free
        The names of the free variables that its coefficients were made from.
    intact
        The part with its priors as they were made, if the coefficients still come from those.
    """

    part: Part
    free: frozenset[str]
    intact: Part | None


def attach(part: Part, model: pm.Model) -> None:
    """Mark a part that has just been added."""
    beta = model[part.beta]
    shapes = {name: _shape(name, part, model) for name in (part.beta, *part.linear)}
    # A copy of the model keeps only what the deterministic is a view of.
    beta.tag.bgam = beta.owner.inputs[0].tag.bgam = (part, _free(part, model), shapes)


def marked(model: pm.Model) -> list[Marked]:
    """List a model's parts, with the terms whose priors were changed marked as replaced."""
    found = []
    for variable in model.deterministics:
        if not hasattr(variable.tag, "bgam") or variable.name != variable.tag.bgam[0].beta:
            continue
        part, free, shapes = variable.tag.bgam
        lost = {name for name in part.etas if name not in model.named_vars}
        lost |= {n for n in shapes.keys() - lost if _shape(n, part, model) != shapes[n]}
        intact = part.beta not in lost and _free(part, model) == free
        part = replace(part, etas={name: p for name, p in part.etas.items() if name not in lost})
        spec = part.spec.with_replaced(_replaced(part, model))
        found.append(Marked(replace(part, spec=spec), free, part if intact else None))
    return found


def parts_in(model: pm.Model) -> list[Marked]:
    """Do as `marked`, but refuse a model without any."""
    if found := marked(model):
        return found
    raise BgamError(
        "The model holds no terms of bgam. Add some with bgam.predictor, or start from "
        "Model.to_pymc(); for any other model use pm.sample."
    )


def pymc_model(model: Any) -> pm.Model:
    """Read an argument that is a PyMC model, or None for the open one."""
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if not isinstance(model, pm.Model):
        raise BgamError(
            f"model must be a pm.Model, or be open in a 'with' block; got {type(model).__name__}. "
            "A bgam.Model has fit() for its formula, and to_pymc() to go beyond that."
        )
    return model.root


def _replaced(part: Part, model: pm.Model) -> set[str]:
    """Name the terms whose variates are no longer free, or that a potential may reweight."""
    beta, design = model[part.beta], part.spec.design
    ends = [beta, *(model[name] for name in part.etas)]
    read = [v for v in ancestors(model.potentials, blockers=ends) if v not in ends]
    kept = _free(part, model) - {variable.name for variable in read}
    positions, touched = np.arange(design.size), np.zeros(design.size, bool)
    for variable in (v for v in read if v.owner and beta in v.owner.inputs):
        sliced = isinstance(variable.owner.op, Subtensor | AdvancedSubtensor)
        some = variable.eval({beta: positions}, mode="FAST_COMPILE") if sliced else positions
        touched[some.astype(np.int64)] = True
    return {
        term.label
        for term, where in zip(design.terms, design.slices, strict=True)
        if term.penalties
        and (part.standard(term) not in kept or (term.grouping and touched[where].any()))
    }


def _free(part: Part, model: pm.Model) -> frozenset[str]:
    return frozenset(str(v.name) for v in set(ancestors([model[part.beta]])) & set(model.free_RVs))


def _shape(name: str, part: Part, model: pm.Model) -> Counter[Any]:
    """Count the operations that make a variable, which any replacement among them changes."""
    ends = [model[part.beta]] * (name != part.beta)
    nodes = (v.owner for v in ancestors([model[name]], blockers=ends) if v not in ends)
    return Counter(type(n.op).__name__ for n in nodes if n and not isinstance(n.op, ViewOp))
