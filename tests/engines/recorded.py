"""Models, and results of theirs that no reorganisation of the code may change.

``python -m engines.recorded``, with tests/ on the path, rewrites recorded.json from whichever
bgam it imports. Do that only for a change of results that is meant.

Nothing here depends on the signs or the order of eigenvectors, so no coefficient is recorded.
"""

import json
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytensor
from engines.test_pymc_density import KINDS, PRIOR_CASES, RESPONSES, SHORT, UNCOMPILED
from properties.generated import LINKS, STRUCTURES, TERMS, generate

import bgam
from bgam import Model, Prior
from bgam.correlation import ARMA, Exponential

FILE = Path(__file__).with_suffix(".json")


def sampler_target(model, staged):
    """Build what NUTS samples. This function alone uses internal names."""
    from bgam.engines.nuts import stages, target
    from bgam.engines.nuts.anchor import anchor_at_mode
    from bgam.latent.criterion import Criterion
    from bgam.survival.nodes import at_nodes

    criterion = Criterion(at_nodes(model.specification), "posterior", small=4)
    # Any anchor will do, and a fixed one does not depend on where a search stops.
    z = criterion.model.unconstrain({p.key: p.start for p in model.specification.parameters})
    state = criterion.differentiate(criterion.at(z))
    anchor = anchor_at_mode(criterion.model, replace(state, hessian=9 * np.eye(len(z))))
    with (
        mock.patch.object(stages, "MANY_LEVELS", 4),
        mock.patch.object(stages, "REWEIGHTED", 0),
        mock.patch.object(target, "worth_dividing", lambda *_: staged),
    ):
        built = target.Target(criterion.model, anchor)
    if not model.specification.scaled_errors:
        built._adjust(lean=np.empty((0, 0)))  # It is an average over draws, which rotate.
    return built.log_density, built.dimension, len(anchor.centre)


def walk(log_density, size, hyper):
    """Evaluate at seeded hyperparameters, which come first in a point.

    The other coordinates are defined only up to a rotation, so they are zero and then a step
    along their own gradient, of which the length is kept.
    """
    values, gradients = [], []
    for head in np.random.default_rng(0).normal(0, 0.5, (2, hyper)):
        value, gradient = log_density(np.pad(head, (0, size - hyper)))
        length = np.linalg.norm(gradient[hyper:])
        moved, slope = log_density(np.r_[head, 0.5 * gradient[hyper:] / (0.1 + length)])
        values += [value, moved]
        gradients.append([*gradient[:hyper], length, np.linalg.norm(slope[hyper:])])
    return np.array(values), gradients


def sampler(model, staged=False):
    values, gradients = walk(*sampler_target(model(), staged))
    return {"density": values[1:] - values[0], "gradient": gradients}


def pymc(model):
    built = model().to_pymc()
    with pytensor.config.change_flags(mode=UNCOMPILED):
        shapes = built.eval_rv_shapes()
        variables = sorted(built.value_vars, key=lambda v: (v.ndim, v.name))
        logp = built.logp()
        function = pytensor.function(variables, [logp, *pytensor.grad(logp, variables)])
    ends = np.cumsum([np.prod(shapes[v.name], dtype=int) for v in variables])

    def log_density(point):
        parts = zip(np.split(point, ends[:-1]), variables, strict=True)
        value, *gradient = function(*[part.reshape(shapes[v.name]) for part, v in parts])
        return value, np.concatenate([np.ravel(part) for part in gradient])

    values, gradients = walk(log_density, ends[-1], sum(v.ndim == 0 for v in variables))
    return {"density": values, "gradient": gradients}


def limits(estimate):
    return estimate.to_frame()[["estimate", "sd", "lower", "upper"]]


def empirical(case):
    fit = case.fit()
    hyper = fit.hyperparameters["estimate"]
    results = {
        "score": [fit.deviance if case.method == "gcv" else fit.marginal_loglik],
        "aic": [fit.aic],
        "hyperparameters": hyper[~hyper.index.str.startswith("lambda")],
        "edf": fit.edf,
        "predictions": limits(fit.predict(case.data.iloc[[0, 40]], scale="link")),
        "anova": fit.anova()["p_value"],
    }
    if len(fit.edf) > 1 + len(results["anova"]):
        results["tests"] = fit.summary()["Smooths and random effects"]["p_value"].dropna()
    return results


def questions(case):
    fit = case.fit()
    return {
        "linearity": fit.linearity()[["departure", "p_value"]],
        "concurvity": fit.concurvity()[["worst", "observed"]],
        "population": limits(fit.curve("x", n=3, scale="link")),
        "population mean": limits(fit.curve("x", n=3, seed=1)),
        "new subject": limits(fit.curve("x", n=3, scale="link", random="new", seed=1)),
        "loo": [fit.loo("id", progressbar=False).elpd],
    }


