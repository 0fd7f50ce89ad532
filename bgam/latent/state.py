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
    movement, weight_slopes
        The derivatives in `z` of the coefficients and of the weights.
    neglected
        The size of the gradient's part that comes from moving working weights. The Hessian
        leaves out that part's own derivative, which is of the same order.
    """

    factor: Factorisation
    value: float
    gradient: Floats | None = None
    hessian: Floats | None = None
    movement: Floats | None = None
    weight_slopes: Floats | None = None
    neglected: Floats | float = 0.0

    @property
    def derivatives(self) -> tuple[Floats, Floats, Floats]:
        """The gradient, the Hessian and the movement, of a state that has them."""
        assert self.gradient is not None
        assert self.hessian is not None
        assert self.movement is not None
        return self.gradient, self.hessian, self.movement
