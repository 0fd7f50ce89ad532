"""The bases that the user left to the data, and what has been chosen for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bgam.arrays import Floats
from bgam.design.smooths.block import Block
from bgam.design.smooths.margin import Choice, Learner
from bgam.design.smooths.smooth_term import SmoothTerm

# The position of a smooth among the model's, or of the first that shares its id; and its margin.
type Place = tuple[int, int]
# A basis without an entry is as it starts.
type Choices = Mapping[Place, Choice]


@dataclass(frozen=True, eq=False)
class FreeBasis:
    """A penalised basis, or a margin of a tensor product, whose ``k`` was left out.

    Attributes
    ----------
    terms
        The terms that are made of it.
    penalties
        The positions, among each term's penalties, of those on its roughness.
    k, most
        Its size, and the largest that the data support.
    is_margin
        Whether it is one of several in a tensor product.
    values
        The distinct values of its covariate, if it is one whose stiffness may vary.
    """

    place: Place
    terms: tuple[SmoothTerm, ...]
    penalties: tuple[int, ...]
    k: int
    most: int
    is_margin: bool
    values: Floats | None


@dataclass
class Sizes:
    """What was chosen for a model's smooths.

    Attributes
    ----------
    stated
        The choice for each smooth that left one, by its label, in words.
    """

    stated: dict[str, str] = field(default_factory=dict)
    free: list[FreeBasis] = field(default_factory=list)

    def add(
        self, index: int, learner: Learner, terms: tuple[SmoothTerm, ...], block: Block
    ) -> None:
        """Record the smooths that one learner has made a block for."""
        ks, remarks = [], []
        for margin, context in learner.contexts.items():
            ks += [str(k) for k, _ in context.chosen] or ["NA"]
            if margin in learner.graded:
                cause = "skew" if context.stiffness is None else "uneven bending"
                remarks.append(f"graded for the {cause} of {context.names[0]}")
            own = tuple(j for j, each in enumerate(block.penalties) if margin in each.margins)
            if own and context.chosen:
                plain = learner.request.function == "s" and terms[0].grouping is None
                single = plain and len(terms[0].covariates) == 1 and margin in learner.gradable
                values = context.x[:, 0] if single else None
                (k, most), among = context.chosen[0], len(learner.contexts) > 1
                self.free.append(FreeBasis((index, margin), terms, own, k, most, among, values))
        if any(context.chosen for context in learner.contexts.values()):
            size = f"k={ks[0]}" if len(ks) == 1 else f"k=c({', '.join(ks)})"
            self.stated |= {term.parent: ", ".join([size, *remarks]) for term in terms}
