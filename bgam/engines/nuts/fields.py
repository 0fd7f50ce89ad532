"""A large map's stage, whose sparse factor is interpolated between some values of the SDs.

The field's curvature is ``diag(information) + weight * S``. Its factor depends mostly on the ratio
of the two parts, the *stiffness*. The information is what the later stages leave of the rows', so
it moves with one of their variances, as a rule that of the regions' own effects.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.sparse.csgraph import connected_components

from bgam import symbolic as sym
from bgam.arrays import Floats, Ints
from bgam.engines.nuts.crossing import Crossing
from bgam.engines.nuts.kernel import records
from bgam.solvers.direct import unpivoted

# The tables reach so many SDs from the anchor, and have knots at most so far apart.
REACH, SPACING = 4.5, 1.25
# In the log of a variance, they end within these distances above the anchor and below it.
LOOSEST, STIFFEST = 4.0, 9.0
# Entries of the factor that never reach this size are left out.
NEGLIGIBLE = 3e-4
# A region without rows gets this share of the mean information.
FLOOR = 1e-6


class _Axis:
    """Quadratic splines with even knots, and the nodes at which they interpolate."""

    def __init__(self, low: float, high: float) -> None:
        pieces = max(int(np.ceil((high - low) / SPACING)), 1)
        self._low, self._step, self._pieces = low, max(high - low, 1e-3) / pieces, pieces
        places = np.r_[0, np.arange(pieces) + 0.5, pieces]
        self.nodes = low + self._step * places
        values = BSpline.design_matrix(places, np.arange(-2.0, pieces + 3), 2).toarray()
        self.fitting = np.linalg.inv(values)

    def place(self, value: Any) -> Any:
        """Return the position among the knots, which stops at their ends."""
        return -sym.maximum(-sym.maximum((value - self._low) / self._step, 0.0), -self._pieces)


class FieldStage:
    """A crossing's map, given its `number` among them.

    Attributes
    ----------
    order, precision
        The layout positions in the order of elimination, and the prior's ``S`` in that order.
    """

    def __init__(self, crossing: Crossing, number: int) -> None:
        part, field = crossing.components.fields[number]
        self.crossing, self.group = crossing, len(crossing.factors) + number
        self.weight = part.weights.start
        self._sorted = np.argsort(_factor(field.precision, np.ones(field.size), True).perm_c)
        self.order = part.index[self._sorted, 0]
        self.precision = sparse.csr_array(field.precision[self._sorted][:, self._sorted])
        count, self._islands = connected_components(self.precision, directed=False)
        self._members = sparse.eye_array(count, format="csr")[self._islands].T
        own = field.constraints[self._sorted]
        self._levels = np.linalg.solve((self._members @ own).T, own.T)

    def _information(self, weights: Floats) -> Floats:
        own = self.crossing.eliminate(weights)[0][self.group].ravel()[self._sorted]
        return own + FLOOR * (own.mean() or 1.0)

    def pack(
        self,
        weights: list[Any],
        scale: Any,
        spread: Callable[[Any], tuple[float, float]],
        first: int,
        scalars: int,
        prior: records.Coupling,
    ) -> tuple[records.Field, list[Any], Any]:
        """Return the record, its scalars, and a part of the log density.

        `weights` and `scale` are expressions, and `spread` gives the value of any such at the
        anchor with its SD. `first` and `scalars` are the record's.
        """
        central = np.array([spread(weight)[0] for weight in weights])
        information = self._information(central)
        left, across, moved = self._second_axis(weights, spread, central)
        totals = [np.log(self._information(moved(node)).sum()) for node in across.nodes]
        rate = (totals[-1] - totals[0]) / (across.nodes[-1] - across.nodes[0])
        stiffness = sym.log(weights[self.weight]) - rate * left
        middle, sd = spread(stiffness)
        # A wide posterior has a long tail towards a variance of zero.
        high = middle + min(sd * (REACH + 8 * sd), STIFFEST)
        along = _Axis(middle - min(REACH * sd, LOOSEST), high)

        mean, regression = self.crossing.conditional(central)
        centre, regression = mean[self.crossing.border], regression[self.order]
        shares = information / (self._members @ information)[self._islands]
        tables = []
        for node in across.nodes:
            at = moved(node)
            own = self._information(at)
            for ratio in along.nodes:
                at[self.weight] = np.exp(ratio + rate * node)
                tables.append(self._table(at, own, centre, regression))
        table = np.reshape(tables, (len(across.nodes), len(along.nodes), -1))
        table = np.einsum("ai,bj,jik->abk", along.fitting, across.fitting, table, optimize=True)

        scaled = self.precision * np.exp(rate * spread(left)[0])
        lowers = [_factor(scaled * np.exp(node), information).L for node in along.nodes]
        pattern = sparse.tril(sum(abs(lower) > NEGLIGIBLE for lower in lowers), -1, "csc")
        rows, columns = pattern.indices, np.repeat(np.arange(len(shares)), np.diff(pattern.indptr))
        entries = np.array([sparse.csr_array(lower.T)[columns, rows] for lower in lowers])
        record = records.Field(
            first,
            scalars,
            pattern.indptr.astype(np.int64),
            rows.astype(np.int32),
            (along.fitting @ entries).astype(np.float32),
            np.ascontiguousarray(table.reshape(-1, table.shape[2])),
            np.ascontiguousarray(regression.T),
            centre,
            self._islands.astype(np.int64),
            np.ascontiguousarray(self._levels),
            shares,
            prior,
        )
        # Beyond the tables the prior has all the say, and the field shrinks with its SD.
        beyond, weight = sym.maximum(stiffness - along.nodes[-1], 0.0), weights[self.weight]
        places = [along.place(stiffness), across.place(left)]
        factors = [scale * sym.exp(beyond * -0.5), sym.exp(-beyond), weight / (scale * scale)]
        rank = len(shares) - len(self._levels)
        return record, [*places, *factors], (sym.log(weight) - beyond) * (rank / 2)

    def _second_axis(
        self, weights: list[Any], spread: Callable[[Any], tuple[float, float]], central: Floats
    ) -> tuple[Any, _Axis, Callable[[float], Floats]]:
        """Choose the later variance that moves the information most.

        Returns the log of the share that it leaves to a typical level, its axis, and the function
        from that to all the weights.
        """
        crossing, information = self.crossing, self._information(central)
        later: Ints = np.concatenate([np.empty(0, np.int64), *map(np.ravel, crossing.factors)])
        diagonals, changes = crossing.components.diagonals[:, later], {}
        for j in np.flatnonzero(diagonals.any(axis=1)):
            at = central.copy()
            at[j] *= np.exp(-min(2 * spread(sym.log(weights[j]))[1], LOOSEST))
            changes[j] = np.abs(self._information(at) - information).sum()
        if not changes:
            return 0.0, _Axis(0.0, 0.0), lambda _: central.copy()
        j = max(changes, key=changes.__getitem__)
        held = diagonals[j] > 0
        sizes = crossing.system.diagonal()[later[held]] / diagonals[j, held]
        typical = max(sizes @ sizes, 1e-300) / max(sizes.sum(), 1e-150)

        def moved(left: float) -> Floats:
            at = central.copy()
            at[j] = typical / max(np.expm1(-left), FLOOR)
            return at

        middle, sd = spread(sym.log(weights[j]))
        ends = middle + np.array([-min(REACH * sd, LOOSEST), sd * (REACH + 8 * sd)])
        axis = _Axis(*-np.log1p(typical * np.exp(-ends)))
        return -sym.log1p(typical / weights[j]), axis, moved

    def _table(
        self, weights: Floats, information: Floats, centre: Floats, regression: Floats
    ) -> Floats:
        """Return a row of `records.Field.tables`, at one node."""
        penalty = self.precision * weights[self.weight]
        pivots = _factor(penalty, information).U.diagonal()
        mean, own = self.crossing.conditional(weights)
        mean = mean + own @ (centre - mean[self.crossing.border])
        pulls = penalty @ regression + information[:, None] * regression
        sizes = np.einsum("ij,ij->j", pulls, regression)
        gains = np.einsum("ij,ij->j", pulls, own[self.order]) / np.maximum(sizes, 1e-300)
        levels = np.log(self._members @ information)
        return np.concatenate([-np.log(pivots) / 2, mean[self.order], gains, levels])


def _factor(penalty: sparse.csr_array, information: Floats, reorder: bool = False) -> Any:
    return unpivoted(sparse.csc_array(penalty + sparse.diags_array(information)), reorder)
