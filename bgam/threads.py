"""How many cores there are, how to share work among them, and how to keep BLAS to one."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

MOST_THREADS = 8


def available_cores() -> int:
    """Return the number of cores that this process may use."""
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit the numerical libraries to one thread, for a ``with`` block."""
    return _libraries().limit(limits=1)


def in_threads[T](work: Callable[[T], None], parts: Sequence[T], beyond: float) -> None:
    """Work through the parts, on several threads if there are more than `beyond`."""
    # The first is done alone, as it fills the caches that the others share.
    alone = 1 if len(parts) > beyond else len(parts)
    for part in parts[:alone]:
        work(part)
    if parts[alone:]:
        with one_blas_thread(), ThreadPoolExecutor(min(available_cores(), MOST_THREADS)) as pool:
            list(pool.map(work, parts[alone:]))


@cache
def _libraries() -> Any:
    # Finding the loaded libraries takes longer than a small fit.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
