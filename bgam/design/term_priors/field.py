"""The prior of a large map's effects."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from bgam import limits
from bgam.arrays import Floats
from bgam.design.term_priors.base import HyperValues, TermPrior

# In dense coordinates, the constraints hold to within this share of tau.
SLACK = 1e-7


class FieldPrior(TermPrior):
    """A sparse precision, which is made dense only for what can use no other."""

    def precision(self, hyper: HyperValues) -> Any:
        """Return the sparse matrix, for one value of ``tau``."""
        return self.term.penalties[0].matrix * self.weights(hyper)[0]

    @cached_property
    def simplified(self) -> tuple[Floats, Floats, bool]:
        """Rotate the regions' effects to independent patterns."""
        term, field = self.term, self.term.field
        assert field is not None
        limits.check_regions(term.label, field.size)
        free = linalg.null_space(field.constraints.T)
        values, vectors = np.linalg.eigh(free.T @ (field.precision @ free))
        patterns = np.hstack([free @ vectors / np.sqrt(values), SLACK * field.constraints])
        rotation = linalg.block_diag(patterns, np.eye(term.width - field.size))
        return rotation, np.eye(field.size)[None], True
