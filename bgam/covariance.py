"""The covariance of a normal approximation, in memory that is linear in the levels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bgam import limits
from bgam.arrays import Floats, Ints
from bgam.solvers.choice import Constraints, Inverter
from bgam.solvers.pattern import BATCH, Inverse, Pattern

# Beyond this many degrees of freedom a variance is as good as known.
MOST_DF = 1e9
# A variance among many rests on at least so many probes.
PROBES = 256
# The draws of a `Coupling` are kept, up to so many numbers but at least so many draws.
KEPT, FEWEST_DRAWS = 10_000_000, 500


@dataclass(frozen=True, eq=False, kw_only=True)
class Coupling:
    """The covariance of crossed effects and maps given all other coefficients, by its inverse.

    Attributes
    ----------
    mapping
        Takes the coordinates of the precision to all the coefficients.
    shapes, constraints
        Of its `Pattern`, and for its `Inverter`.
    upper
        Its upper triangle.
    inflation
        The scale's estimate over the criterion's, whose root `mapping` includes.
    """

    mapping: sparse.csr_array
    shapes: tuple[tuple[int, int], ...]
    upper: sparse.csr_array
    constraints: Constraints | None = None
    probes: int = 0
    inflation: float = 1.0

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def inverse(self) -> Inverse:
        """The covariance of the coordinates."""
        pattern = Pattern(self.shapes, [self.upper.tocoo().coords])
        return Inverter(pattern, self.constraints)(self.upper.data, max(4 * self.probes, PROBES))

    @cached_property
    def _draws(self) -> dict[tuple[int, int], np.ndarray]:
        return {}

    def draws(self, index: Ints | slice, seed: int, count: int) -> np.ndarray:
        """Return some coefficients by `count` draws. With very many levels, they recur."""
        size = self.upper.shape[0]
        if (seed, count) not in self._draws:
            kept = np.empty((size, min(count, max(KEPT // size, FEWEST_DRAWS))), np.float32)
            rng, step = np.random.default_rng([seed, 0, 2]), BATCH // size + 1
            for start in range(0, kept.shape[1], step):
                own = kept[:, start : start + step]
                own[:] = self.inverse.draw(rng, own.shape[1])
            self._draws[seed, count] = kept
        kept, mapping = self._draws[seed, count], self.mapping[index]
        used = np.unique(mapping.indices)
        return (mapping[:, used] @ kept[used]).take(np.arange(count), axis=1, mode="wrap")

    def given_rest(self, index: Ints | slice, columns: Floats) -> Floats:
        """Return ``columns' P columns``, for the precision ``P`` of one term's coefficients."""
        mapping, pattern = self.mapping[index], self.inverse.pattern
        own = np.zeros(pattern.size, bool)
        own[mapping.indices] = True
        # With the term's coordinates cut loose, the others' inverse is that of their own block.
        loose = own[pattern.rows] | own[pattern.columns]
        entries = np.where(loose, 1.0 * (pattern.rows == pattern.columns), self.upper.data)
        lifted = np.zeros((pattern.size, columns.shape[1]))
        lifted[own] = sparse.linalg.splu(mapping[:, own].tocsc()).solve(columns)
        pulls = pattern.times(self.upper.data, lifted)
        others = Inverter(pattern, self.constraints)(entries).solve(pulls * ~own[:, None])
        return lifted.T @ pulls - pulls.T @ others


@dataclass(frozen=True, eq=False, kw_only=True)
class Covariance:
    """A covariance matrix as ``factor @ factor.T + local @ local.T``, plus that of any `coupling`.

    Attributes
    ----------
    factor
        Dense, coefficients by few columns.
    local_index, local_roots
        For each subject, where its coefficients are (subjects by q) and a square root of their
        covariance given all the others (subjects by q by q). Both are empty without subjects.
    """

    factor: Floats
    local_index: Ints = field(default_factory=lambda: np.empty((0, 0), np.int64))
    local_roots: Floats = field(default_factory=lambda: np.empty((0, 0, 0)))
    coupling: Coupling | None = None

    @cached_property
    def local(self) -> sparse.csr_array:
        """The subjects' square roots as one sparse matrix with a row for each coefficient."""
        subjects, q = self.local_index.shape
        rows = np.repeat(self.local_index.ravel(), q)
        columns = np.repeat(np.arange(subjects * q).reshape(subjects, 1, q), q, axis=1).ravel()
        shape = (len(self.factor), subjects * q)
        return sparse.csr_array((self.local_roots.ravel(), (rows, columns)), shape=shape)

    def spread(
        self, matrix: Floats | sparse.csr_array, index: Ints | slice
    ) -> tuple[Floats, Floats]:
        """Return the variance of each row of ``matrix @ beta[index]``, and its row of `factor`."""
        rows = matrix @ self.factor[index]
        variance = np.vecdot(rows, rows)
        if self.local_index.size:
            variance += (sparse.csr_array(matrix) @ self.local[index]).power(2).sum(axis=1)
        if coupling := self.couples(index):
            variance += coupling.inverse.variances(
                sparse.csr_array(matrix) @ coupling.mapping[index]
            )
        return variance, rows

    def marginal(self, index: Ints | slice) -> tuple[Floats, Floats]:
        """Return the same for single coefficients."""
        return self.spread(sparse.eye_array(len(self.factor[index]), format="csr"), index)

    def couples(self, index: Ints | slice) -> Coupling | None:
        """Return the `coupling`, if it bears on any of some coefficients."""
        return self.coupling if self.coupling and self.coupling.mapping[index].nnz else None

    def _coupled_block(self, coupling: Coupling, index: Ints | slice) -> Floats:
        mapping = coupling.mapping[index]
        what = f"The joint covariance of {mapping.shape[0]:,} effects"
        limits.check_memory(64 * mapping.shape[0] * mapping.shape[1], what, "Ask for fewer.")
        return mapping @ coupling.inverse.solve(mapping.T.toarray(order="C"))

    def root(self, index: Ints | slice) -> Floats:
        """Return a lower-triangular square root of some coefficients' covariance."""
        local = self.local[index]
        wide = np.hstack([self.factor[index], local[:, np.unique(local.indices)].toarray()])
        if coupling := self.couples(index):
            values, vectors = np.linalg.eigh(self._coupled_block(coupling, index))
            wide = np.hstack([wide, vectors * np.sqrt(np.maximum(values, 0.0))])
        return np.linalg.qr(wide.T, mode="r").T

    def block(self, index: Ints | slice) -> Floats:
        """Return the covariance matrix of some coefficients."""
        factor, local = self.factor[index], self.local[index]
        block = factor @ factor.T + (local @ local.T).toarray()
        coupling = self.couples(index)
        return block + self._coupled_block(coupling, index) if coupling else block


