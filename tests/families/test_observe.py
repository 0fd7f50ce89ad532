"""The PyMC observed variable has the family's density."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from families.cases import CENSORABLE, EXTRAS, case
from numpy.testing import assert_allclose
from pytensor.compile.mode import Mode

PLAIN = Mode(linker="py", optimizer=None)
VARIANTS = [(name, None, weighted, False) for name in EXTRAS for weighted in (False, True)]
VARIANTS += [(name, None, True, True) for name in CENSORABLE]
VARIANTS += [("binomial", link, False, False) for link in ("probit", "cloglog", "cauchit", "log")]
VARIANTS += [("ordinal", link, False, False) for link in ("probit", "cloglog")]
VARIANTS += [("gamma", link, False, False) for link in ("inverse", "sqrt")]


@pytest.fixture(autouse=True)
def no_compiler():
    with pytensor.config.change_flags(mode=PLAIN, cxx=""):
        yield


@pytest.mark.parametrize(("name", "link", "weighted", "censored"), VARIANTS)
def test_log_density_and_gradient(name, link, weighted, censored):
    c = case(name, link, weighted=weighted, censored=censored, n=12)
    eta, p = pt.vector("eta"), {key: pt.scalar(key) for key in c.p}
    with pm.Model(coords={"row": range(12)}, check_bounds=False) as model:
        c.family.observe("y", c.response, eta, p, "row")
    (logp,) = model.logp(sum=False)
    inputs = [eta, *p.values()]
    function = pytensor.function(inputs, [logp, *pt.grad(logp.sum(), inputs)], mode=PLAIN)
    with np.errstate(all="ignore"):
        value, by_eta, *by_extras = function(c.eta, *c.p.values())
    assert_allclose([value, by_eta], c.derivatives(["eta"]), rtol=1e-7, atol=1e-9)
    assert_allclose(by_extras, [c.derivatives([key])[1].sum() for key in p], rtol=1e-6)


@pytest.mark.parametrize(
    "name", ["tweedie", "poisson", "shash", "hurdle_negative_binomial", "hurdle_gamma"]
)
def test_pymc_can_draw_new_responses(name):
    c = case(name, censored=name == "poisson", n=3000)
    with pm.Model():
        variable = c.family.observe("y", c.response, pt.as_tensor(c.eta), c.p, None)
    errors = (pm.draw(variable, random_seed=1, mode=PLAIN) - c.scipy.mean()) / np.sqrt(
        c.scipy.var()
    )
    assert abs(errors.mean()) < 0.07
    assert abs(errors.std() - 1) < 0.07
