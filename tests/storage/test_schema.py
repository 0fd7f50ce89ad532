"""The schema describes today's classes, under names that never change."""

import dataclasses
import inspect
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from bgam import correlation
from bgam.covariance import Covariance
from bgam.design.terms.term import Penalty
from bgam.families import links, registry
from bgam.storage import schema, values
from bgam.storage.codec import decode, encode

NAMES = json.loads((Path(__file__).parent / "format_2" / "names.json").read_text())


def stored_fields(record):
    if record.unpack is dict:
        return " ".join(sorted(filter(None, record.names.values())))
    return " ".join(sorted(inspect.signature(record.unpack).parameters))


@pytest.mark.parametrize("name", schema.RECORDS)
def test_each_entry_lists_the_fields_of_its_class(name):
    record = schema.RECORDS[name]
    assert set(record.names) == {field.name for field in dataclasses.fields(record.kind)}


def test_the_names_of_the_format_are_unchanged():
    """A new member of a registry needs no line in names.json; any other new record does."""
    found = {name: stored_fields(record) for name, record in schema.Schema().records.items()}
    listed = {name: found.get(name) for name in (*NAMES["records"], *schema.RECORDS)}
    assert listed == NAMES["records"]
    assert sorted(values.FORMS) == NAMES["tags"]


def test_a_renamed_class_needs_only_its_entry(monkeypatch):
    @dataclasses.dataclass
    class Roughness:
        matrix: None
        dimension: int
        label: str
        unit: float
        fixed: None

    document, _ = encode(Penalty(None, 3, "s(x)"))
    entry = schema.Entry(Roughness, "matrix rank=dimension label unit fixed")
    monkeypatch.setitem(schema.RECORDS, "penalty", entry)
    assert decode(document, b"") == Roughness(None, 3, "s(x)", 1.0, None)
    assert encode(decode(document, b""))[0] == document


def test_a_new_family_or_structure_needs_no_entry(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Cut(registry.FAMILIES["poisson"]):
        name = "cut"
        most: int = 9

    @dataclasses.dataclass(frozen=True)
    class Damped(correlation.Exponential):
        damping: float = 0.0

    monkeypatch.setitem(registry.FAMILIES, "cut", Cut)
    monkeypatch.setattr(correlation, "Damped", Damped, raising=False)
    monkeypatch.setattr(correlation, "__all__", [*correlation.__all__, "Damped"])
    both = Cut(links.LINKS["sqrt"], 4), Damped("t", "id", 0.5)
    assert decode(*encode(both)) == both


@pytest.mark.parametrize(("subjects", "q"), [(0, 0), (3, 1), (2, 3)])
def test_a_stored_covariance_is_a_dense_and_a_sparse_root(subjects, q):
    rng, size = np.random.default_rng(0), 2 + subjects * q
    covariance = Covariance(
        factor=rng.normal(size=(size, 2)),
        local_index=rng.permutation(size)[2:].reshape(subjects, q),
        local_roots=rng.normal(size=(subjects, q, q)),
    )
    _, stored = schema.Schema().split(covariance)
    parts = stored["values"], stored["rows"], stored["starts"]
    root = np.hstack([stored["dense"], sparse.csc_array(parts, (size, size - 2)).toarray()])
    np.testing.assert_allclose(root @ root.T, covariance.block(slice(None)))
    np.testing.assert_array_equal(decode(*encode(covariance)).local_roots, covariance.local_roots)
