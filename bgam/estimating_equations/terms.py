"""Turn a design into the plain regression that estimating equations need."""

from dataclasses import replace

import numpy as np

from bgam.arrays import Floats
from bgam.design.design import Design
from bgam.design.term_priors import prior_of
from bgam.errors import BgamError


def unpenalised(design: Design) -> tuple[Design, Floats]:
    """Return the design without its penalties, and its matrix, which has full rank."""
    if len(design.predictors) > 1:
        raise BgamError(
            f"gee models the mean alone, so it takes no formula for {design.predictors[1]}. "
            "Use bgam.Model for that."
        )
    for term in design.terms:
        if term.grouping is not None:
            raise BgamError(
                f"gee takes no random effects, such as {term.label}: its curves are averaged over "
                "subjects already. Remove the term and name the subjects in group=."
            )
        if term.penalties:
            prior_of(term).require_gaussian("gee", "Use bgam.Model")
        if any(penalty.fixed is not None for penalty in term.penalties):
            raise BgamError(
                f"gee does not penalise {term.label}, so tau= has no meaning. Set its k instead."
            )
    x = np.hstack(design.training)
    own = np.zeros(design.size)
    own[: len(x)] = np.abs(np.linalg.qr(x, mode="r").diagonal())
    repeated = own <= 1e-9 * np.linalg.norm(x, axis=0)
    for term, where in zip(design.terms, design.slices, strict=True):
        if repeated[where].any():
            raise BgamError(
                f"Without a penalty, the data cannot determine {repeated[where].sum()} of the "
                f"{term.width} coefficients of {term.label}. Give it a smaller k, or remove a "
                "term that overlaps it."
            )
    return replace(design, terms=tuple(replace(term, penalties=()) for term in design.terms)), x
