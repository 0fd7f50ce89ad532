"""The names of variables and dimensions, shared by the PyMC model and a fit's `DataTree`."""

import json
import zlib

import numpy as np
import pandas as pd

from bgam.specification import Specification

SAMPLE_DIMS = ("chain", "draw")
MODEL_ID, DESIGN_ID = "model_id", "design_id"
# The attribute in which bgam's own draws list the terms whose prior was replaced.
REPLACED = "replaced_priors"
_DIMENSIONS = {"beta": "coef", "tau": "penalty", "corr": "pair", "latent": "row"}


def dimension_of(variable: str) -> str:
    """Return the dimension that holds a variable's labels."""
    return _DIMENSIONS.get(variable, f"{variable}_label")


def variable_name(name: str, label: str | None) -> str:
    """Name the variable for one term or parameter. PyMC allows no slash, and nutpie no comma."""
    if label is None:
        return name
    return f"{name}_{label}".replace("/", "\N{DIVISION SIGN}").replace(",", ";")


def predictor_name(predictor: str) -> str:
    """Name the variable that holds a linear predictor."""
    return variable_name("eta", None if predictor == "mu" else predictor)


def model_id(spec: Specification) -> int:
    """Return a checksum of what the draws' labels do not show: the likelihood and the response."""
    family = spec.family
    text = repr(
        [family.name, family.link.name, *(p.key for p in spec.parameters), *spec.fixed.items()]
    )
    return zlib.crc32(text.encode() + spec.response.y.astype("<f4").tobytes()) >> 1


def design_id(spec: Specification) -> float:
    """Return a number that changes with the terms' columns."""
    weights = np.sin(np.arange(spec.design.size) + 1.0)
    return float(np.std(spec.design.linear_predictor("mu", weights)))


def draws_attributes(spec: Specification | None, method: str) -> dict[str, str]:
    """Return the attributes of a posterior group that bgam made, for a formula or without one."""
    replaced = [p.term.label for p in spec.term_priors if not p.known] if spec else []
    return {"inference_library": "bgam", "method": method, REPLACED: json.dumps(replaced)}


def response_name(spec: Specification) -> str:
    """Return the response's label, changed only where a `DataTree` cannot hold it."""
    name = storable_text(spec.response.label.replace("/", "_"))
    return f"{name}_" if name in (*SAMPLE_DIMS, "row", "sample", ".", "..") else name


def storable_text(text: str) -> str:
    """Escape what a netCDF file cannot hold: a NUL, or half of a surrogate pair."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def row_labels(spec: Specification) -> np.ndarray:
    """Return the data's index if it is of distinct integers or text, or else positions."""
    index = spec.design.data.index
    kind = pd.api.types.infer_dtype(index, skipna=False)
    if kind not in ("integer", "string") or index.hasnans or not index.is_unique:
        return np.arange(len(index))
    if kind == "string":
        return np.array([storable_text(label) for label in index.tolist()])
    labels = np.asarray(index.tolist())
    # Past 64 bits, NumPy makes objects or floats of integers.
    return labels if labels.dtype.kind in "iu" else np.array([str(label) for label in index])
