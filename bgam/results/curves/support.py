"""Where along a curve each of its groups has data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bgam.arrays import Bools, Floats, Ints

MARGIN = 0.05  # A group that stops within this share of the range of an end reaches that end.
BINS = 100
# A gap within a group counts if this share of all the data lies in it, against these odds.
GAP, CHANCE = 0.2, 1e-4


@dataclass(frozen=True, eq=False)
class Support:
    """The stretches of a variable that each group covers.

    Attributes
    ----------
    low, high
        The ends for each group, then for all the data.
    gaps
        The group, start and end of each stretch in between that only other groups cover.
    """

    low: Floats
    high: Floats
    gaps: Sequence[tuple[int, float, float]]

    @classmethod
    def of(cls, values: Floats, groups: Ints, shares: Floats) -> Support:
        """Learn it from the variable's values, with each row's group and weight."""
        count, least, most = groups.max() + 1, values.min(), values.max()
        if count == 1 or least == most:
            return cls(np.full(count + 1, least), np.full(count + 1, most), ())
        low, high = np.full(count + 1, np.inf), np.full(count + 1, -np.inf)
        np.minimum.at(low, groups, values)
        np.maximum.at(high, groups, values)
        low[(low < least + MARGIN * (most - least)) | np.isinf(low)] = least
        high[(high > most - MARGIN * (most - least)) | np.isinf(high)] = most

        bins = ((values - least) * (BINS / (most - least))).astype(np.int64).clip(max=BINS - 1)
        below = np.cumsum(np.bincount(bins, shares, BINS)) / shares.sum()
        group, place = np.divmod(np.flatnonzero(np.bincount(groups * BINS + bins)), BINS)
        skipped = np.where(np.diff(group) == 0, below[place[1:] - 1] - below[place[:-1]], 0.0)
        unlikely = (1 - skipped) ** np.bincount(group)[group[1:]] < CHANCE
        gaps = []
        for at in np.flatnonzero(unlikely & (skipped > GAP) & (np.diff(place) > MARGIN * BINS)):
            own = groups == group[at]
            before = bins[own] <= place[at]
            gaps.append((int(group[at]), values[own][before].max(), values[own][~before].min()))
        return cls(low, high, gaps)

    def ends(self, groups: Ints) -> Floats:
        """List the values at which some groups' stretches start or stop."""
        inner = [end for group, *ends in self.gaps if group in groups for end in ends]
        return np.unique(np.r_[self.low[groups], self.high[groups], inner])

    def holds(self, values: Floats, groups: Ints) -> Bools:
        """Mark the values that their groups cover. Group -1 stands for all the data."""
        slack = 1e-7 * (self.high[-1] - self.low[-1])
        inside = (values >= self.low[groups] - slack) & (values <= self.high[groups] + slack)
        for group, start, end in self.gaps:
            inside &= (groups != group) | (values <= start + slack) | (values >= end - slack)
        return inside
