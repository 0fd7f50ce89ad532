"""Turn records, arrays and frames into JSON and bytes, and back.

Every value is a JSON scalar or a list of a tag and its parts. Decoding builds only what the tags
here and the schema allow, and sets fields without calling any constructor of ours.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from bgam.correlation import Series
from bgam.errors import BgamError, listing
from bgam.storage import frames, schema

# Booleans, numbers, durations, dates and fixed-width text: no array that holds pointers.
_PLAIN_KINDS = "biufcmMSU"


class Encoder:
    """Encodes values, collecting the bytes of their arrays in `buffer`.

    Parameters
    ----------
    outside
        Arrays that are stored elsewhere, by name. Only the name is encoded.
    """

    def __init__(self, outside: Mapping[str, np.ndarray]) -> None:
        self.buffer = bytearray()
        self._records = schema.records()
        self._names = {record.kind: name for name, record in self._records.items()}
        self._outside = {id(array): name for name, array in outside.items()}
        # Holding each object keeps its id from being reused.
        self._seen: dict[int, tuple[int, Any]] = {}

    def __call__(self, value: Any) -> Any:
        """Encode one value."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._outside:
            return ["outside", self._outside[id(value)]]
        if id(value) in self._seen:
            return ["same", self._seen[id(value)][0]]
        if isinstance(value, np.generic):
            return ["scalar", self(np.asarray(value))]
        if type(value) in (tuple, list):
            return [type(value).__name__, *map(self, value)]
        if isinstance(value, Mapping):
            return ["dict", *(self(part) for item in value.items() for part in item)]
        if isinstance(value, np.ndarray) and value.dtype.kind in _PLAIN_KINDS:
            encoded = ["array", value.dtype.str, list(value.shape), len(self.buffer)]
            self.buffer += value.tobytes()
        elif type(value) in self._names:
            encoded = self._record(value)
        else:
            tag, parts = frames.split(value)
            return [tag, *map(self, parts)]
        self._seen[id(value)] = len(self._seen), value
        return encoded

    def _record(self, value: Any) -> list[Any]:
        name = self._names[type(value)]
        if isinstance(value, Series):  # Structures may share one class of series.
            name = self._names[type(value.structure)].replace("structure:", "series:")
        record = self._records[name]
        fields = {stored: getattr(value, own) for own, stored in record.names.items() if stored}
        return ["record", name, {key: self(part) for key, part in record.pack(**fields).items()}]


class Decoder:
    """Inverts `Encoder`, given its `buffer` and the arrays that were stored `outside`."""

    def __init__(self, buffer: bytes, outside: Mapping[str, np.ndarray]) -> None:
        self._buffer, self._outside = buffer, outside
        self._records = schema.records()
        self._seen: list[Any] = []

    def __call__(self, encoded: Any) -> Any:
        """Decode one value."""
        match encoded:
            case None | bool() | int() | float() | str():
                return encoded
            case ["outside", name]:
                return self._outside[name]
            case ["same", number]:
                return self._seen[number]
            case ["scalar", array]:
                return self(array)[()]
            case ["tuple", *items]:
                return tuple(map(self, items))
            case ["list", *items]:
                return list(map(self, items))
            case ["dict", *items]:
                flat = list(map(self, items))
                return dict(zip(flat[::2], flat[1::2], strict=True))
            case ["array", dtype, shape, offset] if np.dtype(dtype).kind in _PLAIN_KINDS:
                stored = np.frombuffer(self._buffer, dtype, int(np.prod(shape)), offset)
                value = stored.reshape(shape).astype(stored.dtype.newbyteorder("="))
            case ["record", name, fields]:
                value = self.build(name, {key: self(field) for key, field in fields.items()})
            case _:
                tag, *parts = encoded
                return frames.FORMS[tag].join(*map(self, parts))
        self._seen.append(value)
        return value

    def build(self, name: str, stored: schema.Fields) -> Any:
        """Make the object that a record describes. A field that it lacks takes its default."""
        if (record := self._records.get(name)) is None:
            remedy = "Upgrade bgam."
            if name.startswith("basis:"):
                remedy = "If that basis is your own, define or import its class before loading."
            raise BgamError(f"it needs {name!r}, which this session does not have. {remedy}")
        built: Any = object.__new__(record.kind)
        values, names = record.unpack(**stored), record.names
        for field in dataclasses.fields(built):
            if (key := names.get(field.name)) in values:
                object.__setattr__(built, field.name, values.pop(key))
            elif field.default_factory is not dataclasses.MISSING:
                object.__setattr__(built, field.name, field.default_factory())
            elif field.default is dataclasses.MISSING:
                raise BgamError(f"its {name!r} lacks the field {key!r}. Fit the model again.")
        if values:
            raise BgamError(f"its {name!r} has the unknown fields {listing(values)}. Upgrade bgam.")
        return built
