"""Long work in parts, and progress bars that work in a terminal and in any notebook."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from time import monotonic
from typing import Any

import numpy as np

from bgam.threads import available_cores, one_blas_thread, quietly

PATIENCE = 2.0  # The seconds before a call shows its progress.
MOST_THREADS = 8


def progress_bar(**options: Any) -> Any:
    """Return a tqdm bar that leaves nothing behind: a widget if there are widgets, else text."""
    # Without ipywidgets tqdm warns on import, even if no bar is ever shown. Its text bar will do.
    with quietly():
        from tqdm.auto import tqdm

    return tqdm(leave=False, **options)


def tracked[T](parts: Iterable[T], total: int, progressbar: bool = True) -> Iterator[T]:
    """Yield the parts of some work, with a bar from the time that it proves slow."""
    if total > 1:
        # glibc keeps freed memory up to twice the largest block that it has seen, of at most
        # 32 MiB. Otherwise each part gets fresh pages, which can take longer than its arithmetic.
        np.empty(32_000_000, np.uint8)
    start, rest = monotonic(), iter(parts)
    for done, part in enumerate(rest, 1):
        yield part
        if progressbar and done < total and monotonic() - start > PATIENCE:
            yield from progress_bar(iterable=rest, initial=done, total=total, desc="Computing")


def in_threads[T](
    work: Callable[[T], None], parts: Sequence[T], beyond: float, progressbar: bool = True
) -> None:
    """Work through the parts, on several threads if there are more than `beyond`."""

    def done() -> Generator[None]:
        # The first is done alone, as it fills the caches that the others share.
        alone = 1 if len(parts) > beyond else len(parts)
        yield from map(work, parts[:alone])
        if parts[alone:]:
            with (
                one_blas_thread(),
                ThreadPoolExecutor(min(available_cores(), MOST_THREADS)) as pool,
            ):
                yield from pool.map(work, parts[alone:])

    # Closing cancels the parts that have not started, as after Ctrl-C.
    with closing(done()) as steps:
        list(tracked(steps, len(parts), progressbar))


@contextmanager
def waiting(title: str) -> Iterator[None]:
    """Show a running clock if a block or a function, which has no parts to count, proves slow."""
    done = threading.Event()

    def tick() -> None:
        if not done.wait(PATIENCE):
            with progress_bar(desc=title, bar_format="{desc}: {n} s", initial=int(PATIENCE)) as bar:
                while not done.wait(1.0):
                    bar.update()

    clock = threading.Thread(target=tick, daemon=True)
    clock.start()
    try:
        yield
    finally:
        done.set()
        clock.join()
