"""Progress bars that work in a terminal and in any notebook."""

import warnings
from typing import Any


def progress_bar(**options: Any) -> Any:
    """Return a tqdm bar that leaves nothing behind: a widget if there are widgets, else text."""
    from tqdm import TqdmWarning

    # Without ipywidgets tqdm warns on import, even if no bar is ever shown. Its text bar will do.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TqdmWarning)
        from tqdm.auto import tqdm

    return tqdm(leave=False, **options)
