"""Whether numba can keep its compiled code, and a notice while it makes the user wait."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from bgam.progress import progress_bar


def can_cache() -> bool:
    """Tell whether numba has somewhere to keep compiled code.

    It tries ``NUMBA_CACHE_DIR``, the package's folder and the user's cache folder. If all are
    read-only, as in some containers, each process compiles for itself.
    """
    import numba

    try:
        numba.njit(can_cache, cache=True)
    except RuntimeError:
        return False
    return True


@contextmanager
def announce() -> Iterator[None]:
    """Show a running clock on standard error if the block has to compile anything.

    Code that is loaded from numba's cache starts no compilation, so it shows nothing.
    """
    from numba.core import event

    done = threading.Event()

    def tick() -> None:
        text = "bgam is compiling its numerical code, once for this installation: {elapsed}"
        with progress_bar(bar_format=text, file=sys.stderr) as bar:
            while not done.wait(2.0):
                bar.refresh()

    clock = threading.Thread(target=tick, daemon=True)

    class Listener(event.Listener):
        def on_start(self, _: event.Event) -> None:
            if clock.ident is None:
                clock.start()

        def on_end(self, _: event.Event) -> None:
            pass

    try:
        with event.install_listener("numba:run_pass", Listener()):
            yield
    finally:
        done.set()
        if clock.ident is not None:
            clock.join()
