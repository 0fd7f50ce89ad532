"""A model as the kernel reads it.

Vectors over the coefficients run stage after stage. A stage holds its border's p, then its
subjects' q by G: the subjects run along the last axis everywhere, so that each small-matrix step
is one SIMD loop over them.
"""

from typing import Any, NamedTuple, get_type_hints

import numpy as np
from numba import types
from numpy.typing import NDArray

from bgam.arrays import Floats, Ints

type Vector = Floats
type Matrix = Floats
type Cube = Floats
type ShortCube = NDArray[np.float32]
type ShortMatrix = NDArray[np.float32]
type IntVector = Ints
type ShortIntVector = NDArray[np.int32]
type IntMatrix = Ints
type ShortIntMatrix = NDArray[np.int32]

# What the likelihood is made of.
INTEGRATED, INDEPENDENT, CORRELATED, LATENT, EXTERNAL = range(5)


class Code(NamedTuple):
    """A `bgam.symbolic.program.Program`."""

    code: IntMatrix
    constants: Vector
    registers: int
    outputs: IntVector


class Hyper(NamedTuple):
    """The hyperparameters: ``z = centre + root @ x``, and what depends on them.

    `forward` maps z to the *values*. The first `weights` of them are the components' weights times
    ``scale**2``, and the scalars of each `Field` and of the packed `Levels` in each row of
    `others`. Then come ``scale``, the scalars of the rows, and those of the series. `backward` maps
    z and the derivatives in the values to
    the rest of the log density and its derivatives in z.
    """

    centre: Vector
    root: Matrix
    forward: Code
    backward: Code
    weights: int
    others: IntMatrix


class Adjustment(NamedTuple):
    """A fixed linear map of the standard normals that give the coefficients and any process.

    Unless `lean` is empty, ``x @ lean`` is added to them. Then those from `first` on grow by
    `stretches` along each of the orthonormal rows of `directions`.
    """

    lean: Matrix
    first: int
    directions: Matrix
    stretches: Vector


class Levels(NamedTuple):
    """Coefficients whose prior is not normal, at `places`: columns by levels.

    Each program reads one level's part of a source, a target and `shares`, then so many `scalars`
    from the `first` of the values on. It gives the new target and, but for `bend`, a part of the
    log density with its derivatives in the scalars. `bend` maps standard normals to those of the
    transport, `ratio` corrects the prior, and `unbend` reverses `bend`. An empty one does nothing.
    """

    places: IntMatrix
    shares: Matrix
    first: int
    scalars: int
    bend: Code
    ratio: Code
    unbend: Code


class Precision(NamedTuple):
    """The prior precision of the border and, after it, of any one subject.

    Each row of `places` has an entry's row, its column (at most the row) and its weight.
    `starts` divides the matrix into its diagonal blocks.
    """

    places: IntMatrix
    entries: Vector
    starts: IntVector


class Frozen(NamedTuple):
    """``X'WX``, with ``X'Wz`` as a last row of the border and of `cross`, and ``z'Wz``.

    `border` is p + 1 square, `cross` is (p + 1) q by G and `local` is q q by G.
    """

    border: Matrix
    cross: Matrix
    local: Matrix
    width: int


class Coupling(NamedTuple):
    """What the earlier stages' coefficients take away from a stage's ``X'Wz``.

    `dense` has a row for each coefficient of the first stage. The others' are a sparse matrix,
    compressed by the stage's own coefficients.
    """

    dense: Matrix
    starts: IntVector
    columns: ShortIntVector
    entries: Vector


class Reweighted(NamedTuple):
    """Rows whose weights follow the first stage, and which replace a border's `Frozen` part.

    `columns` is p + 1 by n, with ``z`` last, and times the root of ``W`` at the anchor. The logs of
    the factors on that root are `shifts`, less the `coupling` times the first stage.
    """

    columns: Matrix
    shifts: Matrix
    coupling: Coupling


class StageArrays(NamedTuple):
    """A `bgam.engines.nuts.stages.Stage`, whose coefficients start at `first`."""

    first: int
    precision: Precision
    frozen: Frozen
    coupling: Coupling
    rotation: Matrix
    reweighted: Reweighted


