"""The classes that a saved fit may hold, under names that do not depend on their modules.

These names, and the names of the classes' fields, are part of the file format. A class may move
to another module, and may gain a field that has a default.
"""

from __future__ import annotations

import dataclasses
import sys

from bgam.bases.basis import Functions, registered
from bgam.correlation import Structure
from bgam.families import Family

_HOMES = (
    "bgam.bases",
    "bgam.correlation",
    "bgam.design",
    "bgam.errors",
    "bgam.families",
    "bgam.formula",
    "bgam.posterior",
    "bgam.priors",
    "bgam.specification",
)
# Kinds tell apart classes of one name, such as the Gaussian family and the Gaussian correlation.
_KINDS = {"functions": Functions, "family": Family, "structure": Structure}


def storable() -> dict[str, type]:
    """Return bgam's own dataclasses, and every registered basis, by stored name."""
    bases: dict[type, str] = {kind: f"basis:{name}" for name, kind in registered().items()}
    own = {
        member
        for name, module in list(sys.modules.items())
        if name.startswith(_HOMES)
        for member in vars(module).values()
        if isinstance(member, type) and member.__module__ == name
    }
    return {
        bases.get(kind) or _name(kind): kind
        for kind in sorted(own | bases.keys(), key=repr)
        if dataclasses.is_dataclass(kind)
    }


def _name(kind: type) -> str:
    prefix = next((f"{name}:" for name, base in _KINDS.items() if issubclass(kind, base)), "")
    return prefix + kind.__name__.lstrip("_")
