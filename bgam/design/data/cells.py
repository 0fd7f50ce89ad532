"""Columns that hold a matrix: an array of numbers in each cell."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like

from bgam.arrays import Floats
from bgam.errors import BgamError, listing

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")


def holds_arrays(values: pd.Series) -> bool:
    """Tell whether a column's first value is an array or a list. A tuple is a label."""
    if values.dtype.kind != "O" or isinstance(values.dtype, pd.CategoricalDtype | pd.StringDtype):
        return False
    first = next((cell for cell in values if is_list_like(cell) or not pd.isna(cell)), None)
    return is_list_like(first, allow_sets=False) and not isinstance(first, tuple | dict)


def as_matrix(name: str, values: pd.Series) -> Floats:
    """Stack the cells of a column. A missing cell becomes a row of NaN."""
    cells = values.to_numpy(dtype=object)
    present = ~pd.isna(cells)
    rows = [_entries(cell) for cell in cells[present]]
    shapes = [None if row is None else row.shape for row in rows]
    labels = values.index[present]
    if bad := [i for i, shape in enumerate(shapes) if shape is None or len(shape) != 1]:
        raise BgamError(
            f"Each cell of the matrix {name!r} must be a flat array of numbers, but row "
            f"{listing(labels[bad[:1]])} holds {cells[present][bad[0]]!r:.60}."
        )
    ((usual, _),) = Counter(shapes).most_common(1) or [((1,), 0)]
    assert usual is not None
    if bad := [i for i, shape in enumerate(shapes) if shape != usual]:
        raise BgamError(
            f"The cells of {name!r} differ in length: most have {usual[0]} "
            f"entries, but not rows {listing(labels[bad], 5)}. Pad a row with NaN to leave it out. "
            "To add up fewer entries in some rows, pad them with any value, and with 0 in by=."
        )
    matrix = np.full((len(cells), *usual), np.nan)
    if not matrix.shape[1]:
        raise BgamError(f"The cells of {name!r} are empty. Give each at least one number.")
    matrix[present] = rows or np.nan
    return matrix


def as_cells(matrix: Any, index: pd.Index | None = None) -> pd.Series:
    """Put each row of a matrix in a cell, leaving those that lack an entry missing."""
    cells = np.fromiter(matrix, object, len(matrix))
    if matrix.dtype.kind == "f" and matrix.ndim == 2:
        cells[np.isnan(matrix).any(axis=1)] = None
    return pd.Series(cells, index=index, dtype=object)


def _entries(cell: Any) -> Any:
    """Read a cell as floats; None if it is not numbers."""
    if type(cell) is np.ndarray and cell.dtype.kind in "biuf":
        return cell
    if isinstance(cell, np.ma.MaskedArray):
        cell = cell.tolist()
    if not is_list_like(cell, allow_sets=False) or isinstance(cell, dict):
        return None
    entries = np.fromiter(cell, object)
    if infer_dtype(entries, skipna=True) not in _NUMBERS and not pd.isna(entries).all():
        return None
    return np.where(pd.isna(entries), np.nan, entries).astype(float)
