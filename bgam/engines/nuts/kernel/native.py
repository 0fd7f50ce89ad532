"""Pass arrays to compiled code through one pointer, and call BLAS and LAPACK from it.

This uses numba's internals, whose version is therefore bounded.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import get_cython_function_address, intrinsic
from numba.np.arrayobj import populate_array

from bgam.arrays import Ints
from bgam.symbolic.linking import linked

# Only `entry` is called from outside; the rest is linked into it.
inner = linked()
# Sums may be reordered, which lets them use SIMD. NaN and infinity keep their meaning.
summing = linked(fastmath={"reassoc", "contract"})

_WORD = ir.IntType(64)

GEMV, GEMM, SYRK, POTRF, TRTRI, POTRI = range(6)
# Fortran reads a C matrix as its transpose, so our lower triangles are its upper ones.
PLAIN, TRANSPOSED, UPPER = map(ord, "NTU")


@cache
def routines() -> Ints:
    """Return the addresses of SciPy's routines, which differ from process to process."""
    names = {"blas": ("dgemv", "dgemm", "dsyrk"), "lapack": ("dpotrf", "dtrtri", "dpotri")}
    return np.array(
        [
            get_cython_function_address(f"scipy.linalg.cython_{library}", name)
            for library in names
            for name in names[library]
        ]
    )


def pack(value: Any) -> list[int]:
    """Flatten nested tuples of integers and C-contiguous arrays into integers, for `unpack`.

    An array becomes its address and shape, so it must be kept alive.
    """
    if isinstance(value, tuple):
        return [word for field in value for word in pack(field)]
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        assert value.dtype in (np.float64, np.float32, np.int64, np.int32)
        return [value.ctypes.data, *value.shape]
    return [int(value)]


@intrinsic
def unpack(typing: Any, pointer: Any, kind: Any) -> Any:
    """Rebuild what `pack` flattened. The arrays own no memory, so threads share no counters."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cast = builder.inttoptr if isinstance(pointer, types.Integer) else builder.bitcast
        words = cast(args[0], _WORD.as_pointer())
        read = (builder.load(builder.gep(words, [_WORD(i)])) for i in range(10_000))

        def build(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [build(field) for field in kind])
            if not isinstance(kind, types.Array):
                return next(read)
            array = context.make_array(kind)(context, builder)
            data = builder.inttoptr(next(read), array.data.type)
            shape = [next(read) for _ in range(kind.ndim)]
            strides = [_WORD(kind.dtype.bitwidth // 8)]
            for length in shape[:0:-1]:
                strides.insert(0, builder.mul(strides[0], length))
            populate_array(array, data, shape, strides, strides[-1], meminfo=None)
            return array._getvalue()

        return build(signature.return_type)

    return kind.instance_type(pointer, kind), generate


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call a C function with every argument by reference, as Fortran routines take them.

    Unsigned integers and raw pointers go by value. Signed integers are stored in 64 bits, low half
    first on every processor that numba supports, which suits a BLAS of either width. The result
    means something only if the function returns a double.
    """

    assert all(kind.bitwidth == 64 for kind in arguments if isinstance(kind, types.Integer))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = []
        for i, kind in enumerate(arguments):
            value = builder.extract_value(args[1], i)
            if kind in (types.uint64, types.voidptr):
                pointers.append(value)
                continue
            if isinstance(kind, types.Array):
                pointer = context.make_array(kind)(context, builder, value).data
            else:
                with builder.goto_entry_block():
                    pointer = builder.alloca(value.type)
                builder.store(value, pointer)
            pointers.append(builder.bitcast(pointer, ir.IntType(8).as_pointer()))
        function = ir.FunctionType(ir.DoubleType(), [pointer.type for pointer in pointers])
        return builder.call(builder.inttoptr(args[0], function.as_pointer()), pointers)

    return types.float64(types.int64, arguments), generate


@inner
def multiply(
    blas: Ints, how: int, rows: int, matrix: Any, scale: float, x: Any, keep: float, out: Any
) -> None:
    """Set ``out = keep * out + scale * M x``, where M is some first rows of a matrix.

    With ``how`` PLAIN, `x` runs over those rows; with TRANSPOSED, over the columns.
    """
    columns = matrix.shape[1]
    if rows and columns:
        call(blas[GEMV], (how, columns, rows, scale, matrix, columns, x, 1, keep, out, 1))