@dataclass(frozen=True, eq=False, kw_only=True)
class SmallSample:
    """How a covariance moves with the errors in the estimated variances, which makes it Student's.

    The errors are independent standard normals, and each array has one entry for each.

    Attributes
    ----------
    scale
        The change in the log of the scale, and so of every variance.
    axes
        Orthonormal combinations of the columns of the covariance's factor, which span the
        coefficients outside random effects. There are none if only the scale is estimated.
    excess
        The further change in the covariance along `axes`: errors by axes by axes.
    powers
        For the family's dispersion parameter, the power of an SD that it varies as.
    effects
        For the SDs of random effects, the change in the log of the variance, and the most degrees
        of freedom that their levels can give.
    """

    scale: Floats
    axes: Floats
    excess: Floats
    powers: Mapping[str, float]
    effects: Mapping[str, tuple[Floats, float]] = field(default_factory=dict)

    def df(self, variance: Floats, rows: Floats) -> Floats:
        """Return Satterthwaite's degrees of freedom, given what `Covariance.spread` returns."""
        along = rows @ self.axes / np.sqrt(np.where(variance > 0, variance, np.inf))[:, None]
        changes = [np.vecdot(along @ excess, along) for excess in self.excess]
        return df_of(np.reshape(changes, (len(self.scale), len(rows))).T + self.scale)

    @cached_property
    def strata(self) -> Floats:
        """The change in the log variance along each of `axes`: axes by errors."""
        return np.diagonal(self.excess, axis1=1, axis2=2).T + self.scale


def df_of(changes: Floats) -> Floats:
    """Return the degrees of freedom of variances whose logs change so, along the last axis."""
    return np.maximum(2 / np.maximum(np.vecdot(changes, changes), 2 / MOST_DF), 1.0)
