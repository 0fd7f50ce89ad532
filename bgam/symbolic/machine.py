"""The one compiled interpreter that runs every model's program.

Each instruction is a SIMD loop over many rows, so interpreting costs little and no model needs
a compilation of its own.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import get_cython_function_address, intrinsic, register_jitable
from scipy.special import cython_special

from bgam.arrays import Floats, Ints
from bgam.symbolic import batched, incomplete
from bgam.symbolic import elementary as el
from bgam.symbolic.linking import linked
from bgam.symbolic.operations import Op

# A function that takes several types has a variant for each, which Cython exports by its name.
_SCIPY = (cython_special.gammainc, cython_special.gammaincc, cython_special.betainc)
_GAMMAINC, _GAMMAINCC, _BETAINC = range(3)

_lower_gamma_tail = batched.compiled(incomplete.lower_gamma_tail)
_upper_gamma_tail = batched.compiled(incomplete.upper_gamma_tail)
_beta_tail = batched.compiled(incomplete.beta_tail)
register_jitable(error_model="numpy")(incomplete.beta_level)


@cache
def function_table() -> Ints:
    """Return the addresses of the SciPy functions that `run` calls.

    They change from process to process, so they are an argument and not part of the cached code.
    """
    names = [(f["double"] if hasattr(f, "__signatures__") else f).__name__ for f in _SCIPY]
    return np.array([get_cython_function_address(cython_special.__name__, n) for n in names])


@intrinsic
def _call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call a Cython function of a tuple of doubles."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [builder.extract_value(args[1], i) for i in range(len(arguments))]
        values.append(ir.IntType(32)(0))
        kind = ir.FunctionType(ir.DoubleType(), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.float64(types.int64, arguments), generate


@intrinsic
def _pointer(typing: Any, address: Any, offset: Any) -> Any:
    """Point into an array. Unlike a view, a pointer has no reference count to update."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(builder.inttoptr(args[0], ir.DoubleType().as_pointer()), [args[1]])

    return types.CPointer(types.float64)(address, types.int64), generate


@batched.compiled
def _one_at_a_time(op: int, a: float, b: float, c: float, functions: Ints) -> float:
    """Compute one of the rare operations, which have no SIMD form."""
    if op == Op.POWER:
        return a**b
    if op == Op.TANH:
        return math.tanh(a)
    if op == Op.SIN:
        return math.sin(a)
    if op == Op.COS:
        return math.cos(a)
    if op == Op.ZETA:
        return el.zeta(a, b)
    if op == Op.LOG_BETAINC:
        value = _call(functions[_BETAINC], (a, b, c))
        if value < incomplete.UNDERFLOW:
            return _beta_tail(a, b, c) + math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
        return math.log(value)
    lower = op == Op.LOG_GAMMAINC
    value = _call(functions[_GAMMAINC if lower else _GAMMAINCC], (a, b))
    if value < incomplete.UNDERFLOW and b < math.inf:
        return (_lower_gamma_tail(a, b) if lower else _upper_gamma_tail(a, b)) - math.lgamma(a)
    return math.log(value)


@linked()
def run(code: Ints, constants: Floats, functions: Ints, registers: Floats, width: int) -> None:
    """Execute a program on the first `width` columns of the registers.

    Parameters
    ----------
    code, constants
        From `program.assemble`.
    functions
        From `function_table`.
    registers
        C-contiguous, with a row for each register and the inputs in the first rows.
    """
    first, stride = registers.ctypes.data, registers.shape[1]
    for line in range(len(code)):
        op = code[line, 0]
        out = _pointer(first, code[line, 1] * stride)
        a = _pointer(first, code[line, 2] * stride)
        b = _pointer(first, code[line, 3] * stride)
        c = _pointer(first, code[line, 4] * stride)
        if op == Op.CONSTANT:
            value = constants[code[line, 2]]
            for i in range(width):
                out[i] = value
        elif op == Op.MULTIPLY:
            for i in range(width):
                out[i] = a[i] * b[i]
        elif op == Op.ADD:
            for i in range(width):
                out[i] = a[i] + b[i]
        elif op == Op.SUBTRACT:
            for i in range(width):
                out[i] = a[i] - b[i]
        elif op == Op.DIVIDE:
            for i in range(width):
                out[i] = a[i] / b[i]
        elif op == Op.NEGATE:
            for i in range(width):
                out[i] = -a[i]
        elif op == Op.ABS:
            for i in range(width):
                out[i] = abs(a[i])
        elif op == Op.SQRT:
            for i in range(width):
                out[i] = math.sqrt(a[i])
        elif op == Op.MAXIMUM:
            for i in range(width):
                out[i] = el.maximum(a[i], b[i])
        elif op == Op.LESS:
            for i in range(width):
                out[i] = el.choose(a[i] < b[i], 1.0, 0.0)
        elif op == Op.EQUAL:
            for i in range(width):
                out[i] = el.choose(a[i] == b[i], 1.0, 0.0)
        elif op == Op.WHERE:
            for i in range(width):
                out[i] = el.choose(a[i] != 0.0, b[i], c[i])
        elif op == Op.EXP:
            for i in range(width):
                out[i] = el.exp(a[i])
        elif op == Op.EXPM1:
            for i in range(width):
                out[i] = el.expm1(a[i])
        elif op == Op.LOG:
            for i in range(width):
                out[i] = el.log(a[i])
        elif op == Op.LOG1P:
            for i in range(width):
                out[i] = el.log1p(a[i])
        elif op == Op.SOFTPLUS:
            for i in range(width):
                out[i] = el.softplus(a[i])
        elif op == Op.EXPIT:
            for i in range(width):
                out[i] = el.expit(a[i])
        elif op == Op.GAMMALN:
            for i in range(width):
                out[i] = el.gammaln(a[i])
        elif op == Op.DIGAMMA:
            for i in range(width):
                out[i] = el.digamma(a[i])
        elif op == Op.LOGADDEXP:
            for i in range(width):
                out[i] = el.logaddexp(a[i], b[i])
        elif op == Op.LOG_NDTR:
            for i in range(width):
                out[i] = el.log_ndtr(a[i])
        elif op == Op.TWEEDIE:
            batched.tweedie_series(out, a, b, int(c[0]), width)
        elif op == Op.LOG_BETAINC:
            batched.log_betainc(out, a, b, c, width)
            for i in range(width):
                # The rows that are not censored pass through as NaN.
                if math.isnan(c[i]):
                    out[i] = math.nan
                elif not batched.is_ordinary_beta(a[i], b[i], c[i]):
                    out[i] = _one_at_a_time(op, a[i], b[i], c[i], functions)
        else:
            for i in range(width):
                out[i] = _one_at_a_time(op, a[i], b[i], c[i], functions)
