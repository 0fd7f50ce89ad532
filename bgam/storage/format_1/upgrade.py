"""Turn the objects of format 1 into the records of format 2."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from bgam.storage.format_1.document import Entry, decode

type Fields = dict[str, Any]

# Registered bases and correlation structures have the same names in both formats.
NAMES = {
    "Specification": "model",
    "Design": "design",
    "Column": "column",
    "Node": "expression",
    "Numeric": "numeric",
    "Factor": "factor",
    "Outcome": "outcome",
    "Response": "response",
    "LinearTerm": "linear_term",
    "Product": "interaction",
    "Indicators": "indicators",
    "Polynomial": "polynomial",
    "RegressionSpline": "regression_spline",
    "SmoothTerm": "smooth_term",
    "Grouping": "grouping",
    "Penalty": "penalty",
    "functions:Combination": "combination",
    "functions:Lookup": "lookup",
    "functions:Piecewise": "piecewise",
    "functions:Product": "tensor",
    "functions:Radial": "radial",
    "Kernel": "radial_kernel",
    "ArmaSeries": "series:ARMA",
    "CompoundSymmetrySeries": "series:CompoundSymmetry",
    "ExponentialSeries": "series:Exponential",
    "GaussianSeries": "series:Gaussian",
    "UnstructuredSeries": "series:Unstructured",
    "Layout": "series_rows",
    "Lattice": "lattice",
    "Parameter": "parameter",
    "Prior": "prior",
    "SampledPosterior": "draws",
    "NormalPosterior": "approximation",
    "Covariance": "covariance",
    "SmallSample": "small_sample",
    "family:Beta": "family:beta",
    "family:Binomial": "family:binomial",
    "family:Gamma": "family:gamma",
    "family:Gaussian": "family:gaussian",
    "family:LogNormal": "family:lognormal",
    "family:NegativeBinomial": "family:negative_binomial",
    "family:Ordinal": "family:ordinal",
    "family:Poisson": "family:poisson",
    "family:StudentT": "family:student_t",
    "family:Tweedie": "family:tweedie",
    "family:ZeroInflatedNegativeBinomial": "family:zero_inflated_negative_binomial",
    "family:ZeroInflatedPoisson": "family:zero_inflated_poisson",
    "Cauchit": "link:cauchit",
    "Cloglog": "link:cloglog",
    "Identity": "link:identity",
    "Inverse": "link:inverse",
    "Log": "link:log",
    "Logit": "link:logit",
    "Probit": "link:probit",
    "Sqrt": "link:sqrt",
}

# The fields that bgam 0.1.0 did not write, at the values that keep its answers.
ADDED: dict[str, Fields] = {
    "model": {
        "like_mgcv": False,
        "given_keys": None,
        "unpenalised_sds": {},
        "resistant": False,
        "fixed": {},
    },
    "design": {"sizes": {}, "clock": None, "partners": {}},
    "outcome": {"upper": None, "event": None, "entry": None, "least": 0.0},
    "column": {"dropped": (), "guarded": False, "entries": 0},
    "response": {"counted": False, "upper": None, "entry": None, "timed": False},
    "family:ordinal": {"ratings": ()},
    "linear_term": {"distribution": "gaussian"},
    "smooth_term": {"distribution": "gaussian", "shape": ()},
    "draws": {"token": ""},
    "approximation": {"small_sample": None, "extras": (), "varying": (), "ties": np.empty((0, 0))},
}

_NOT_RANDOM = (
    'This fit is from bgam 0.1.0, which did not treat {} as a random effect despite its bs="re" '
    "margin, so its population bands are far too narrow. Refit the model."
)


def read(
    document: Any,
    buffer: bytes,
    outside: Mapping[str, np.ndarray],
    build: Callable[[str, Fields], Any],
) -> Any:
    """Decode a document, and have `build` make each object from its record of format 2."""

    @cache
    def built(entry: Entry) -> Any:
        name, fields = upgrade(entry)
        return build(name, within(fields))

    def within(value: Any) -> Any:
        if isinstance(value, Entry):
            return built(value)
        if isinstance(value, dict):
            return {key: within(part) for key, part in value.items()}
        if type(value) in (tuple, list) and {Entry, tuple, list, dict} & set(map(type, value)):
            return type(value)(map(within, value))
        return value

    model, posterior, tables = decode(document, buffer, outside)
    terms = [term.fields for term in model.fields["design"].fields["terms"]]
    labels = [term["label"] for term in terms]
    posterior.fields["problems"] = tuple(_problem(m, labels) for m in posterior.fields["problems"])
    tables.pop("parametric", None)  # These tests depended on the coding; `anova` makes its own.
    if parents := dict.fromkeys(term["parent"] for term in terms if _has_random_margin(term)):
        # As a table it is saved with the fit, so a copy in a later format warns too.
        tables["outdated"] = pd.DataFrame({"message": [_NOT_RANDOM.format(p) for p in parents]})
    return within((model, posterior, tables))


def upgrade(entry: Entry) -> tuple[str, Fields]:
    """Return the name and the fields that format 2 has for an object."""
    name = NAMES.get(entry.name, entry.name)
    fields = ADDED.get(name, {}) | entry.fields
    if name == "expression":
        del fields["place"]
    elif name == "covariance":
        fields = _sparse_root(**fields)
    elif name.startswith("series:"):
        fields["rows"] = fields.pop("layout")
    return name, fields


def _sparse_root(factor: np.ndarray, local_index: np.ndarray, local_roots: np.ndarray) -> Fields:
    """Write each subject's square block as columns of one sparse matrix."""
    subjects, q = local_index.shape
    return {
        "dense": factor,
        "starts": q * np.arange(subjects * q + 1),
        "rows": np.repeat(local_index, q, axis=0).ravel(),
        "values": local_roots.mT.ravel(),
    }


def _problem(message: str, labels: list[str]) -> Entry:
    """Find a problem's kind and terms in its message, as bgam 0.1.0 did."""
    kind = "separation" if message.startswith("Separation") else "convergence"
    terms = tuple(label for label in labels if repr(label) in message or f"tau[{label}" in message)
    return Entry("problem", {"message": message, "kind": kind, "terms": terms})


def _has_random_margin(term: Fields) -> bool:
    """Tell a tensor product with a penalised ``bs="re"`` margin that was not made a grouping."""
    basis = term.get("basis")
    if basis is None or basis.name != "functions:Product" or term["grouping"]:
        return False
    tables = [m.fields["table"] for m in basis.fields["margins"] if m.name == "functions:Lookup"]
    # Such a margin has an indicator for each level, and its penalty reaches every coefficient.
    indicators = any(np.array_equal(table, np.eye(len(table))) for table in tables)
    return indicators and term["null_dimension"] == 0
