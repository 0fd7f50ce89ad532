"""Keep finished replicates in a file of JSON lines, and tell whether it is this study's."""

import json
import math
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from bgam.errors import BgamError
from bgam.studies.replicate import Replicate

FORMAT = "bgam study 1"


class Checkpoint:
    """A line of settings, then a line for each replicate.

    Attributes
    ----------
    records
        What the file held when it was opened, by cell and replicate.
    """

    def __init__(self, path: str | PathLike[str], settings: Mapping[str, Any]) -> None:
        if not isinstance(path, str | PathLike):
            raise BgamError(f"checkpoint must be the path of a file, not {path!r}.")
        self.path = Path(path).expanduser()
        self.records: dict[tuple[int, int], Replicate] = {}
        self._header = json.loads(json.dumps({"format": FORMAT, **settings}))
        try:
            with self.path.open("a+b") as file:
                file.seek(0)
                if content := file.read():
                    # An interruption can leave the last line unfinished.
                    whole = content[: content.rfind(b"\n") + 1]
                    self._read(whole.splitlines())
                    file.truncate(len(whole))
        except OSError as error:
            raise BgamError(
                f"The checkpoint {str(self.path)!r} cannot be written: {error.strerror}. "
                "Name a file in a folder that exists."
            ) from None

    def _read(self, lines: list[bytes]) -> None:
        try:
            header, *records = map(json.loads, lines)
            self.records = {(record["cell"], record["replicate"]): record for record in records}
            differing = [key for key, value in self._header.items() if header.get(key) != value]
        except (ValueError, TypeError, KeyError, AttributeError):
            differing = ["format"]
        if "format" in differing:
            raise self._refusal("is damaged, or is not the checkpoint of a study")
        if differing:
            key = differing[0]
            raise self._refusal(
                f"belongs to another study, with {key}={header.get(key)!r} and not "
                f"{self._header[key]!r}"
            )

    def _refusal(self, reason: str) -> BgamError:
        return BgamError(f"{str(self.path)!r} {reason}. Choose another path, or delete the file.")

    def trials(self) -> list[tuple[int, int, bool]]:
        """List the tasks that show whether the user's functions are still the same.

        Functions have no fingerprint that both survives a restart and sees the variables that
        they read, so they are judged by their results. Every data set is made again. In each
        cell the first and last replicates are analysed again.
        """
        cells: dict[int, list[tuple[int, int]]] = {}
        for key in self.records:
            cells.setdefault(key[0], []).append(key)
        ends = {end(keys) for keys in cells.values() for end in (min, max)}
        return [(*key, key in ends) for key in self.records]

    def verify(self, repeats: Iterable[Replicate]) -> None:
        """Refuse the file unless the results of `trials` are the stored ones."""
        for repeat in repeats:
            stored = self.records[repeat["cell"], repeat["replicate"]]
            if "error" in repeat:
                what = f"an error ({repeat['error']})"
            elif repeat["data"] != stored.get("data"):
                what = "other data"
            elif "scores" in repeat and not _same(repeat["scores"], stored.get("scores")):
                what = "other results"
            else:
                continue
            raise self._refusal(
                f"belongs to another study: replicate {repeat['replicate']} now gives {what}. "
                "Either a function has changed, or it draws random numbers without its seed"
            )

    def add(self, record: Replicate) -> None:
        """Append a replicate."""
        with self.path.open("a", encoding="utf-8") as file:
            lines = [record] if file.tell() else [self._header, record]
            file.write("".join(json.dumps(line) + "\n" for line in lines))


def _same(new: list[dict[str, Any]], old: list[dict[str, Any]] | None) -> bool:
    """Compare the scores of each curve, up to rounding."""
    if old is None or [s.keys() for s in new] != [s.keys() for s in old]:
        return False
    return all(
        ours[key] == theirs[key]
        or (
            key != "curve"
            and math.isclose(ours[key], theirs[key], rel_tol=1e-6, abs_tol=1e-9 * ours["width"])
        )
        for ours, theirs in zip(new, old, strict=True)
        for key in ours
    )
