"""The stand-in family of a predictor whose likelihood the user writes."""

from dataclasses import dataclass
from typing import Self, override

from bgam.arrays import Floats
from bgam.families.gaussian import Gaussian
from bgam.families.response import RawResponse, Response
from bgam.priors import Parameter


@dataclass(frozen=True)
class Unobserved(Gaussian):
    """The predictor is its own mean, about a response of zeros that nothing is fitted to.

    Attributes
    ----------
    large
        The size of a large effect.
    """

    large: float = 1.0

    has_response = False
    dispersion = None  # type: ignore[assignment]

    @override
    def prepare(self, raw: RawResponse) -> tuple[Self, Response]:
        return self, self._response(raw, raw.values)

    @override
    def prior_scale(self, response: Response) -> float:
        return self.large

    @override
    def normal_response(self, response: Response) -> Floats | None:
        return None

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        return ()
