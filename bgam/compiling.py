"""Tell the user when numba is about to keep them waiting."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def announce() -> Iterator[None]:
    """Show a running clock on standard error if the block has to compile anything.

    Code that is loaded from numba's cache starts no compilation, so it shows nothing.
    """
    from numba.core import event

    done = threading.Event()

    def tick() -> None:
        from tqdm.auto import tqdm

        text = "bgam is compiling its numerical code, once for this installation: {elapsed}"
        with tqdm(bar_format=text, file=sys.stderr, leave=False) as bar:
            while not done.wait(0.5):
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
