"""Compare fit() with a long, plain pm.sample of to_pymc(), for each family.

For every hyperparameter and the linear predictor at 50 rows, the two posterior means and SDs are
compared in units of their joint Monte Carlo error. The verdict allows for the number compared.
"""

import arviz as az
import harness
import numpy as np
import pandas as pd
from scipy import stats

import bgam

FORMULA = "y ~ s(x, k=6) + (1 | g)"
RESPONSES = {
    "gaussian": lambda rng, eta: rng.normal(eta, 1.5),
    "binomial": lambda rng, eta: rng.binomial(1, 1 / (1 + np.exp(-eta))),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta / 2)),
    "gamma": lambda rng, eta: rng.gamma(1.5, np.exp(eta / 2)),
}


def quantities(fit, data):
    draws = fit.idata["posterior"].to_dataset().drop_vars("beta").pipe(np.log)
    eta = fit.predict(data.iloc[harness.spread_rows(data)], scale="link").draws
    return draws.assign(eta=(("chain", "draw", "row"), eta.to_numpy()))


def flat(dataset):
    return np.concatenate([np.ravel(values) for values in dataset.data_vars.values()])


def compare(family):
    import pymc as pm

    rng = np.random.default_rng(1)
    x, g = rng.random(120), np.repeat(np.arange(30), 4)
    eta = np.sin(5 * x) + rng.normal(0, 0.6, 30)[g]
    data = pd.DataFrame({"x": x, "g": g, "y": RESPONSES[family](rng, eta)})
    model = bgam.Model(FORMULA, data, family)
    sizes = {"draws": 5000, "chains": 4, "progressbar": False}
    idata = pm.sample(model=model.to_pymc(), random_seed=1, target_accept=0.98, **sizes)
    both = [
        quantities(fit, data)
        for fit in (model.fit(seed=1, **sizes), bgam.Fit.from_draws(model, idata))
    ]
    result = {"plain divergences": int(idata["sample_stats"]["diverging"].sum())}
    for name, method in (("mean", "mean"), ("sd", "std")):
        ours, plain = (flat(getattr(draws, method)(["chain", "draw"])) for draws in both)
        error = np.hypot(*(flat(az.mcse(draws, method=name)) for draws in both))
        result[f"largest gap in {name}, in errors"] = float(np.abs((ours - plain) / error).max())
    limit = float(stats.norm.isf(0.01 / (4 * len(ours))))
    gaps = [value for key, value in result.items() if key.startswith("largest")]
    return result | {"limit at 1%": limit, "agree": max(gaps) < limit}


def tabulate(results):
    return harness.table([{"family": name, **runs["pymc"]} for name, runs in results.items()])


def main():
    options = harness.parser(__doc__, RESPONSES, ["pymc"]).parse_args()
    for family in options.cases:
        harness.save(options.folder, "plain_pymc", family, "pymc", compare(family), tabulate)


if __name__ == "__main__":
    main()
