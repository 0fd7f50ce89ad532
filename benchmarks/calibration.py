"""Simulation-based calibration of NUTS: are the true values' ranks among the draws uniform?

Each replicate draws parameters from the prior and data from the model, and fits that same prior.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import replication
from harness import table
from scipy import special, stats

import bgam
from bgam.engines.nuts import stages
from bgam.engines.prior_draws import prior_draws
from bgam.latent import arrangement
from bgam.latent.coordinates import Coordinates
from bgam.latent.model import LatentModel
from bgam.results.estimates.linear_forms import linear_predictors
from bgam.solvers import choice

REPLICATES = 300
KEPT = 99  # Draws left after thinning, so ranks run from 0 to 99.
LEVEL = 0.01
VISITS = 6
SIGMA = {"sigma": bgam.Prior("LogNormal", mu=-0.7, sigma=0.5)}
RANGE = {"range": bgam.Prior("LogNormal", mu=-1.5, sigma=0.7)}
SPREAD = {
    "sigma:Intercept": bgam.Prior("Normal", mu=-0.7, sigma=0.5),
    "sigma:unpenalised": bgam.Prior("Normal", sigma=0.5),
}
PROCESS = RANGE | {"latent_sd": bgam.Prior("HalfNormal", sigma=1.5)}
SHAPE = {"shape": bgam.Prior("LogNormal", mu=2, sigma=1)}
# Formula, family, subjects, and priors besides those of the intercept and each tau.
MODELS = {
    "gaussian": ("y ~ s(x, k=8) + s(z, k=5)", "gaussian", 8, SIGMA),
    "binomial": ("y ~ s(x, k=5) + (1 | id)", "binomial", 20, {}),
    "poisson": ("y ~ s(x, k=8)", "poisson", 8, {}),
    "te": ("y ~ te(x, z, k=4)", "gaussian", 10, SIGMA),
    "exponential": ("y ~ s(x, k=5)", "gaussian", 10, SIGMA | RANGE),
    # Few enough rows for the mean to be sampled given sigma.
    "spread": (["y ~ s(x, k=8)", "sigma ~ s(x, k=5)"], "gaussian", 8, SPREAD),
    "process_binary": ("y ~ s(x, k=5)", "binomial", 20, PROCESS),
    "process_gamma": ("y ~ s(x, k=5)", "gamma", 20, PROCESS | SHAPE),
    # Enough levels for the sampler to work in stages, as it would for thousands.
    "crossed": ("y ~ s(x, k=5) + (1 | id) + (1 | item)", "poisson", 40, {}),
    # A region for each row, which is enough for a sparse factor.
    "map": ('y ~ s(x, k=5) + s(region, bs="mrf") + (1 | region)', "poisson", 40, {}),
}
WRONG = {
    "narrow": "SDs 20% too small",
    "shifted": "each parameter off by 0.25 SD",
    "prior": "the data ignored",
}


def neighbours(count, side=15):
    """Lay out regions on a lattice, whose last two rows are an island."""

    def adjacent(k, m):
        beside = abs(k - m) == 1 and k // side == m // side
        return beside or (abs(k - m) == side and max(k, m) // side != count // side - 2)

    return {k: [m for m in range(count) if adjacent(k, m)] for k in range(count)}


@cache
def template(case):
    """Fix the covariates and every prior, before any response is drawn."""
    formula, family, subjects, priors = MODELS[case]
    rng, rows = np.random.default_rng(0), np.arange(subjects * VISITS)
    x = np.sort(rng.random((subjects, VISITS))).ravel()
    data = pd.DataFrame({"x": x, "z": rng.random(len(x)), "id": rows // VISITS, "y": rows % 2})
    data["item"], data["region"] = rng.permutation(rows % 35), rows
    data["y"] += family == "gamma"
    priors = priors | {
        "Intercept": bgam.Prior("Normal", mu=0.5, sigma=0.7),
        "tau": bgam.Prior("HalfNormal", sigma=1),
        "unpenalised": bgam.Prior("Normal", sigma=0.5),
    }
    errors = bgam.correlation.Exponential(time="x", group="id") if "range" in priors else None
    knots = {"region": neighbours(len(rows))} if case == "map" else None
    options = {"priors": priors, "correlation": errors, "knots": knots}
    return bgam.Model(formula, data, family, **options).specification


def respond(spec, eta, sd, hyper, rng):
    """Draw a response. Neither this nor `log_likelihood` uses the package's densities."""
    if spec.family.name == "binomial":
        return rng.binomial(1, special.expit(eta)).astype(float)
    if spec.family.name == "poisson":
        return rng.poisson(np.exp(eta)).astype(float)
    if spec.family.name == "gamma":
        return rng.gamma(hyper["shape"], np.exp(eta) / hyper["shape"])
    errors = rng.standard_normal((len(eta) // VISITS, VISITS, 1))
    if "range" in hyper:
        x = spec.design.data["x"].to_numpy().reshape(-1, VISITS, 1)
        errors = np.linalg.cholesky(np.exp(-np.abs(x - x.mT) / hyper["range"])) @ errors
    return eta + sd * errors.ravel()


def log_likelihood(spec, eta, sd, hyper):
    y = spec.response.y
    if spec.family.name == "binomial":
        return (y * eta - np.logaddexp(0, eta)).sum(axis=1)
    if spec.family.name == "poisson":
        return (y * eta - np.exp(eta)).sum(axis=1)
    if spec.family.name == "gamma":
        shape = hyper["shape"][:, None]
        return stats.gamma.logpdf(y, shape, scale=np.exp(eta) / shape).sum(axis=1)
    residuals = y - eta
    if "range" in hyper:
        gaps = np.diff(spec.design.data["x"], prepend=0.0)
        gaps[::VISITS] = np.inf
        decay = np.exp(-gaps / hyper["range"][:, None])
        residuals, sd = residuals - decay * np.roll(residuals, 1, 1), sd * np.sqrt(1 - decay**2)
    return (-0.5 * (residuals / sd) ** 2 - np.log(sd)).sum(axis=1)


def predictors(spec, draws):
    """Return the mean's linear predictor and any SD of the errors, draws by rows."""
    etas = linear_predictors(spec, draws, slice(None))
    sd = np.exp(etas["sigma"]) if "sigma" in etas else draws.hyper.get("sigma", np.ones(1))[:, None]
    return etas["mu"], sd


def quantities(spec, draws):
    eta, sd = predictors(spec, draws)
    return {
        **draws.hyper,
        "Intercept": draws.beta[:, 0],
        "last coefficient": draws.beta[:, -1],
        **{f"eta[{row}]": eta[:, row] for row in (0, 15, 29)},
        "log-likelihood": log_likelihood(spec, eta, sd, draws.hyper),
    }


def distorted(posterior, scale, shift):
    def change(x):
        return x.mean(axis=0) + scale * (x - x.mean(axis=0)) + shift * x.std(axis=0)

    hyper = {key: np.exp(change(np.log(value))) for key, value in posterior.hyper.items()}
    return replace(posterior, beta=change(posterior.beta), hyper=hyper)


def analyse(case, replicate):
    from arviz_stats.base import array_stats

    from bgam.engines.nuts.sampling import sample

    # These limits send the small crossed model the way of one with thousands of levels.
    stages.ROTATED, arrangement.SMALL_FACTOR = stages.MANY_LEVELS, stages.SMALL_FACTOR
    arrangement.CROSSED = choice.AFFORDABLE = 0
    rng, prior = replication.generator(case, replicate), template(case)
    true = prior_draws(prior, 1, 1, int(rng.integers(2**63)))
    (eta,), (sd,) = predictors(prior, true)
    y = respond(prior, eta, sd, true.hyper, rng)
    spec = replace(prior, response=replace(prior.response, y=y))
    sparse = LatentModel(spec, small=stages.smallest_apart(spec)).layout.groups
    assert bool(sparse) == (case in ("crossed", "map"))
    drawn, fitted = Coordinates(prior), Coordinates(spec)
    np.testing.assert_allclose(fitted.centre, drawn.centre, atol=1e-9)
    np.testing.assert_allclose(fitted.transform, drawn.transform, atol=1e-9)

    # The chains are made longer until the thinned draws are as good as independent.
    for draws in (500, 1000, 2000, 4000, 8000):
        seed = int(rng.integers(2**63))
        posterior = sample(spec, draws=draws, chains=2, seed=seed, progressbar=False, cores=1)
        chains = np.reshape(list(quantities(spec, posterior).values()), (-1, 2, draws))
        ess = float(array_stats.ess(chains, chain_axis=1, draw_axis=2).min())
        if ess >= 1.5 * KEPT:
            break
    kept = np.arange(KEPT) * (posterior.size // KEPT)
    posteriors = {
        "nuts": posterior,
        "narrow": distorted(posterior, 0.8, 0),
        "shifted": distorted(posterior, 1, 0.25),
        "prior": prior_draws(prior, posterior.size, 1, int(rng.integers(2**63))),
    }
    truth = quantities(spec, true)
    ranks = {
        name: {key: int((x[kept] < truth[key]).sum()) for key, x in quantities(spec, p).items()}
        for name, p in posteriors.items()
    }
    health = {"repaired": bool(posterior.notes), "warned": bool(posterior.problems)}
    return {"ranks": ranks, "draws": draws, "ess": ess, **health}


@cache
def tail_areas(n):
    """Tabulate the two-sided binomial tail of each count of ranks up to each limit."""
    counts, shares = np.arange(n + 1)[:, None], np.arange(1, KEPT + 1) / (KEPT + 1)
    return np.minimum(stats.binom.cdf(counts, n, shares), stats.binom.sf(counts - 1, n, shares))


def extremeness(histograms):
    """Return the smallest tail area along each histogram's empirical distribution function."""
    counts = histograms.cumsum(axis=-1)
    return tail_areas(int(counts.max()))[counts[..., :-1], np.arange(KEPT)].min(axis=-1)


@cache
def under_uniformity(n):
    shares = np.full(KEPT + 1, 1 / (KEPT + 1))
    return np.sort(extremeness(np.random.default_rng(0).multinomial(n, shares, 100_000)))


def p_value(ranks):
    """Test the uniformity of ranks at all points of their distribution function at once."""
    null = under_uniformity(len(ranks))
    observed = extremeness(np.bincount(ranks, minlength=KEPT + 1))
    return (1 + np.searchsorted(null, observed, side="right")) / (1 + len(null))


def report(folder):
    paths = {case: folder / f"calibration-{case}.jsonl" for case in MODELS}
    results = {case: list(replication.finished(path).values()) for case, path in paths.items()}
    complete = all(len(records) >= REPLICATES for records in results.values())
    results = {case: records for case, records in results.items() if records}
    tests = sum(len(records[0]["ranks"]["nuts"]) for records in results.values())
    rows, controls, smallest = [], [], dict.fromkeys(["nuts", *WRONG], 1.0)
    for case, records in results.items():
        worst = {}
        for name in smallest:
            ranks = pd.DataFrame([record["ranks"][name] for record in records])
            p, key = min((p_value(ranks[key].to_numpy()), key) for key in ranks)
            worst[name] = p, min(p * tests, 1.0), key.replace("|", r"\|")
            smallest[name] = min(smallest[name], worst[name][1])
        rows.append(
            {
                "model": case,
                "replicates": len(records),
                "failed": len(replication.read(paths[case])) - len(records),
                "repaired": sum(record["repaired"] for record in records),
                "warned": sum(record["warned"] for record in records),
                "smallest ESS": min(record["ess"] for record in records),
                "quantities": ranks.shape[1],
                "least uniform": f"`{worst['nuts'][2]}`",
                "its p": worst["nuts"][0],
                "adjusted p": worst["nuts"][1],
            }
        )
        controls.append(
            {"model": case}
            | {text: "{1:.2g}, `{2}`".format(*worst[k]) for k, text in WRONG.items()}
        )
    if not rows:
        return print("There are no replicates yet.")
    print(f"\n{table(rows)}\n\nThe smallest adjusted p for posteriors that are wrong on purpose:\n")
    print(f"{table(controls)}\n")
    claim = f"The ranks pass at 1%, adjusted over {tests} quantities"
    replication.verdict(claim, smallest["nuts"] > LEVEL, complete)
    caught = all(smallest[name] <= LEVEL for name in WRONG)
    replication.verdict("The same test rejects each wrong posterior", caught, complete)
    replication.cost(folder, "calibration-*.jsonl")


if __name__ == "__main__":
    options = replication.arguments(__doc__, MODELS, REPLICATES)
    if not options.report:
        jobs = [
            (options.folder / f"calibration-{case}.jsonl", replication.in_python, analyse, case)
            for case in options.cases
        ]
        replication.run(jobs, options)
    report(options.folder)
