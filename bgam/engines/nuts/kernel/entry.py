"""The kernel's entry points, as C functions that numba compiles once and keeps on disk."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import carray, cfunc, types

from bgam.compiling import cached
from bgam.engines.nuts.kernel.density import evaluate
from bgam.engines.nuts.kernel.native import call

_DOUBLES, _SIZE = types.CPointer(types.float64), types.uint64


def _entry(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    sources = ("engines/nuts/kernel", "symbolic")
    return lambda function: cached(partial(cfunc, signature), function, *sources)


@_entry(types.int64(_SIZE, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr))
def log_density(dimension: int, point: Any, slope: Any, value: Any, record: Any) -> int:
    """Write the log density at a point and its gradient."""
    return evaluate(dimension, point, slope, value, record)


@_entry(types.int64(_SIZE, _SIZE, _DOUBLES, _DOUBLES, types.voidptr))
def keep(dimension: int, kept: int, point: Any, out: Any, record: Any) -> int:
    """Store a draw as it is."""
    for i in range(np.int64(kept)):
        out[i] = point[i]
    return 0


@_entry(types.void(types.int64, types.int64, types.int64, _DOUBLES, _DOUBLES, types.voidptr))
def each(address: int, count: int, dimension: int, points: Any, out: Any, record: Any) -> None:
    """Call `log_density`, found at `address`, on many points without returning to Python."""
    xs, outs = carray(points, (count, dimension)), carray(out, (count, dimension))
    value = np.empty(1)
    for i in range(count):
        call(address, (np.uint64(dimension), xs[i], outs[i], value, record))