class Field(NamedTuple):
    """A map's n regions, whose effects start at `first` and whose `scalars` start among the values.

    Each row of `factors` has one B-spline's part of ``L`` below its unit diagonal, compressed by
    columns. Each row of `tables` has one product of B-splines' part of four things: the logs of
    ``D^-1/2``, the mean where the border is at its `centre`, a gain for each row of the
    `regression` on the border, and the log precision of each island's mean under `shares`.
    `levels` gives what must be taken from each of the `islands` to meet the constraints.
    """

    first: int
    scalars: int
    starts: IntVector
    columns: ShortIntVector
    factors: ShortMatrix
    tables: Matrix
    regression: Matrix
    centre: Vector
    islands: IntVector
    levels: Matrix
    shares: Vector
    prior: Coupling


class RowArrays(NamedTuple):
    """The rows.

    `tiles` holds the ungrouped columns, tile by column by row; those of predictor k start at
    ``starts[k]``, a multiple of 4, and `dense` gives their coefficients. A large design is in
    `short_tiles` instead. They multiply the coefficients' distance from a `centre`, whose own
    effect is in `offsets`. Each grouped column has a predictor and, in every row, a coefficient
    and a value; unless that `varies`, only the first tile's are read. `density` maps the
    predictors, `data` and the scalars to the log density and its derivatives in the predictors and
    the scalars.
    """

    tiles: Cube
    short_tiles: ShortCube
    starts: IntVector
    dense: IntVector
    centre: Vector
    predictors: IntVector
    coefficients: ShortIntMatrix
    values: Matrix
    varies: IntVector
    offsets: Matrix
    data: Matrix
    density: Code


class Serial(NamedTuple):
    """A correlation structure.

    For correlated errors, `address` is its compiled density, `ints` and `floats` are that
    function's own data, and `working` holds the response and the roots of its weights. For a
    latent process, `ints` is the rows' order in time, `floats` the gaps before them, and
    `working` is the anchor's.
    """

    address: int
    ints: IntVector
    floats: Vector
    working: Matrix


class LinearMap(NamedTuple):
    """Some inputs of an `External` density, from `start` on.

    They are `offset`, less the `coupling` times the coefficients from `first` on.
    """

    start: int
    first: int
    coupling: Coupling
    offset: Matrix


class External(NamedTuple):
    """A log density that was compiled elsewhere, and that also writes its gradient.

    It takes one vector: `size` numbers from the packed `LinearMap` in each row of `maps`, then
    the scalars.
    """

    address: int
    size: int
    maps: IntMatrix


class Bend(NamedTuple):
    """A map of the coefficients at `places`, between their prior and the likelihood.

    `forward` takes them to a further term of the log density, and to their new values. `backward`
    takes them and the derivatives in those values to the derivatives in them.
    """

    places: IntVector
    forward: Code
    backward: Code


class Record(NamedTuple):
    """Everything. With `only_map` set, the kernel returns coefficients in place of a gradient.

    There are `size` coefficients, and each row of `stages` is a packed `StageArrays`. The packed
    `fields` come after the first stage, and each keeps up to `kept` numbers for the way back.
    """

    only_map: int
    kind: int
    size: int
    blas: IntVector
    functions: IntVector
    hyper: Hyper
    adjustment: Adjustment
    stages: IntMatrix
    fields: IntMatrix
    kept: int
    design: RowArrays
    serial: Serial
    external: External
    bend: Bend


_PLAIN = {
    int: types.int64,
    Vector: types.float64[::1],
    Matrix: types.float64[:, ::1],
    Cube: types.float64[:, :, ::1],
    ShortCube: types.float32[:, :, ::1],
    ShortMatrix: types.float32[:, ::1],
    IntVector: types.int64[::1],
    ShortIntVector: types.int32[::1],
    IntMatrix: types.int64[:, ::1],
    ShortIntMatrix: types.int32[:, ::1],
}


def blank(hint: Any) -> Any:
    """Return a record that holds nothing, for a part that a model does not have."""
    if hint in _PLAIN:
        return 0 if hint is int else np.empty((0,) * _PLAIN[hint].ndim)
    return hint(*map(blank, get_type_hints(hint).values()))


def _numba_type(hint: object) -> types.Type:
    if hint in _PLAIN:
        return _PLAIN[hint]
    return types.NamedTuple([_numba_type(field) for field in get_type_hints(hint).values()], hint)


RECORD, STAGE, FIELD = map(_numba_type, (Record, StageArrays, Field))
MAP, LEVELS = map(_numba_type, (LinearMap, Levels))
