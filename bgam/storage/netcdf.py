"""The file: ArviZ's groups, and a group ``bgam`` with everything else."""

import json
import os
import secrets
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bgam.engines.names import storable_text
from bgam.engines.part import JointDraws
from bgam.errors import BgamError, warn
from bgam.posterior import Posterior
from bgam.results.reports.idata import inference_data
from bgam.specification import Specification
from bgam.storage import format_1
from bgam.storage.codec import decode, encode
from bgam.storage.schema import Schema

FORMAT = 2
# A normal approximation is stored as such. These draws of it are there only for ArviZ.
NORMAL_DRAWS_STORED = 1000
_HDF5 = b"\x89HDF\r\n\x1a\n"
_PARTS = ("manifest", "arrays")
_COMPRESSION = {"/bgam": {name: {"zlib": True, "complevel": 1} for name in _PARTS}}

type Tables = dict[str, pd.DataFrame]
type Contents = tuple[Specification, Posterior, Tables] | JointDraws


def write(
    spec: Specification, posterior: Posterior, tables: Tables, path: str | os.PathLike[str]
) -> None:
    """Save a fit and its tables, replacing a file at `path` only once the new one is whole."""
    _write(partial(_tree, spec, posterior, tables), path)


def write_joint(draws: JointDraws, path: str | os.PathLike[str]) -> None:
    """Save the draws of a PyMC model, as `write` saves a fit."""
    _write(partial(_joint_tree, draws), path)


def _write(tree: Callable[[], xr.DataTree], path: str | os.PathLike[str]) -> None:
    # Resolving writes through a symbolic link instead of replacing it.
    target = _as_path(path).resolve()
    try:
        # HDF5 does not survive a full disk cleanly, so the file is made in memory.
        _replace(target, tree().to_netcdf(engine="h5netcdf", encoding=_COMPRESSION))
    except OSError as error:
        reason = f"{error.strerror or error}. Choose a file in a folder that you can write to."
        raise BgamError(f"Cannot save the fit to {os.fspath(path)!r}: {reason}") from error
    except BgamError as error:
        raise BgamError(f"Cannot save the fit: {error}") from None


def read(path: str | os.PathLike[str]) -> Contents:
    """Load what was saved, in this format or an older one."""
    source, failure = _as_path(path), f"Cannot load {str(path)!r}"
    try:
        contents = _contents(_open(source))
    except BgamError as error:
        raise BgamError(f"{failure}: {error}") from error.__cause__
    except Exception as error:  # Damage can surface as any error of HDF5, JSON, NumPy or pandas.
        reason = f"it is truncated or damaged ({error}). Copy it again, or save the fit again."
        raise BgamError(f"{failure}: {reason}") from error
    if isinstance(contents, tuple) and "outdated" in contents[2]:
        warn(" ".join(contents[2]["outdated"]["message"]))
    return contents


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise BgamError(f"path must be a file name, such as 'fit.nc'; got {path!r}.")
    return Path(path).expanduser()


def _replace(target: Path, content: memoryview) -> None:
    # On Windows, tempfile retries without end in a protected folder, and a file moved out of one
    # of its folders stays closed to other users.
    draft = target.parent / f".bgam-{secrets.token_hex(8)}"
    try:
        with draft.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        with suppress(OSError):
            draft.chmod(0o600)  # Windows does not delete a read-only file.
            draft.unlink()


def _tree(spec: Specification, posterior: Posterior, tables: Tables) -> xr.DataTree:
    tree = inference_data(spec, posterior, None if posterior.sampled else NORMAL_DRAWS_STORED)
    outside = {f"sample_stats/{name}": values for name, values in posterior.stats.items()}
    if posterior.sampled:
        outside["posterior/beta"] = posterior.sampled.beta
    if posterior.latent is not None:
        outside["posterior/latent"] = posterior.latent
    return _sealed(tree, (spec, posterior, tables), outside)


