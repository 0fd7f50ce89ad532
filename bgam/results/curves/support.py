"""Where along a curve each of its groups has data."""

from collections.abc import Mapping, Sequence

import numpy as np

from bgam.arrays import Bools, Floats, Ints
from bgam.design.data.table import Table
from bgam.results.curves.mixture import Levels
from bgam.results.curves.running import Run
from bgam.results.estimates.layout import distinct

MARGIN = 0.05  # A group that stops within this share of the range of an end reaches that end.
BINS = 100
# A gap within a group counts if this share of all the data lies in it, against these odds.
GAP, CHANCE = 0.2, 1e-4


class Support:
    """The stretches of a run's variable that each combination of some columns covers.

    Attributes
    ----------
    low, high
        The ends for each such group, then for all the data.
    gaps
        The group, start and end of each stretch in between that only other groups cover.
    """

    def __init__(self, run: Run, levels: Levels, names: Sequence[str], shares: Floats) -> None:
        self.run = run
        groups, firsts = levels.joint(names)
        self.codes = {name: levels.codes(name)[firsts] for name in names}
        values = run.variable.values(levels.design.table)
        count, least, most = len(firsts), values.min(), values.max()
        self.low, self.high = np.full(count + 1, least), np.full(count + 1, most)
        self.gaps: list[tuple[int, float, float]] = []
        if count == 1 or least == most:
            return
        low, high = np.full(count, np.inf), np.full(count, -np.inf)
        np.minimum.at(low, groups, values)
        np.maximum.at(high, groups, values)
        self.low[:count] = np.where(low < least + MARGIN * (most - least), least, low)
        self.high[:count] = np.where(high > most - MARGIN * (most - least), most, high)

        bins = ((values - least) * (BINS / (most - least))).astype(np.int64).clip(max=BINS - 1)
        below = np.cumsum(np.bincount(bins, shares, BINS)) / shares.sum()
        group, place = np.divmod(np.flatnonzero(np.bincount(groups * BINS + bins)), BINS)
        skipped = np.where(np.diff(group) == 0, below[place[1:] - 1] - below[place[:-1]], 0.0)
        unlikely = (1 - skipped) ** np.bincount(group)[group[1:]] < CHANCE
        for at in np.flatnonzero(unlikely & (skipped > GAP) & (np.diff(place) > MARGIN * BINS)):
            own = groups == group[at]
            before = bins[own] <= place[at]
            ends = values[own][before].max(), values[own][~before].min()
            self.gaps.append((int(group[at]), *ends))

    def covered(self, table: Table, codes: Mapping[str, Ints]) -> tuple[Bools | None, Floats]:
        """Mark the rows at which their group has data, and list the points where that changes."""
        count = len(self.low) - 1
        both = (np.r_[own, codes[name]] for name, own in self.codes.items())
        # A combination that does not occur is judged by all the data.
        groups = distinct(both, count + len(table))[0][count:].clip(max=count)
        values, slack = self.run.variable.values(table), 1e-7 * (self.high[-1] - self.low[-1])
        inside = (values >= self.low[groups] - slack) & (values <= self.high[groups] + slack)
        for group, start, end in self.gaps:
            inside &= (groups != group) | (values <= start + slack) | (values >= end - slack)
        if inside.all():
            return None, np.empty(0)
        inner = [end for group, *ends in self.gaps if group in groups for end in ends]
        return inside, self.run.places(np.unique(np.r_[self.low[groups], self.high[groups], inner]))
