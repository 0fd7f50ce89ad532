"""The schema describes today's classes, under names that never change."""

import dataclasses
import inspect
import json
from pathlib import Path

import pytest

from bgam.storage import schema, values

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
