"""Fits on threads leave the process's settings as they found them."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import bgam
from bgam.threads import one_blas_thread, quietly


def overlap(block, inside=lambda: None):
    """Enter a block on two threads, and leave it in the same order, which no ``with`` can do."""
    blocks = block(), block()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(blocks[0].__enter__).result()
        second.submit(blocks[1].__enter__).result()
        first.submit(blocks[0].__exit__, None, None, None).result()
        second.submit(inside).result()
        second.submit(blocks[1].__exit__, None, None, None).result()


def blas_threads():
    return {each["filepath"]: each["num_threads"] for each in threadpool_info()}


def test_overlapping_limits_give_the_threads_back():
    with ThreadPoolExecutor(1) as setter:  # threadpoolctl lets one living thread hold a limit
        before = blas_threads()
        setter.submit(threadpool_limits, 2, "blas").result()
    try:
        several = blas_threads()
        if 2 not in several.values():
            pytest.skip("This BLAS has no limit for the whole process.")
        with one_blas_thread():
            assert 1 in blas_threads().values()
        overlap(one_blas_thread)
        assert blas_threads() == several
    finally:
        with ThreadPoolExecutor(1) as setter:
            setter.submit(threadpool_limits, max(before.values(), default=1), "blas").result()


def test_overlapping_silences_last_as_long_as_their_blocks():
    with warnings.catch_warnings(action="error"):
        before = list(warnings.filters)
        overlap(quietly, lambda: warnings.warn("unwanted", stacklevel=1))
        assert warnings.filters == before


def test_one_threads_silence_does_not_hide_anothers_warning():
    with warnings.catch_warnings(record=True, action="always") as caught, quietly():
        warnings.warn("unwanted", stacklevel=1)
        other = threading.Thread(target=warnings.warn, args=["wanted"])
        other.start()
        other.join()
    assert [str(each.message) for each in caught] == ["wanted"]


def test_gee_on_threads_leaves_warnings_on():
    data = bgam.datasets.load("tumour_oxygen")

    def fit(_):
        return bgam.gee("StO2 ~ Group * Day", data, group="subject")

    fit(0)
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fit, range(40)))
    assert [rule for rule in warnings.filters if rule[2] is Warning and rule not in before] == []
