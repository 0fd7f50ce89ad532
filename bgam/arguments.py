"""Check the plain arguments that several public functions take."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from bgam.errors import BgamError, unknown

type Seed = int | np.random.Generator | None


def read_flag(name: str, value: object) -> bool:
    """Refuse what is not True or False."""
    if not isinstance(value, bool | np.bool_):
        raise BgamError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def read_count(name: str, value: object) -> int:
    """Refuse what is not a whole number from 1."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise BgamError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def read_finite(name: str, value: Any) -> float:
    """Refuse what is not a finite number."""
    if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
        raise BgamError(f"{name} must be a finite number; got {value!r}.")
    return float(value)


def read_prob(prob: Any) -> float:
    """Refuse what cannot be the probability of an interval."""
    if not 0 < read_finite("prob", prob) < 1:
        raise BgamError(f"prob must lie between 0 and 1, such as 0.95; got {prob!r}.")
    return float(prob)


def read_seed(seed: object) -> int:
    """Turn a user's seed into a whole number; None gives a fresh one."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**63))
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise BgamError(f"seed must be a whole number of at least 0, or a Generator, not {seed!r}.")
    return int(seed)


def read_sampling(target_accept: Any, **counts: Any) -> dict[str, Any]:
    """Check the options of NUTS, and return those that are given."""
    options: dict[str, Any] = {k: read_count(k, v) for k, v in counts.items() if v is not None}
    if target_accept is not None:
        if not (isinstance(target_accept, Real) and 0 < float(target_accept) < 1):
            raise BgamError(f"target_accept must lie between 0 and 1, not {target_accept!r}.")
        options["target_accept"] = float(target_accept)
    return options


def choice(what: str, value: object, valid: Iterable[str]) -> None:
    """Refuse a value that is not one of the valid strings."""
    if not isinstance(value, str) or value not in valid:
        raise unknown(what, value, valid)


def names_in(value: object, what: str) -> tuple[str, ...]:
    """Read an argument that is one name or several."""
    if value is None:
        return ()
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise BgamError(f"{what} takes a name or a list of names, not {type(value).__name__}.")
    if len(set(names)) < len(names):
        raise BgamError(f"{what}={list(names)} repeats a name. Give each once.")
    return names
