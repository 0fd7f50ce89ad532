"""What a basis is learned from: the covariates' distinct values and the term's arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bgam import limits
from bgam.arrays import Floats
from bgam.errors import BgamError

MOST_KNOTS = 2000


def distinct_rows(x: Floats, counts: Floats | None = None) -> tuple[Floats, Floats]:
    """Return the distinct rows in sorted order, and the sum of `counts`, or of ones, for each."""
    if x.shape[1] == 1 and counts is None:
        ordered, counts = np.sort(x, axis=0), np.ones(len(x))
    else:
        order = np.argsort(x[:, 0]) if x.shape[1] == 1 else np.lexsort(x.T[::-1])
        ordered, counts = x[order], np.ones(len(x)) if counts is None else counts[order]
    changes = (ordered[1:] != ordered[:-1]).any(axis=1)
    if changes.all():
        return ordered, counts
    starts = np.flatnonzero(np.concatenate([[True], changes]))
    return ordered[starts], np.add.reduceat(counts, starts)


def is_number(value: object) -> bool:
    """Tell whether a formula's literal is a finite number."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


@dataclass(frozen=True, eq=False, kw_only=True)
class Context:
    """The input of `Basis.learn`. Nothing in it depends on the order of the rows.

    Attributes
    ----------
    text
        The term as written, for messages.
    names
        The covariates' labels.
    x
        The distinct rows of the covariates, sorted.
    counts
        How many observations are at each row of `x`, with case weights and trials counted.
    k
        The formula's ``k``, if any. Read it through `size`.
    default_k
        The default that a tensor product sets in place of the basis's own.
    growth
        What `size` multiplies a default by, where the data call for more functions.
    stiffness
        The log of the weight that the data ask for on the penalty, at evenly spaced ranks of `x`.
    options
        The formula's values for those of `Basis.options` that it gives.
    knots
        For each covariate, what the user gave as its knots, or None.
    levels
        The levels, if the covariate is a factor.
    notes
        Append a sentence here to have it shown with the model.
    chosen
        `size` appends each ``k`` that it chooses, and the largest that the data support.
    """

    text: str
    names: tuple[str, ...]
    x: Floats
    counts: Floats
    k: Any = None
    default_k: int | None = None
    growth: float = 1.0
    stiffness: Floats | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    knots: tuple[Any, ...] = ()
    levels: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    chosen: list[tuple[int, int]] = field(default_factory=list)

    def refuse(self, reason: str) -> BgamError:
        """Build an error that names the term."""
        return BgamError(f"{self.text}: {reason}")

    def size(
        self,
        default: int,
        least: int,
        *,
        null: int = 2,
        distinct: int | None = None,
        odd: bool = False,
    ) -> int:
        """Settle ``k``: a default grows or shrinks within the data, and a given one is checked.

        Parameters
        ----------
        default, least
            The basis's default and smallest ``k``.
        null
            The number of unpenalised functions. The data need more distinct values than that.
        distinct
            The largest ``k`` that the data support, if not the number of distinct rows.
        odd
            Whether a default must stay odd as it grows.
        """
        what = " and ".join(self.names)
        has = f"{what} {'has' if len(self.names) == 1 else 'have'} only {len(self.x)} distinct"
        if len(self.x) <= max(null, 1):
            raise self.refuse(
                f"{has} value(s), and this smooth needs at least {max(null, 1) + 1}. "
                f"Use a linear term or a factor in its place."
            )
        most = max(distinct or len(self.x), least)
        if self.k is None:
            k = max(self.default_k or default, least)
            if k > most:
                self.notes.append(f"{self.text}: k is {most}, not the default {k}: {has} values.")
            self.chosen.append((k := min(round(k * self.growth) | odd, most), most))
            return self.limit(k)
        k = self.whole("k", self.k, least)
        if k > most:
            raise self.refuse(f"k={k}, but {has} values. Use k={most} or less, or leave k out.")
        return self.limit(k)

    def limit(self, k: int) -> int:
        """Refuse a number of functions that is too large to fit."""
        if k > limits.BASIS_SIZE:
            raise self.refuse(
                f"this asks for {k:,} basis functions, and the limit for one smooth is "
                f"{limits.BASIS_SIZE:,}. Lower k."
            )
        return k

    def size_from_knots(self, k: int, least: int) -> int:
        """Accept the ``k`` that the given knots imply, unless the formula says otherwise."""
        if k < least:
            raise self.refuse(f"the knots give k={k}, below the least, {least}. Give more knots.")
        if self.k is not None and self.whole("k", self.k, least) != k:
            raise self.refuse(f"k={self.k}, but the knots give k={k}. Leave k out.")
        return self.limit(k)

    def whole(self, name: str, value: Any, least: int, most: int | None = None) -> int:
        """Check that an argument is a whole number within bounds."""
        if not (is_number(value) and value == int(value) and least <= value <= (most or value)):
            bounds = f"from {least} to {most}" if most else f"of at least {least}"
            raise self.refuse(f"{name} must be a whole number {bounds}, not {value!r}.")
        return int(value)

    def entries(self, name: str, most: int) -> tuple[Any, ...]:
        """Read an option of up to `most` entries, padded to that length with None."""
        value = self.options.get(name)
        values = value if isinstance(value, tuple) else (value,)
        if len(values) > most:
            raise self.refuse(f"{name} takes at most {most} value(s) here, not {value!r}.")
        return values + (None,) * (most - len(values))

    def given_knots(self, covariate: int = 0, *, ordered: bool = True) -> Floats | None:
        """Return a covariate's knots as numbers: sorted and all different, if `ordered`."""
        given = self.knots[covariate] if self.knots else None
        if given is None:
            return None
        what = f"the knots of {self.names[covariate]}"
        try:
            knots = np.atleast_1d(np.asarray(given, dtype=float))
        except (TypeError, ValueError):
            raise self.refuse(f"{what} must be a list of numbers, not {given!r}.") from None
        if knots.ndim != 1 or not len(knots) or not np.isfinite(knots).all():
            raise self.refuse(f"{what} must be a list of finite numbers, not {given!r}.")
        if ordered and len(np.unique(knots)) < len(knots):
            raise self.refuse(f"{what} repeat a value. Give each knot once.")
        return np.sort(knots) if ordered else knots

    def thinned(self) -> tuple[Floats, Floats]:
        """Return `x` and `counts`, cut down to 2,000 well-spread rows if there are more."""
        total = len(self.x)
        if total <= MOST_KNOTS:
            return self.x, self.counts
        if self.x.shape[1] == 1:
            rows = np.linspace(0, total - 1, MOST_KNOTS).round().astype(np.int64)
        else:
            # Even steps through sorted rows would fall in line with a grid.
            rows = np.sort(np.random.default_rng(0).choice(total, MOST_KNOTS, replace=False))
        return self.x[rows], self.counts[rows]
