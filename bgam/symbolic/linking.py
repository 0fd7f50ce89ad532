"""Compile functions that only other compiled functions call.

numba optimises each function, and makes its machine code, together with all that it calls. So the
kernel's innermost loops would be compiled once for each caller above them. Here a function stops
at LLVM's intermediate form, and only an entry point is finished. That takes numba's internals.
"""

from types import SimpleNamespace
from typing import Any

from numba import njit
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Unfinished(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """Ignore the Python environment, as there is no machine code to keep it in."""
        return SimpleNamespace(set_env=lambda *_: None)


class _Pipeline(Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _Unfinished(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


def linked(**options: Any) -> Any:
    """Return `numba.njit` with some options, for a function that Python never calls."""
    bare = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return njit(pipeline_class=_Pipeline, error_model="numpy", **bare, **options)
