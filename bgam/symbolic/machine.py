"""The one compiled interpreter that runs every model's program.

Each instruction is a SIMD loop over many rows, so interpreting costs little and no model needs
a compilation of its own.
"""

# numba's type stubs describe neither calls of an intrinsic nor every option of njit.
# mypy: disable-error-code="call-arg, call-overload, var-annotated"

import math
import re
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import get_cython_function_address, intrinsic
from scipy.special import cython_special

from bgam.arrays import Floats, Ints
from bgam.symbolic import elementary as el
from bgam.symbolic import incomplete, tweedie
from bgam.symbolic.operations import Op

_SCIPY = {"log_ndtr": 1, "gammainc": 2, "gammaincc": 2, "betainc": 3}
_LOG_NDTR, _GAMMAINC, _GAMMAINCC, _BETAINC = range(4)
_TABLE = 512

_compiled = njit(error_model="numpy", no_cpython_wrapper=True)
_lower_gamma_tail = _compiled(incomplete.lower_gamma_tail)
_upper_gamma_tail = _compiled(incomplete.upper_gamma_tail)
_beta_tail = _compiled(incomplete.beta_tail)
_window = _compiled(tweedie.window)


@cache
def function_table() -> Ints:
    """Return the addresses of the SciPy functions that `run` calls.

    They change from process to process, so they are an argument and not part of the cached code.
    """
    addresses = []
    for name, arity in _SCIPY.items():
        # Cython numbers a function's variants for float, double and complex arguments.
        signature = f'"double ({"double, " * arity}int '
        (variant,) = (
            key
            for key, capsule in cython_special.__pyx_capi__.items()
            if re.fullmatch(rf"(__pyx_fuse_\d+)?{name}", key) and signature in repr(capsule)
        )
        addresses.append(get_cython_function_address(cython_special.__name__, variant))
    return np.array(addresses, np.int64)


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
def _pointer(typing: Any, array: Any, offset: Any) -> Any:
    """Point into an array. Unlike a view, a pointer has no reference count to update."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])

    return types.CPointer(types.float64)(array, types.int64), generate


@_compiled
def _tweedie_terms(j: float, a: float, part: int) -> tuple[float, float]:
    """Return the part of a term's log that is free of the response, and its slope in `a`."""
    score = -j * el.digamma(a * j) if part >= tweedie.BY_A else 0.0
    return el.gammaln(j + 1.0) + el.gammaln(a * j), score


@_compiled
def _tweedie(out: Any, us: Any, shapes: Any, part: int, width: int) -> None:
    """Compute `tweedie.series`, keeping the early terms while the rows share one power."""
    table = np.empty((2, _TABLE))
    filled = 0
    for i in range(width):
        u, a = us[i], shapes[i]
        if i and a != shapes[i - 1]:
            filled = 0
        first, stride, count = _window(u, a)
        if not count < tweedie.MOST_TERMS:
            out[i] = math.nan
            continue
        last = first + stride * (count - 1.0)
        tabled = last <= _TABLE
        while tabled and filled < last:
            table[0, filled], table[1, filled] = _tweedie_terms(filled + 1.0, a, part)
            filled += 1

        top = -math.inf
        total = mean_j = mean_score = second = 0.0
        for step in range(int(count)):
            j = first + stride * step
            if tabled:
                fixed, score = table[0, int(j) - 1], table[1, int(j) - 1]
            else:
                fixed, score = _tweedie_terms(j, a, part)
            term = j * u - fixed
            weight = el.exp(-abs(term - top))
            if term > top:
                total, second, top, weight = total * weight, second * weight, term, 1.0
            # Running weighted means and one co-moment (West 1979).
            total += weight
            off_j, off_score, share = j - mean_j, score - mean_score, weight / total
            mean_j += share * off_j
            mean_score += share * off_score
            if part == tweedie.BY_UU:
                second += weight * off_j * (j - mean_j)
            elif part == tweedie.BY_UA:
                second += weight * off_j * (score - mean_score)
            elif part == tweedie.BY_AA:
                second += weight * (off_score * (score - mean_score) - j * j * el.zeta(2.0, a * j))

        if part == tweedie.VALUE:
            out[i] = top + math.log(total * stride)
        elif part == tweedie.BY_U:
            out[i] = mean_j
        elif part == tweedie.BY_A:
            out[i] = mean_score
        else:
            out[i] = second / total


@_compiled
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
    if op == Op.LOG_NDTR:
        return _call(functions[_LOG_NDTR], (a,))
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


@njit(nogil=True, error_model="numpy")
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
    stride = registers.shape[1]
    for line in range(len(code)):
        op = code[line, 0]
        out = _pointer(registers, code[line, 1] * stride)
        a = _pointer(registers, code[line, 2] * stride)
        b = _pointer(registers, code[line, 3] * stride)
        c = _pointer(registers, code[line, 4] * stride)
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
        elif op == Op.TWEEDIE:
            _tweedie(out, a, b, int(c[0]), width)
        else:
            for i in range(width):
                out[i] = _one_at_a_time(op, a[i], b[i], c[i], functions)
