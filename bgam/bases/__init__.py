"""The bases of smooths. Subclass `Basis` to add one."""

# Importing a module registers its bases.
from bgam.bases import (  # noqa: F401
    adaptive,
    b_spline,
    cubic,
    cyclic_cubic,
    cyclic_p_spline,
    fourier,
    gaussian_process,
    graded,
    markov_field,
    p_spline,
    sphere,
    thin_plate,
    truncated_power,
)
from bgam.bases.basis import Basis, registered
from bgam.bases.context import Context

__all__ = ["Basis", "Context", "registered"]
