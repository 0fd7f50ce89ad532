"""A point of the search over the hyperparameters."""

from dataclasses import dataclass

from bgam.arrays import Floats
from bgam.latent.factorisation import Factorisation
from bgam.latent.model import Conditional


@dataclass(frozen=True, eq=False)
class State(Conditional):
    """The model at some hyperparameters, with a criterion's value there.

    Attributes
    ----------
    factor
        The factorisation whose determinant enters the criterion.
    """

    factor: Factorisation
    value: float


@dataclass(frozen=True, eq=False)
class Differentiated(State):
    """A state with the criterion's derivatives in `z`.

    Attributes
    ----------
    movement, weight_slopes
        The derivatives of the coefficients and of the weights.
    neglected
        The size of the gradient's part that comes from moving working weights. The Hessian
        leaves out that part's own derivative, which is of the same order.
    """

    gradient: Floats
    hessian: Floats
    movement: Floats
    weight_slopes: Floats
    neglected: Floats