def findings(formula, family):
    rng = np.random.default_rng(0)
    x, visit = rng.random(240), np.arange(240) % 20
    data = {"x": x, "twin": x + rng.normal(0, 0.02, 240), "id": np.arange(240) // 20}
    data["y"] = np.sin(14 * x) + 0.3 * rng.normal(size=(12, 20)).cumsum(axis=1).ravel()
    data["count"] = rng.poisson(np.exp(2 + data["y"] / 2)) * (rng.random(240) > 0.3)
    data["spiked"] = np.where(np.arange(240) == 7, 40, data["y"])
    fit = Model(formula, pd.DataFrame(data | {"visit": visit}), family).fit("reml")
    return {"findings": sorted(f"{r.kind}: {r.term}" for r in fit.check().findings.itertuples())}


def prior(model):
    fit = model().prior_fit(seed=1, draws=5000)
    draws = np.asarray(fit.curve("x", n=3, scale="link", random="typical").draws).reshape(-1, 3)
    # The tails are too heavy for moments to settle.
    spreads = [np.subtract(*np.quantile(d, [0.75, 0.25], axis=0)) for d in (draws, np.diff(draws))]
    return {"prior spread": np.concatenate(spreads)}


def short(terms, family="gaussian", others=(), left="{}", **options):
    formula = f"{left.format(RESPONSES[family])} ~ {terms}"
    return partial(Model, [formula, *others], SHORT, family, **options)


AR = ARMA("day", "id")
OWN = {"sigma": Prior("Beta", alpha=2, beta=3), "nu": Prior("LogNormal", mu=2)}
PRIORS = "arm + x + s(z, k=4) + s(u, k=4) + (1 + x | id)"
MODELS = {
    "tensors": short("te(x, z, k=3) + ti(x, u, k=3) + s(day, k=3, fx=True)", "poisson"),
    "random margins": short("ti(id, bs='re') + ti(id, x, bs=c('re', 'cr'), k=4)"),
    "correlated effects": short("x + (1 + x + z | site) + (1 + u | id)", "poisson"),
    "selection": short("s(x, k=4) + (1 | id)", others=["sigma ~ z"], select=True),
    "priors": short(PRIORS, "student_t", priors=PRIOR_CASES | OWN),
    "normal priors": short("x + s(z, k=4)", priors={"x": Prior("Normal", mu=1, sigma=0.2)}),
    "errors": short("x + (1 | id)", "lognormal", correlation=AR, priors={"x": Prior("Logistic")}),
    "process": short("s(x, k=4) + (1 | site)", "poisson", correlation=AR),
    "process in time": short("x", "binomial", correlation=Exponential("hour", "id")),
}
STAGED = {
    "crossed": short("s(x, k=4) + (1 | id) + (1 | day) + (1 | site)"),
    "slopes": short("arm + (1 + x | id) + (1 + z | day)", "negative_binomial"),
    "curves": short("s(x, id, bs='fs', k=4) + (1 | day)", "poisson"),
}
FAMILIES = {}
for name, kind in KINDS.items():
    FAMILIES[name] = short("arm + s(x, k=4) + offset(0.1 * u)", name, weights="w")
    FAMILIES |= {f"{name}, {link}": short("x", name, link=link) for link in kind.links[1:]}
    if kind.censorable:
        FAMILIES[f"{name}, censored"] = short("x", name, left="censored({}, status)")
    if kind.predictable:
        FAMILIES[f"{name}, formulas"] = short("x", name, [f"{p} ~ z" for p in kind.predictable])

SUBJECTS = "s(x, k=5) + (1 + z | id)"
SUMMING = "s(x, k=5) + s(g, x, bs='sz', k=4)"
GENERATED = {
    **{
        terms: generate(i, terms, ["gaussian", "poisson"][i % 2], method=["reml", "ml"][i % 5 == 4])
        for i, terms in enumerate(TERMS, 100)
    },
    **{
        f"{name} errors": replace(case, formula=[*case.formula, "sigma ~ 1"])
        for i, name in enumerate(STRUCTURES)
        if (case := generate(i, "s(x)", "gaussian", name))
    },
}
FITS = {
    **GENERATED,
    **{name: generate(i, "s(x, bs='cr', k=6) + (1 | id)", name) for i, name in enumerate(LINKS)},
    # Other seeds, as on a boundary some results depend on where the search stops.
    SUBJECTS: generate(1, SUBJECTS, "poisson"),
    SUMMING: generate(0, SUMMING, "gaussian"),
    "gcv": generate(1, "s(x, by=g, k=5)", "gaussian", method="gcv"),
    "ubre": generate(2, "s(x)", "poisson", method="gcv"),
}
ASKED = {
    "slopes": generate(1, SUBJECTS, "gaussian"),
    "counts": generate(1, SUBJECTS, "poisson"),
    "curves": generate(2, "s(x, k=5) + s(x, id, bs='fs', k=3, m=1)", "gaussian"),
    "errors": generate(4, "s(x, bs='cr', k=6) + (1 | id)", "gaussian", "ar"),
}
RECIPES = {
    **{f"sampler: {name}": partial(sampler, m) for name, m in (MODELS | FAMILIES).items()},
    **{f"sampler: {name} in stages": partial(sampler, m, True) for name, m in STAGED.items()},
    **{f"sampler of data: {name}": partial(sampler, c.model) for name, c in GENERATED.items()},
    **{f"pymc: {n}": partial(pymc, MODELS[n]) for n in ("selection", "priors", "process")},
    **{f"prior: {n}": partial(prior, MODELS[n]) for n in ("tensors", "selection", "priors")},
    **{f"fit: {name}": partial(empirical, case) for name, case in FITS.items()},
    **{f"questions: {name}": partial(questions, case) for name, case in ASKED.items()},
    "check: counts": partial(findings, "count ~ s(x, k=4) + s(twin)", "poisson"),
    "check: series": partial(findings, "y ~ s(x, k=5) + s(visit) + (1 | id)", "gaussian"),
    "check: outlier": partial(findings, "spiked ~ s(x) + (1 | id)", "gaussian"),
}


def compute(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bgam.BgamWarning)
        return {key: np.ravel(values).tolist() for key, values in RECIPES[name]().items()}


if __name__ == "__main__":
    lines = []
    for name in RECIPES:
        rounded = json.loads(
            json.dumps(compute(name)), parse_float=lambda x: float(f"{float(x):.9g}")
        )
        lines.append(f"{json.dumps(name)}: {json.dumps(rounded)}")
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
