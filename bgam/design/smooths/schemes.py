"""The values of ``bs=`` that are not bases, but ways of giving each level of a factor its own."""

from dataclasses import dataclass
from typing import Any

from bgam.bases.basis import find


@dataclass(frozen=True)
class Scheme:
    """What a value of ``bs=`` does with the factors among a smooth's arguments.

    Attributes
    ----------
    effects
        Each level has a random effect, and there is no curve.
    random_curves
        Each level of one factor has a random curve.
    zero_sum
        Each level has a fixed curve, and the curves sum to zero over each factor.
    over_factor
        It is a basis whose covariate is a factor.
    """

    effects: bool = False
    random_curves: bool = False
    zero_sum: bool = False
    over_factor: bool = False

    @property
    def random(self) -> bool:
        """Whether the factors are the term's grouping."""
        return self.effects or self.random_curves

    @property
    def by_level(self) -> bool:
        """Whether it is one of `SCHEMES`, and not a basis."""
        return self.random or self.zero_sum


SCHEMES = {
    "re": Scheme(effects=True),
    "fs": Scheme(random_curves=True),
    "sz": Scheme(zero_sum=True),
}


def scheme_of(name: Any) -> Scheme:
    """Describe any value of ``bs=``. An invalid one is refused when its basis is learned."""
    if isinstance(name, str) and name in SCHEMES:
        return SCHEMES[name]
    basis = find(name)
    return Scheme(over_factor=basis is not None and basis.takes_factor)
