"""How the compiled correlation code is built, and handed to the sampler as a C function."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba import types

from bgam.compiling import can_cache

# Sums may be reordered and fused; infinities and NaNs keep their meaning.
_OPTIONS: dict[str, Any] = {
    "cache": can_cache(),
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
}
_FLOATS = types.CPointer(types.float64)
_DENSITY = types.float64(types.CPointer(types.int64), *[_FLOATS] * 5)

jit = numba.njit(nogil=True, **_OPTIONS)

type Pointer = Any


@cache
def compiled(density: Callable[..., float]) -> Any:
    """Compile a log density of the form that `Series.kernel` describes, and keep it alive."""
    return numba.cfunc(_DENSITY, **_OPTIONS)(density)
