"""Markov random fields: one effect for each region, shrunk towards its neighbours'."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bgam.arrays import Floats
from bgam.bases.basis import StoredBasis
from bgam.bases.context import Context, is_number
from bgam.bases.lookup import Lookup
from bgam.errors import listing


@dataclass(frozen=True, eq=False)
class MarkovField(StoredBasis):
    """``bs="mrf"``. A ``k`` below the number of regions keeps the smoothest patterns only."""

    name = "mrf"
    options = ("xt", "knots")
    takes_factor = True
    keeps_coordinates = True

    regions: tuple[str, ...]

    def all_levels(self) -> tuple[str, ...]:
        """List every region of the neighbour list."""
        return self.regions

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Penalise the squared differences between neighbours."""
        regions, adjacent = _adjacency(context)
        count = len(adjacent)
        penalty = np.diag(adjacent.sum(axis=1)) - adjacent
        islands = int((np.linalg.eigvalsh(penalty) < 1e-9).sum())
        if islands == count:
            raise context.refuse('no region has a neighbour. Use bs="re" for unrelated regions.')
        k = count if context.k is None else context.whole("k", context.k, islands + 1, count)
        if k == count:
            return cls(Lookup(np.eye(count)), (penalty,), (count - islands,), regions)
        # The patterns are orthogonal over the data; a region without data counts as one row.
        rows = np.ones(count)
        rows[context.x[:, 0].astype(np.int64)] = context.counts
        scales = (rows / rows.sum()) ** -0.5
        values, vectors = np.linalg.eigh(scales[:, None] * penalty * scales)
        values[:islands] = 0.0
        table = scales[:, None] * vectors[:, :k]
        return cls(
            Lookup(table[:, ::-1].copy()), (np.diag(values[:k][::-1]),), (k - islands,), regions
        )


def _neighbour_list(context: Context) -> Mapping[Any, Any]:
    extra, given = context.options.get("xt"), context.knots[0]
    if isinstance(extra, Mapping) and set(extra) == {"nb"} and given is None:
        given = extra["nb"]
    elif extra is not None:
        given = None
    if not isinstance(given, Mapping):
        raise context.refuse(
            f"give the neighbours once, as knots={{{context.names[0]!r}: {{region: [its "
            'neighbours], ...}} or in the formula as xt=list(nb=list(a=c("b", "c"), ...)).'
        )
    return given


def _key(region: Any) -> str:
    """Spell a region so that 7, 7.0 and "7" agree."""
    return str(region).removesuffix(".0")


def _adjacency(context: Context) -> tuple[tuple[str, ...], Floats]:
    """List the regions, those of the data first, and mark the pairs of neighbours."""
    listed = {
        _key(region): list(others)
        if isinstance(others, Iterable) and not isinstance(others, str)
        else [others] * (others is not None)
        for region, others in _neighbour_list(context).items()
    }
    levels = [_key(level) for level in context.levels]
    if absent := [level for level in levels if level not in listed]:
        raise context.refuse(
            f"the neighbour list has no entry for {listing(absent)}. Give every region one, "
            "empty if it has no neighbour."
        )
    regions = levels + sorted(set(listed) - set(levels))
    position = {region: index for index, region in enumerate(regions)}
    adjacent = np.zeros((context.limit(len(regions)),) * 2)
    order = list(listed)
    # R's lists give neighbours by position, counted from 1. Labels win where both would fit.
    everyone = [other for others in listed.values() for other in others]
    by_position = not any(region.isdigit() for region in order) and all(
        is_number(other) and other in range(1, len(order) + 1) for other in everyone
    )
    for region, others in listed.items():
        names = [order[int(other) - 1] if by_position else _key(other) for other in others]
        if strangers := [name for name in names if name not in position]:
            raise context.refuse(
                f"{listing(strangers)}, listed next to {region!r}, has no entry of its own in the "
                "neighbour list. Add one, or correct the name."
            )
        adjacent[position[region], [position[name] for name in names]] = 1.0
    np.fill_diagonal(adjacent, 0.0)
    for one, other in np.argwhere(adjacent > adjacent.T)[:1]:
        raise context.refuse(
            f"{regions[one]!r} lists {regions[other]!r} as a neighbour, but not the other way "
            "round. List each pair under both regions."
        )
    return (*context.levels, *regions[len(levels) :]), adjacent
