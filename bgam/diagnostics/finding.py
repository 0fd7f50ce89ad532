"""One problem that a check found."""

from typing import NamedTuple

# Stands in for a term when a finding is about no single one.
WHOLE_MODEL = "model"


class Finding(NamedTuple):
    """The kind of problem, the term that it is about, and what was seen and what to try."""

    kind: str
    term: str
    message: str
