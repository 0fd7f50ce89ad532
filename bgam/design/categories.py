"""One right-hand side for each category of a response, against the first.

If those log odds had independent priors, the first category would be special: two others would
differ by two curves, and each from the first by one. So the first has its own curves and random
effects too. They enter all the log odds alike, and are the terms of the main predictor. Their
unpenalised parts are left out, since the other categories' span them.
"""

from collections.abc import Collection
from dataclasses import replace

from bgam.arrays import Floats
from bgam.design.design import Design
from bgam.design.smooths.sizes import FreeBasis
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.design.term_priors import prior_of
from bgam.design.terms.term import Term
from bgam.formula.algebra import Terms

SHARED = "shared"


def by_category(sides: dict[str, Terms], names: tuple[str, ...]) -> dict[str, Terms]:
    """Give each category the main formula's terms, unless it has a formula of its own."""
    main, own = sides["mu"], {name: terms for name, terms in sides.items() if name != "mu"}
    # A category with its own formula is set against the first on purpose.
    symmetric = len(names) > 1 and not own and main.penalised
    return dict.fromkeys(names, main) | own | ({SHARED: main} if symmetric else {})


def with_shared(
    design: Design, bases: list[FreeBasis], wanted: bool
) -> tuple[Design, list[FreeBasis]]:
    """Make the main predictor of what `by_category` shared, if that is `wanted`, or of nothing."""
    kept = {
        term: _penalised(term, values) if term.predictor == SHARED else (term, values)
        for term, values in zip(design.terms, design.training, strict=True)
        if term.predictor != SHARED or (wanted and _is_symmetric(term))
    }
    terms, training = zip(*kept.values(), strict=True)
    names = [name for name in design.predictors if name != SHARED]
    parents = {term.parent for term in terms}
    notes = list(design.notes)
    if any(term.predictor == "mu" for term in terms):
        notes.append(
            "The shared terms are in the log odds of every category, so that the first is like any "
            "other. A category's smooth is drawn and tested together with the shared one."
        )
    changed = replace(
        design,
        terms=terms,
        predictors=("mu", *names),
        offsets={"mu": ()} | {name: design.offsets[name] for name in names},
        notes=tuple(notes),
        partners=_partners(design, kept),
        sizes={label: size for label, size in design.sizes.items() if label in parents},
    )
    vars(changed).update(table=design.table, training=training)
    return changed, [
        replace(basis, terms=tuple(kept[term][0] for term in basis.terms))  # type: ignore[misc]
        for basis in bases
        if all(term in kept for term in basis.terms)
    ]


def _partners(design: Design, kept: Collection[Term]) -> dict[str, str]:
    """Pair the smooths by their places, since every category has the terms that are shared."""
    sides = {name: [t for t in design.terms if t.predictor == name] for name in design.predictors}
    shared = sides.pop(SHARED, [])
    return {
        side[place].label: term.label
        for place, term in enumerate(shared)
        if term in kept and term.kind == "smooth"
        for side in sides.values()
    }


def _is_symmetric(term: Term) -> bool:
    """Tell whether a term has a prior that a change of sign leaves as it is."""
    return bool(term.penalties) and (term.grouping is not None or prior_of(term).gaussian)


def _penalised(term: Term, values: Floats) -> tuple[Term, Floats]:
    """Move a term to the main predictor, without what no penalty touches."""
    if not (isinstance(term, SmoothTerm) and term.null_dimension):
        return replace(term, predictor="mu"), values
    rotation, matrices, _ = prior_of(term).simplified
    span = rotation[:, : matrices.shape[1]]
    penalties = zip(term.penalties, matrices, strict=True)
    return replace(
        term,
        predictor="mu",
        names=term.names[: span.shape[1]],
        penalties=tuple(replace(penalty, matrix=matrix) for penalty, matrix in penalties),
        transform=term.transform @ span,
        null_dimension=0,
    ), values @ span
