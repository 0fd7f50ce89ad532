"""Markov random fields: one effect for each region, shrunk towards its neighbours'."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from bgam import limits
from bgam.bases.basis import StoredBasis
from bgam.bases.context import Context, is_number
from bgam.bases.lookup import Lookup
from bgam.errors import listing


@dataclass(frozen=True, eq=False)
class MarkovField(StoredBasis):
    """``bs="mrf"``. A ``k`` below the number of regions keeps the smoothest patterns only."""

    name = "mrf"
    options = ("xt", "knots")
    takes_factor = has_neighbours = True
    keeps_coordinates = True

    regions: tuple[str, ...]

    def all_levels(self) -> tuple[str, ...]:
        """List every region of the neighbour list."""
        return self.regions

    @classmethod
    def neighbours(cls, context: Context) -> tuple[tuple[str, ...], sparse.csr_array]:
        """Return the penalty on the squared differences between neighbours, with the regions."""
        regions, adjacent = _adjacency(context)
        if not adjacent.nnz:
            raise context.refuse('no region has a neighbour. Use bs="re" for unrelated regions.')
        return regions, sparse.csr_array(sparse.diags_array(adjacent.sum(axis=1)) - adjacent)

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Give each region, or each of the smoothest patterns, a column."""
        regions, laplacian = cls.neighbours(context)
        if (count := len(regions)) > limits.BASIS_SIZE:
            raise context.refuse(
                f"the map has {count:,} regions. The limit is {limits.BASIS_SIZE:,}, unless it is "
                "a plain s() without k, by, fx, id, pc or select, in a model with one linear "
                "predictor, no correlation structure and no hazard."
            )
        penalty, islands = laplacian.toarray(), sparse.csgraph.connected_components(laplacian)[0]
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


def _adjacency(context: Context) -> tuple[tuple[str, ...], sparse.csr_array]:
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
    pairs: list[tuple[int, int]] = []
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
        pairs += [(position[region], position[name]) for name in set(names) - {region}]
    places = tuple(np.array(pairs, np.int32).reshape(-1, 2).T)
    adjacent = sparse.csr_array((np.ones(len(pairs)), places), (len(regions),) * 2)
    for one, other in np.transpose((adjacent > adjacent.T).nonzero())[:1]:
        raise context.refuse(
            f"{regions[one]!r} lists {regions[other]!r} as a neighbour, but not the other way "
            "round. List each pair under both regions."
        )
    return (*context.levels, *regions[len(levels) :]), adjacent
