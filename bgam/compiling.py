"""Where numba keeps its compiled code, and a notice while it makes the user wait."""

import hashlib
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from bgam.progress import progress_bar

PACKAGE = Path(__file__).parent

_redirecting = threading.RLock()
_ticking = threading.Lock()  # One clock serves nested blocks and other threads.


def cached(compiler: Callable[..., Any], function: Callable[..., Any], *sources: str) -> Any:
    """Apply one of numba's decorators, given all but ``cache=``, and keep its result on disk.

    numba watches a function's own file alone. `sources` names the package's folders that hold
    what it calls, and each version of them gets its own cache, so an upgrade runs no old code.
    """
    from numba import config

    with _redirecting:
        usual = config.CACHE_DIR
        config.CACHE_DIR = folder = _cache_folder(usual, sources)
        try:
            return compiler(cache=bool(folder))(function)
        finally:
            config.CACHE_DIR = usual


@cache
def _cache_folder(chosen: str, sources: tuple[str, ...]) -> str:
    """Try ``NUMBA_CACHE_DIR``, the package and the user's cache; "" if all are read-only."""
    paths = sorted(path for folder in sources for path in (PACKAGE / folder).glob("*.py"))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()[:12]
    user = os.getenv("XDG_CACHE_HOME") or os.getenv("LOCALAPPDATA") or "~/.cache"
    for place in filter(None, (chosen, str(PACKAGE / "__pycache__"), user)):
        # numba's own test uses tempfile, which on Windows retries a refusal almost without end.
        with suppress(OSError, RuntimeError):
            folder = Path(place, f"bgam-{digest}").expanduser()
            probe = folder / uuid.uuid4().hex
            probe.mkdir(parents=True)
            probe.rmdir()
            return str(folder)
    return ""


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
            if clock.ident is None and _ticking.acquire(blocking=False):
                clock.start()

        def on_end(self, _: event.Event) -> None:
            pass

    try:
        with event.install_listener("numba:run_pass", Listener()):
            yield
    finally:
        done.set()
        if clock.ident is not None:
            _ticking.release()
            clock.join()
