"""Run seeded tasks, here or on an executor, so that the results depend on the seed alone."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, as_completed

import numpy as np

from bgam.errors import BgamError
from bgam.progress import progress_bar


def task_seed(seed: int, number: int) -> int:
    """Return the seed of one task, which does not depend on what other tasks there are."""
    return int(np.random.default_rng([seed, number]).integers(2**63))


def check_executor(executor: object) -> None:
    """Refuse what is neither None nor an executor."""
    if executor is not None and not isinstance(executor, Executor):
        raise BgamError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}. "
            "For Dask, pass client.get_executor()."
        )


def run_tasks[Task, Result](
    function: Callable[[Task, int], Result],
    tasks: Mapping[int, Task],
    *,
    seed: int,
    executor: Executor | None,
    progressbar: bool,
    title: str,
) -> Iterator[tuple[int, Result]]:
    """Yield each task's number and ``function(task, its seed)``, as the tasks finish.

    Without an executor they run in this process, one after the other. If a task raises, or the
    caller stops, those that have not started are cancelled. The executor is left running.
    """
    quiet = not (progressbar and tasks)
    with progress_bar(total=len(tasks), desc=title, unit="fit", disable=quiet) as bar:
        if executor is None:
            for number, task in tasks.items():
                yield number, function(task, task_seed(seed, number))
                bar.update()
            return
        futures = {}
        try:
            for number, task in tasks.items():
                futures[executor.submit(function, task, task_seed(seed, number))] = number
            for future in as_completed(futures):
                yield futures.pop(future), future.result()
                bar.update()
        finally:
            for future in futures:
                future.cancel()
