"""The kernel's entry points, as C functions that numba compiles once and keeps on disk."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from numba import carray, cfunc, types

from bgam import symbolic
from bgam.compiling import can_cache
from bgam.engines.nuts.kernel.density import evaluate
from bgam.engines.nuts.kernel.native import call

_DOUBLES, _SIZE = types.CPointer(types.float64), types.uint64


def _compile() -> Any:
    # numba's cache watches this file alone, but its key includes a function's closure. A digest
    # there keeps an upgrade from running code that was compiled from older sources.
    folders = (Path(__file__).parent, Path(symbolic.__file__).parent)
    sources = b"".join(path.read_bytes() for f in folders for path in sorted(f.glob("*.py")))
    digest = int.from_bytes(hashlib.sha256(sources).digest()[:7])

    @cfunc(types.int64(_SIZE, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr), cache=can_cache())
    def log_density(dimension: int, point: Any, slope: Any, value: Any, record: Any) -> int:
        return evaluate(dimension, point, slope, value, record) + 0 * digest

    return log_density


log_density = _compile()


@cfunc(types.int64(_SIZE, _SIZE, _DOUBLES, _DOUBLES, types.voidptr), cache=can_cache())
def keep(dimension: int, kept: int, point: Any, out: Any, record: Any) -> int:
    """Store a draw as it is."""
    for i in range(np.int64(kept)):
        out[i] = point[i]
    return 0


@cfunc(
    types.void(types.int64, types.int64, types.int64, _DOUBLES, _DOUBLES, types.voidptr),
    cache=can_cache(),
)
def each(address: int, count: int, dimension: int, points: Any, out: Any, record: Any) -> None:
    """Call `log_density`, found at `address`, on many points without returning to Python."""
    xs, outs = carray(points, (count, dimension)), carray(out, (count, dimension))
    value = np.empty(1)
    for i in range(count):
        call(address, (np.uint64(dimension), xs[i], outs[i], value, record))
