"""The allowance for having estimated the hyperparameters."""

import numpy as np
import pandas as pd
import pytest

import bgam


@pytest.mark.parametrize("subjects", [16, 150])
def test_a_singular_covariance_of_effects_widens_intervals_only_a_little(subjects):
    correlations = []
    for seed in range(0, 16, 2):
        rng, n = np.random.default_rng(seed), 6 * subjects
        data = pd.DataFrame({"id": np.arange(n) // 6, "z": rng.uniform(size=n)})
        data["y"] = rng.normal(0, 0.5, subjects)[data.id] + rng.normal(0, 0.5, n)
        model = bgam.Model("y ~ z + (1 + z | id)", data)
        wide, plain = (model.fit("reml", smoothing_uncertainty=on) for on in (True, False))
        ratio = wide.predict().to_frame().sd / plain.predict().to_frame().sd
        assert 1 <= ratio.mean() < 1.25
        np.testing.assert_allclose(wide.coefficients.sd[:2], plain.coefficients.sd[:2], rtol=0.1)
        correlations.append(wide.hyperparameters.estimate["corr[(1+z|id):Intercept,z]"])
    assert np.abs(correlations).max() > 0.999
    rescaled = bgam.Model("y ~ z + (1 + z | id)", data.assign(z=1000 * data.z)).fit("reml")
    assert rescaled.coefficients.sd.iloc[0] == pytest.approx(wide.coefficients.sd.iloc[0], rel=1e-4)
