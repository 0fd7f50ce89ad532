"""Files of every format open, and predict what they did when they were saved."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bgam

HERE = Path(__file__).parent
EXPECTED = {
    f"{path.parent.name}/{name}": expected
    for path in sorted(HERE.glob("format_*/expected.json"))
    for name, expected in json.loads(path.read_text()).items()
}

WITHOUT_DECOMPOSITIONS = """
import json, sys
import numpy.linalg, scipy.linalg, scipy.sparse.linalg

def disabled(*args, **kwargs):
    raise AssertionError("a decomposition was run")

for module in (numpy.linalg, scipy.linalg, scipy.linalg.lapack, scipy.sparse.linalg):
    for name in dir(module):
        if name.startswith(("eig", "qr", "svd", "chol", "dsyev", "dgeqrf", "dgesdd", "dpotrf")):
            setattr(module, name, disabled)

import bgam

found = []
for path in sys.argv[1:]:
    fit = bgam.load(path)
    str(fit.summary())
    fit.plot()
    for random in ("population", "new"):
        fit.predict(random=random).to_frame()
    found.append(fit.predict(scale="link").to_frame()["estimate"].tolist())
print(json.dumps(found))
"""


@pytest.mark.parametrize("name", EXPECTED)
def test_predictions_are_those_saved(name):
    fit = bgam.load(HERE / f"{name}.nc")
    rows = fit.specification.design.data.head(len(EXPECTED[name]["sd"]))
    found = fit.predict(rows, scale="link").to_frame()
    for column, expected in EXPECTED[name].items():
        np.testing.assert_allclose(found[column], expected, rtol=1e-9)
    assert Path(name).name.startswith(fit.method)
    assert "Total edf" in str(fit.summary())
    if fit.posterior.has_likelihood:
        assert np.isfinite(fit.simulate(rows, random="new", seed=1).draws).all()


def test_a_new_process_loads_and_predicts_without_a_decomposition():
    paths = [HERE / f"{name}.nc" for name in EXPECTED]
    command = [sys.executable, "-c", WITHOUT_DECOMPOSITIONS, *paths]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    for found, expected in zip(json.loads(result.stdout), EXPECTED.values(), strict=True):
        np.testing.assert_allclose(found[: len(expected["sd"])], expected["estimate"], rtol=1e-9)
