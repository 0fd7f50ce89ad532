"""What an estimate is, in words and in kind."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from bgam.arguments import read_finite
from bgam.arrays import Floats
from bgam.design.data.column import Column
from bgam.design.data.covariate import Numeric
from bgam.errors import BgamError
from bgam.results.estimates.axis import Axis


@dataclass(frozen=True, eq=False, kw_only=True)
class Meaning:
    """What an estimate is.

    Attributes
    ----------
    label, qualifiers
        A name for the quantity and short remarks on it, for an axis.
    notes
        The full account.
    neutral
        The value that means no effect, if there is one.
    observable
        Whether the quantity is on the scale of the observed response.
    through
        If it is a function of such a quantity, that function, which observations must pass too.
    is_hazard
        Whether it is a hazard or its integral, and so no probability however small it is.
    without
        The offsets that are zero here, which observations must therefore shed.
    link
        The link through which it is seen, or ``"partial"`` for a centred term: its zero is then
        a matter of convention.
    heavy
        Whether its posterior is known to have no mean.
    optional
        Whether a draw may lack it.
    censored, beyond
        Whether such a draw's value is only hidden by the end of follow-up, so that the other draws
        cannot stand for it; and a number that it exceeds, if one is known.
    is_formula
        Whether the label needs brackets inside another.
    unit, axis, period
        For a location: the column that it is a value of, the scale on which it is averaged, and
        the length of the cycle that it lies on.
    """

    label: str
    qualifiers: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    neutral: float | None = None
    observable: bool = False
    is_hazard: bool = False
    through: Callable[[Floats], Floats] | None = None
    without: tuple[Numeric, ...] = ()
    link: str | None = None
    heavy: bool = False
    optional: bool = False
    censored: bool = False
    beyond: float | None = None
    is_formula: bool = False
    unit: Column | None = None
    axis: Axis | None = None
    period: float | None = None

    @property
    def is_ratio(self) -> bool:
        """Whether no effect is 1, so that its natural axis is logarithmic."""
        return self.neutral == 1

    @property
    def has_observations(self) -> bool:
        """Whether the responses can be set beside it."""
        return self.observable or self.through is not None

    @property
    def operand(self) -> str:
        """The label as it stands inside another."""
        return f"({self.label})" if self.is_formula else self.label

    def then(self, label: str, note: str, **changes: Any) -> Meaning:
        """Describe the result of one more operation."""
        lost = dict.fromkeys(("link", "unit", "axis", "period", "through", "beyond"))
        changes = lost | {"observable": False, "is_hazard": False, "is_formula": False} | changes
        return replace(self, label=label, notes=(*self.notes, note), **changes)

    def threshold(self, given: float | None) -> float:
        """Return a user's threshold, or else the value that means no effect."""
        return (self.neutral or 0.0) if given is None else read_finite("threshold", given)

    def check_ratio(self, logged: bool) -> None:
        """Refuse to divide values whose zero is arbitrary, as is that of a `logged` response."""
        if logged and self.observable:
            raise BgamError(
                f"The zero of {self.label} depends on the units, so a ratio of its values means "
                "nothing. For a ratio of geometric means, undo the logarithm of difference(), as "
                "with np.exp()."
            )
        exponent = "np.exp() of difference() on this scale"
        remedies = {
            "logit": f"For the conditional odds ratio, take {exponent}; for the risk ratio, use",
            "log": f"For the ratio of the means, take {exponent}, or use",
            "partial": "Use difference(), or compare whole curves: fit.curve() with",
        }
        if self.link is not None:
            remedy = remedies.get(self.link, "Use difference(), or take the ratio with")
            raise BgamError(
                f"The zero of {self.label} is arbitrary, so a ratio of its values means nothing. "
                f"{remedy} scale='response'."
            )
        if self.period or (self.unit is not None and self.unit.kind == "date"):
            raise BgamError(f"The {self.label} has no zero, so it has no ratio. Use difference().")
