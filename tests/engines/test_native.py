"""The adapters to what numba and SciPy do not promise to keep."""

import ctypes

import numpy as np
import pytest
from numba import njit, typeof
from scipy import special

from bgam.engines.nuts.kernel import native
from bgam.symbolic.machine import function_table


@pytest.mark.parametrize("integer", [ctypes.c_int32, ctypes.c_int64])
def test_a_routine_may_read_integers_of_either_width(integer):
    @ctypes.CFUNCTYPE(ctypes.c_double, *map(ctypes.POINTER, (integer, integer, ctypes.c_double)))
    def routine(first, second, scale):
        return (first[0] + second[0]) * scale[0]

    run = njit(lambda address, n: native.call(address, (n, 3, 0.5)))
    assert run(ctypes.cast(routine, ctypes.c_void_p).value, 7) == 5.0


def test_arrays_pass_through_one_pointer():
    record = (np.arange(6.0).reshape(2, 3), 4, (np.arange(5),))
    kind, words = typeof(record), np.array(native.pack(record))

    @njit
    def read(address):
        matrix, number, (vector,) = native.unpack(address, kind)
        return matrix[1, 0], matrix.shape, number, vector.sum()

    assert read(words.ctypes.data) == (3.0, (2, 3), 4, 10)


def test_scipys_special_functions_are_the_variants_for_doubles():
    cases = {
        special.gammainc: (2.5, 1.1),
        special.gammaincc: (2.5, 1.1),
        special.betainc: (2, 3, 0.3),
    }
    for address, (function, arguments) in zip(function_table(), cases.items(), strict=True):
        kind = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_double] * len(arguments), ctypes.c_int)
        assert kind(int(address))(*arguments, 0) == pytest.approx(function(*arguments), rel=1e-14)
