"""Send a study's functions to other processes, and start such processes on this machine."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import IO, Any, cast

from bgam.bases import registered
from bgam.errors import BgamError

# The last is for Apple's Accelerate, which threadpoolctl cannot limit once a process has begun.
LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from bgam.studies.workers import serve; serve()"
)
HERE_INSTEAD = "Or pass workers=1 to run in this process."


class Portable:
    """A function that plain pickle can send, even if it holds lambdas or a notebook's code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        """Call the function."""
        return self.function(*arguments)

    @cached_property
    def _payload(self) -> bytes:
        import cloudpickle

        # A formula names a basis only in text, so pickling would not find the user's own.
        bases = [basis for basis in registered().values() if basis.__module__ == "__main__"]
        try:
            return cloudpickle.dumps((self.function, bases))
        except (TypeError, pickle.PicklingError) as error:
            raise BgamError(
                f"The study's functions cannot be sent to another process: {error}. Make that "
                f"object inside the function that uses it. {HERE_INSTEAD}"
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._payload,)


@lru_cache(maxsize=1)
def _received(payload: bytes) -> Portable:
    function, bases = pickle.loads(payload)
    for basis in bases:
        basis.__init_subclass__()
    return Portable(function)


class LocalProcesses(ThreadPoolExecutor):
    """An executor in which each thread hands its calls to a new Python process of its own.

    `multiprocessing` would either fork, which is unsafe once a sampler's threads have run, or
    run the user's script again in every worker. These workers do neither.
    """

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._own = threading.local()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._starting = threading.Lock()
        self._ended = False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Schedule a call."""
        return super().submit(self._call, fn, args, kwargs)

    def _call(self, *call: Any) -> Any:
        message = pickle.dumps(pickle.dumps(call))
        with self._starting:
            if not (self._ended or hasattr(self._own, "process")):
                self._own.process = subprocess.Popen(
                    [sys.executable, "-P", "-c", START],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | dict.fromkeys(LIMITS, "1"),
                )
                self._processes.append(self._own.process)
                message = pickle.dumps(sys.path) + message
        process = self._own.process
        try:
            process.stdin.write(message)
            process.stdin.flush()
            result, error = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            error = f"it ended with code {process.wait()}. If memory ran out, use fewer workers"
        if error:
            raise BgamError(f"A worker could not run the study: {error}. {HERE_INSTEAD}")
        return result

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the workers at once, so that an interruption need not wait for their fits."""
        with self._starting:
            self._ended = True
            for process in self._processes:
                process.kill()
        super().shutdown(cancel_futures=True)
        for process in self._processes:
            process.wait()
            for pipe in (process.stdout, process.stdin):
                with suppress(OSError):
                    cast(IO[bytes], pipe).close()


def serve() -> None:
    """Answer calls on standard input until it closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # What the user's functions print must stay out of the answers.
    answers, sys.stdout = os.fdopen(os.dup(1), "wb"), sys.stderr
    os.dup2(2, 1)
    with suppress(EOFError, BrokenPipeError), answers:
        while True:
            call = pickle.load(sys.stdin.buffer)
            try:
                function, arguments, keywords = pickle.loads(call)
                answer = function(*arguments, **keywords), ""
            except Exception as error:  # Unpickling imports the user's modules.
                answer = None, f"{type(error).__name__}: {error}"
            pickle.dump(answer, answers)
            answers.flush()
