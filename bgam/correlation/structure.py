"""What every correlation structure has: the columns that it reads, and a way to meet the data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from bgam.arrays import Floats
from bgam.errors import BgamError

if TYPE_CHECKING:
    import pandas as pd

    from bgam.correlation.series import Series

type Group = str | tuple[str, ...] | None


def group_columns(group: Group) -> tuple[str, ...]:
    """Return the columns that a ``group=`` argument names."""
    return (group,) if isinstance(group, str) else group or ()


class Structure(ABC):
    """A correlation structure, before it has seen any data.

    Attributes
    ----------
    time
        The column that places a row within its series.
    group
        The column or columns whose values name the series; None for one long series.
    """

    time: str | None
    group: Group

    def __post_init__(self) -> None:
        name = type(self).__name__
        if isinstance(self.group, list):
            object.__setattr__(self, "group", tuple(self.group))
        if not isinstance(self.group, str | tuple | None) or not all(
            isinstance(column, str) for column in group_columns(self.group)
        ):
            raise BgamError(
                f"{name} takes a column name, or a list of names, as group=; it got a value of "
                f"type {type(self.group).__name__}."
            )
        if self.time in group_columns(self.group):
            raise BgamError(
                f"{name} has {self.time!r} as both time= and group=. The group names the series, "
                "and the time places a row within it."
            )

    def _require_time(self) -> None:
        if not isinstance(self.time, str):
            raise BgamError(
                f"{type(self).__name__} needs time=, the name of the column that holds each row's "
                "time. The order of the rows is never used in its place."
            )

    @property
    def factors(self) -> tuple[str, ...]:
        """The columns that are read as labels."""
        return group_columns(self.group)

    @property
    def numerics(self) -> tuple[str, ...]:
        """The columns that are read as numbers, dates or durations."""
        return () if self.time is None else (self.time,)

    @abstractmethod
    def bind(self, data: pd.DataFrame, time: Floats | None) -> Series:
        """Sort rows into series and choose the parameters' default priors.

        `time` holds the time column as numbers, in days for dates, if it is among `numerics`.
        """
