"""The priors of penalised terms. A new kind is a subclass of `TermPrior` and an entry here."""

from bgam.design.term_priors.base import TermPrior
from bgam.design.term_priors.correlated import Correlated
from bgam.design.term_priors.field import FieldPrior
from bgam.design.term_priors.replaced import CorrelatedReplaced, Replaced
from bgam.design.term_priors.shaped import Shaped
from bgam.design.term_priors.student import CorrelatedStudent, Student
from bgam.design.terms.term import Term
from bgam.errors import unknown

# By whether a level's effects are correlated, and then by the term's `distribution`.
PRIORS: dict[bool, dict[str, type[TermPrior]]] = {
    False: {"gaussian": TermPrior, "student": Student, "replaced": Replaced, "shaped": Shaped},
    True: {"gaussian": Correlated, "student": CorrelatedStudent, "replaced": CorrelatedReplaced},
}


def check_offered(label: str, distribution: str) -> None:
    """Refuse a ``dist=`` that a formula cannot ask for."""
    offered = [name for name, kind in PRIORS[False].items() if kind.offered]
    if distribution not in offered:
        raise unknown(f"distribution for {label},", distribution, offered)


def prior_of(term: Term) -> TermPrior:
    """Return the prior of a term that has penalties."""
    kinds = PRIORS[term.correlated]
    if term.distribution not in kinds:
        check_offered(term.label, term.distribution)
    kind = kinds[term.distribution]
    return (FieldPrior if term.field and kind is TermPrior else kind)(term)
