"""How many cores there are, and how to keep BLAS to one of them."""

import os
from contextlib import AbstractContextManager
from functools import cache
from typing import Any


def available_cores() -> int:
    """Return the number of cores that this process may use."""
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit the numerical libraries to one thread, for a ``with`` block."""
    return _libraries().limit(limits=1)


@cache
def _libraries() -> Any:
    # Finding the loaded libraries takes longer than a small fit.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
