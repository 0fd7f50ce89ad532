"""The cores, and how to change the process's settings safely from a thread."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

_changing = threading.Lock()
_quiet_threads: list[int] = []
_filters = ExitStack()


def available_cores() -> int:
    """Return the number of cores that this process may use."""
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit the numerical libraries to one thread, for a ``with`` block."""
    # A library that another block has limited is left to it: we would "restore" that limit.
    with _changing:
        free = [each.filepath for each in _libraries().lib_controllers if each.num_threads != 1]
        limit = _libraries().select(filepath=free).limit(limits=1) if free else nullcontext()
    with limit:
        yield


class _ByThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return threading.get_ident() in _quiet_threads


class _Silenced(Warning, metaclass=_ByThread):
    """The category of every warning that is issued inside `quietly`, and of no other."""


@contextmanager
def quietly() -> Iterator[None]:
    """Ignore the warnings of this thread alone.

    The filters belong to the process, and each ``catch_warnings`` puts back the ones that it
    found. So blocks that overlap share one, which the last of them ends.
    """
    with _changing:
        if not _quiet_threads:
            _filters.enter_context(warnings.catch_warnings())
        _quiet_threads.append(threading.get_ident())
        if _Silenced not in (first[2] for first in warnings.filters[:1]):
            warnings.simplefilter("ignore", _Silenced)
    try:
        yield
    finally:
        with _changing:
            _quiet_threads.remove(threading.get_ident())
            if not _quiet_threads:
                _filters.close()


@cache
def _libraries() -> Any:
    # Finding the loaded libraries takes longer than a small fit.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