def _joint_tree(draws: JointDraws) -> xr.DataTree:
    """Make the user's groups fit for netCDF. Labels that are not numbers are kept apart too."""
    groups, labels = {}, {}
    for name, node in draws.tree.children.items():
        group = node.to_dataset()
        odd = {d: i for d, i in group.indexes.items() if np.asarray(i).dtype.kind not in "biuf"}
        labels[name] = {dim: index for dim, index in odd.items() if dim in group.dims}
        group = group.drop_vars(list(odd)).assign_coords(
            {dim: [storable_text(str(x)) for x in index] for dim, index in labels[name].items()}
        )
        group = group.assign({k: v.astype(str) for k, v in group.items() if v.dtype == object})
        group.attrs = {k: v for k, v in node.attrs.items() if type(v) in (str, int, float)}
        groups[name] = group
    outside = {f"posterior/{name}": v.values for name, v in groups["posterior"].items()}
    return _sealed(xr.DataTree.from_dict(groups), (draws, labels), outside)


def _sealed(tree: xr.DataTree, contents: Any, outside: dict[str, np.ndarray]) -> xr.DataTree:
    """Add the group ``bgam``. The arrays `outside` are in the tree already."""
    fit, buffer = encode(contents, outside.values())
    manifest = json.dumps({"outside": list(outside), "fit": fit}).encode()
    parts = {"manifest": ("character", np.frombuffer(manifest, np.uint8))}
    parts["arrays"] = ("byte", np.frombuffer(buffer, np.uint8))
    tree["bgam"] = xr.Dataset(parts, attrs={"checksum": _checksum(manifest, buffer, outside)})
    tree.attrs = {"bgam_format": FORMAT, "bgam_version": version("bgam")}
    return tree


def _checksum(manifest: bytes, buffer: bytes | bytearray, outside: dict[str, np.ndarray]) -> str:
    total = zlib.crc32(buffer, zlib.crc32(manifest))
    for array in outside.values():
        total = zlib.crc32(np.ascontiguousarray(array, "<f8").data, total)
    return f"{total:08x}"


def _open(source: Path) -> xr.DataTree:
    try:
        content = source.read_bytes()
    except OSError as error:
        raise BgamError(f"{error.strerror}. Check the path.") from error
    if _HDF5.startswith(content):
        raise BgamError(f"it is empty or truncated, at {len(content)} bytes. Save the fit again.")
    if not content.startswith(_HDF5):
        raise BgamError("it is not a netCDF-4 file, so Fit.save did not write it.")
    # Reading from memory leaves no handle or lock on the file.
    with xr.open_datatree(content, engine="h5netcdf", phony_dims="sort") as tree:
        if "bgam_format" not in tree.attrs:
            raise BgamError(
                "it is not a bgam fit, since Fit.save did not write it. For draws of "
                "model.to_pymc(), use Fit.from_draws(model, arviz.from_netcdf(path))."
            )
        if (found := int(tree.attrs["bgam_format"])) > FORMAT:
            raise BgamError(
                f"it has format {found}, from a newer bgam ({tree.attrs.get('bgam_version')}), "
                f"and this version reads up to format {FORMAT}. Upgrade bgam."
            )
        return tree.load()


def _contents(tree: xr.DataTree) -> Contents:
    manifest, buffer = (np.asarray(tree[f"bgam/{name}"]).tobytes() for name in _PARTS)
    parsed = json.loads(manifest)
    stored = {name: np.asarray(tree[name]) for name in parsed["outside"]}
    outside = {name: array.reshape(-1, *array.shape[2:]) for name, array in stored.items()}
    if _checksum(manifest, buffer, outside) != tree["bgam"].attrs["checksum"]:
        raise BgamError("it was damaged or edited after it was saved. Save the fit again.")
    if tree.attrs["bgam_format"] == 1:
        return format_1.read(parsed["fit"], buffer, outside, Schema().build)
    contents = decode(parsed["fit"], buffer, outside.values())
    if not isinstance(contents[0], JointDraws):
        return contents
    draws, labels = contents
    groups = {name: tree[name].to_dataset().assign_coords(own) for name, own in labels.items()}
    return replace(draws, tree=xr.DataTree.from_dict(groups))
