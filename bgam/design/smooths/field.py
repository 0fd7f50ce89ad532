"""A smooth over many regions, which is kept as their effects and not turned into dense columns.

It is the same model as the dense smooth. Its coefficients are a `Field`, and then the contrasts
between islands, which have no penalty and are learned as any smooth's columns are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np
from scipy import sparse

from bgam import limits
from bgam.arrays import Floats, Ints
from bgam.bases.basis import find
from bgam.bases.lookup import Lookup
from bgam.design.data.covariate import Factor
from bgam.design.data.table import Table
from bgam.design.smooths.block import Block
from bgam.design.smooths.margin import Learner
from bgam.design.smooths.smooth_term import SmoothRequest, SmoothTerm
from bgam.design.terms.field import Field, SparseColumns
from bgam.design.terms.grouping import sparse_rows
from bgam.design.terms.term import Penalty
from bgam.solvers.choice import Constraints

# Up to this many regions, dense columns are about as quick.
MANY_REGIONS = 200


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldTerm(SmoothTerm):
    """A smooth whose `basis` and `transform` give only the columns after the regions' own."""

    effects: Field

    @classmethod
    def of(cls, islands: SmoothTerm, effects: Field, label: str, tau: float | None) -> "FieldTerm":
        """Put a field before a term's unpenalised columns."""
        width, precision = effects.size + islands.width, effects.precision.copy()
        precision.resize((width, width))
        given = {each.name: getattr(islands, each.name) for each in fields(islands)}
        given["names"] = tuple(f"{islands.label}.{number + 1}" for number in range(width))
        given["penalties"] = (Penalty(precision, effects.rank, label, fixed=tau),)
        return cls(**given, effects=effects)

    @property
    def field(self) -> Field:
        """The regions' effects."""
        return self.effects

    def regions(self, table: Table) -> Ints:
        """Return each row's region."""
        (region,) = self.covariates
        assert isinstance(region, Factor)
        return region.codes(table)

    def values(self, table: Table, derivative: Mapping[str, int] | None = None) -> Floats:
        """Return each row's indicator of its region, and its island's contrasts."""
        codes, size = self.regions(table)[:, None], self.effects.size
        flat = any((derivative or {}).values())
        values = np.hstack(
            [np.ones(codes.shape), self.functions.evaluate(codes.astype(float), (0,))]
        )
        columns = np.hstack([codes, np.tile(np.arange(size, self.width), (len(codes), 1))])
        return SparseColumns(sparse_rows(values * (not flat), columns, self.width))  # type: ignore[return-value]


def may_be_field(request: SmoothRequest) -> bool:
    """Tell whether a smooth is of a factor's neighbours, with no argument that needs columns."""
    basis = find(request.options.get("bs"))
    given = {name for name, value in request.options.items() if value not in (None, False, -1)}
    return (
        request.function == "s"
        and basis is not None
        and basis.has_neighbours
        and [type(each) for each in request.covariates] == [Factor]
        and not (request.by or request.grouping or request.matrices)
        and given <= {"bs", "tau", *basis.options}
    )


def field_block(learner: Learner, select: bool) -> tuple[Field, Block] | None:
    """Learn a map's field and its islands' contrasts; None if it is better left as columns."""
    request = learner.request
    if not may_be_field(request):
        return None
    context = learner.context([0], request.options)
    regions, penalty = learner.basis_class(request.options["bs"]).neighbours(context)
    count, islands = sparse.csgraph.connected_components(penalty)
    few = limits.BASIS_SIZE if learner.choices is None else MANY_REGIONS
    if len(regions) <= few or (select and count > 1):
        return None
    learner.regions[0] = regions
    shares = np.bincount(context.x[:, 0].astype(int), context.counts, len(regions))
    shares /= shares.sum()
    table = np.eye(context.limit(count))[islands] / np.sqrt(np.bincount(islands))
    block = Block(Lookup(table), np.eye(count), (), np.eye(count)).constrained(shares @ table, 0.0)[
        0
    ]
    columns = np.linalg.qr(np.column_stack([shares, table @ block.transform]))[0]
    pins = np.unique(islands, return_index=True)[1]
    return Field.scaled(penalty, Constraints(columns, pins), shares), block
