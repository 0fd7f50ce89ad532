"""Decode the JSON and bytes of format 1 into plain values and named sets of fields."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bgam.storage.format_1.values import JOINERS


@dataclass(eq=False)
class Entry:
    """An object of format 1, under the names that it has in the file."""

    name: str
    fields: dict[str, Any]


def decode(document: Any, buffer: bytes, outside: Mapping[str, np.ndarray]) -> Any:
    """Decode a document. An object that it holds twice becomes one `Entry`."""
    seen: list[Any] = []

    def one(encoded: Any) -> Any:
        value: Any
        match encoded:
            case None | bool() | int() | float() | str():
                return encoded
            case ["outside", name]:
                return outside[name]
            case ["same", number]:
                return seen[number]
            case ["scalar", array]:
                return one(array)[()]
            case ["tuple", *items]:
                return tuple(map(one, items))
            case ["list", *items]:
                return list(map(one, items))
            case ["dict", *items]:
                flat = list(map(one, items))
                return dict(zip(flat[::2], flat[1::2], strict=True))
            case ["array", dtype, shape, offset] if np.dtype(dtype).kind in "biufcmMSU":
                stored = np.frombuffer(buffer, dtype, int(np.prod(shape)), offset)
                value = stored.reshape(shape).astype(stored.dtype.newbyteorder("="))
            case ["object", name, fields]:
                value = Entry(name, {key: one(field) for key, field in fields.items()})
            case _:
                tag, *parts = encoded
                return JOINERS[tag](*map(one, parts))
        seen.append(value)
        return value

    return one(document)
