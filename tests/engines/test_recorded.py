"""Densities, gradients, fits and checks are those that recorded.py wrote down."""

import json

import pytest
from engines.recorded import FILE, RECIPES, compute
from numpy.testing import assert_allclose

RECORDED = json.loads(FILE.read_text())
# Both relative and absolute. Each is several times the change that came from another BLAS kernel
# and flipped eigenvectors. The rest depend on where a search stops, and get SEARCHED.
EXACT = {"density": 1e-7, "gradient": 1e-7, "score": 1e-6}
DRAWN = {"prior spread": 0.08, "population mean": 0.1, "new subject": 0.08, "loo": 0.05}
SEARCHED = 3e-4


@pytest.mark.parametrize("name", RECIPES)
def test_results_are_as_recorded(name):
    results, recorded = compute(name), RECORDED[name]
    assert results.keys() == recorded.keys()
    assert results.pop("findings", None) == recorded.get("findings")
    for key, values in results.items():
        tolerance = (EXACT | DRAWN).get(key, SEARCHED)
        assert_allclose(values, recorded[key], rtol=tolerance, atol=tolerance, err_msg=key)
