"""How the compiled correlation code is built, and handed to the sampler as a C function."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
from numba import types
from numba.extending import register_jitable

from bgam.compiling import cached

# Sums may be reordered and fused; infinities and NaNs keep their meaning.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
}
_FLOATS = types.CPointer(types.float64)
_DENSITY = types.float64(types.CPointer(types.int64), *[_FLOATS] * 5)
_SOURCES = ("correlation", "correlation/algebra")

# For a function that is compiled as a part of its callers.
included = register_jitable(**_OPTIONS)

type Pointer = Any


def jit(function: Callable[..., Any]) -> Any:
    """Compile a function when it is first called."""
    return cached(partial(numba.njit, nogil=True, **_OPTIONS), function, *_SOURCES)


@cache
def compiled(density: Callable[..., float]) -> Any:
    """Compile a log density of the form that `Series.kernel` describes, and keep it alive."""
    return cached(partial(numba.cfunc, _DENSITY, **_OPTIONS), density, *_SOURCES)
