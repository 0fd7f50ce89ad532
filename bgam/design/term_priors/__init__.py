"""The priors of penalised terms. A new kind is a subclass of `TermPrior` and an entry here."""

from bgam.design.term_priors.base import TermPrior
from bgam.design.term_priors.correlated import Correlated
from bgam.design.terms.term import Term
from bgam.errors import unknown

# By whether a level's effects are correlated, and then by the formula's ``dist=``.
PRIORS: dict[bool, dict[str, type[TermPrior]]] = {
    False: {"gaussian": TermPrior},
    True: {"gaussian": Correlated},
}


def prior_of(term: Term) -> TermPrior:
    """Return the prior of a term that has penalties."""
    kinds = PRIORS[term.correlated]
    if term.distribution not in kinds:
        raise unknown(f"distribution for {term.label},", term.distribution, kinds)
    return kinds[term.distribution](term)
