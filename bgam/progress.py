"""Progress bars that work in a terminal and in any notebook."""

from typing import Any

from bgam.threads import quietly


def progress_bar(**options: Any) -> Any:
    """Return a tqdm bar that leaves nothing behind: a widget if there are widgets, else text."""
    # Without ipywidgets tqdm warns on import, even if no bar is ever shown. Its text bar will do.
    with quietly():
        from tqdm.auto import tqdm

    return tqdm(leave=False, **options)
