"""Coverage of pooled 95% intervals and bands, after proper imputation of simulated data.

Each study has 200 rows and loses about 40% of one column, at random given the others.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import special

import bgam

ROWS = 200
GRID = np.linspace(-1.5, 1.5, 21)


def imputed_covariate(rng, data, m):
    """Draw x from its Bayesian regression on the other columns, which is the true form."""
    seen = data["x"].notna().to_numpy()
    matrix = np.column_stack([np.ones(ROWS), data["y"], data["z"]])
    beta, squares = np.linalg.lstsq(matrix[seen], data["x"][seen])[:2]
    root = np.linalg.cholesky(np.linalg.inv(matrix[seen].T @ matrix[seen]))
    for _ in range(m):
        sd = np.sqrt(squares[0] / rng.chisquare(seen.sum() - 3))
        drawn = rng.normal(matrix @ (beta + sd * root @ rng.normal(size=3)), sd)
        yield data.assign(x=np.where(seen, data["x"], drawn))


def covariate(rng, m):
    """A normal response. The imputed covariate gives each fit its own knots and centring."""
    z = rng.normal(size=ROWS)
    x = 0.5 * z + rng.normal(size=ROWS)
    y = 0.7 * x + 0.5 * z + rng.normal(size=ROWS)
    lost = rng.random(ROWS) < special.expit(y / 2 - 0.5)
    data = pd.DataFrame({"x": np.where(lost, np.nan, x), "y": y, "z": z})
    return imputed_covariate(rng, data, m), "gaussian", 0.7 * GRID


def binary(rng, m):
    """Normal covariates within each outcome, which make the log odds exactly linear."""
    y = rng.integers(2, size=ROWS)
    x, z = rng.normal(0.8 * (y - 0.5)), rng.normal(0.5 * (y - 0.5))
    lost = rng.random(ROWS) < special.expit(y + z / 2 - 1)
    data = pd.DataFrame({"x": np.where(lost, np.nan, x), "y": y, "z": z})
    return imputed_covariate(rng, data, m), "binomial", 0.8 * GRID


def response(rng, m):
    """A bent curve, whose missing responses are drawn from a fit to the complete rows."""
    x, z = np.r_[-2, 2, rng.uniform(-2, 2, ROWS - 2)], rng.normal(size=ROWS)
    data = pd.DataFrame({"x": x, "z": z, "y": np.sin(2 * x) + 0.5 * z + rng.normal(0, 0.7, ROWS)})
    data.loc[rng.random(ROWS) < special.expit(x / 2 + z / 2 - 0.5), "y"] = np.nan
    fit = bgam.Model("y ~ s(x) + z", data).fit("reml", seed=rng)
    draws = fit.simulate(data, draws=100, seed=int(rng.integers(2**31))).draws.values
    completed = (data.assign(y=data["y"].fillna(pd.Series(y))) for y in draws.reshape(-1, ROWS)[:m])
    return completed, "gaussian", np.sin(2 * GRID)


CASES = {"covariate": covariate, "binary": binary, "response": response}


def covered(case, method, m, seed):
    rng = np.random.default_rng([2027, seed])
    completed, family, truth = CASES[case](rng, m)
    options = {"draws": 500, "chains": 2, "progressbar": False} if method == "nuts" else {}
    fits = [
        bgam.Model("y ~ s(x) + z", data, family).fit(method, seed=rng, **options)
        for data in completed
    ]
    found = {}
    for name, fit in (("pooled", bgam.pool(fits)), ("one imputation", fits[0])):
        slope = fit.coefficients.loc["z"]
        curve = fit.curve("x", at={"x": GRID, "z": 0}, scale="link")
        points, whole = (
            curve.to_frame(band=band).eval("lower <= @truth <= upper", local_dict={"truth": truth})
            for band in ("pointwise", "simultaneous")
        )
        found[name] = slope["lower"] < 0.5 < slope["upper"], points.mean(), whole.all()
    return pd.DataFrame(found, ["coefficient", "pointwise", "simultaneous"], dtype=float).T


if __name__ == "__main__":
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    cli.add_argument("--method", default="reml")
    cli.add_argument("--imputations", type=int, default=5)
    cli.add_argument("--studies", type=int, default=300)
    options = cli.parse_args()
    warnings.simplefilter("ignore", bgam.BgamWarning)
    for case in options.cases:
        runs = [
            covered(case, options.method, options.imputations, s) for s in range(options.studies)
        ]
        print(case, (sum(runs) / len(runs)).round(3), sep="\n", flush=True)
