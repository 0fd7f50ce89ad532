"""Turn records, arrays and frames into JSON and bytes, and back.

Every value is a JSON scalar or a list of a tag and its parts. Values are numbered as they end,
after the arrays that are stored `outside`, so that one that comes again is written as its number.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bgam.storage import values
from bgam.storage.schema import Schema

# Booleans, numbers, durations, dates and fixed-width text: no array that holds pointers.
_PLAIN_KINDS = "biufcmMSU"


def encode(whole: Any, outside: Iterable[np.ndarray] = ()) -> tuple[Any, bytearray]:
    """Return a value as a document for JSON, and the bytes of its arrays."""
    schema, buffer = Schema(), bytearray()
    held = list(outside)  # Holding each value keeps its id from being reused.
    numbers = {id(array): number for number, array in enumerate(held)}

    def one(value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in numbers:
            return ["same", numbers[id(value)]]
        if isinstance(value, np.ndarray) and value.dtype.kind in _PLAIN_KINDS:
            encoded = ["array", value.dtype.str, value.shape, len(buffer)]
            buffer.extend(value.tobytes())
        elif type(value) in schema.names:
            name, fields = schema.split(value)
            encoded = ["record", name, {key: one(field) for key, field in fields.items()}]
        else:
            tag, parts = values.split(value)
            encoded = [tag, *map(one, parts)]
        numbers[id(value)] = len(held)
        held.append(value)
        return encoded

    return one(whole), buffer


def decode(document: Any, buffer: bytes, outside: Iterable[np.ndarray] = ()) -> Any:
    """Invert `encode`, building only what the schema and the tags of `values` allow."""
    schema, held = Schema(), list(outside)

    def one(encoded: Any) -> Any:
        match encoded:
            case None | bool() | int() | float() | str():
                return encoded
            case ["same", number]:
                return held[number]
            case ["array", dtype, shape, offset] if np.dtype(dtype).kind in _PLAIN_KINDS:
                stored = np.frombuffer(buffer, dtype, int(np.prod(shape)), offset)
                held.append(stored.reshape(shape).astype(stored.dtype.newbyteorder("=")))
            case ["record", name, fields]:
                held.append(schema.build(name, {key: one(field) for key, field in fields.items()}))
            case [tag, *parts]:
                held.append(values.FORMS[tag][-1](*map(one, parts)))
        return held[-1]

    return one(document)
