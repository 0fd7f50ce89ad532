"""The time of every public call of a Fit on large simulated models, beside that of the fit.

Each model and method has its own process, which first makes every call on a small fit of the same
formula, so imports and cached kernels are loaded. Each call starts from a Fit that has cached
nothing. --cpu gives CPU seconds over all threads, for a machine that is busy.
"""

import io
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import harness
import numpy as np
import pandas as pd

import bgam


@dataclass(frozen=True)
class Case:
    """A model. `data` takes the number of levels, and gives the rows and any `knots`."""

    data: Callable[[int], tuple[pd.DataFrame, dict]]
    levels: int
    formula: str
    family: str


def subjects(levels):
    """Simulate counts at 10 visits of each subject, in two arms."""
    rng = np.random.default_rng(1)
    subject = np.repeat(np.arange(levels), 10)
    x, arm = rng.random(len(subject)), subject % 2
    eta = 0.5 + np.sin(2 * np.pi * x) / 2 + 0.3 * arm + rng.normal(0, 0.5, levels)[subject]
    columns = {"id": [f"s{i}" for i in subject], "arm": np.where(arm, "b", "a"), "x": x}
    return pd.DataFrame(columns | {"y": rng.poisson(np.exp(eta))}), {}


def crossed(levels):
    """Simulate 20 rows for each level of two factors that are crossed at random."""
    rng = np.random.default_rng(1)
    subject, item = rng.integers(levels, size=(2, 20 * levels))
    x, arm, own = rng.random(len(item)), subject % 2, rng.normal(0, 0.5, (2, levels))
    y = rng.normal(np.sin(2 * np.pi * x) + 0.3 * arm + own[0, subject] + own[1, item])
    columns = {"id": [f"s{i}" for i in subject], "item": [f"i{i}" for i in item]}
    return pd.DataFrame(columns | {"arm": np.where(arm, "b", "a"), "x": x, "y": y}), {}


def regions(levels):
    """Simulate one count for each region of a square map, and list the neighbours."""
    rng, side = np.random.default_rng(1), round(levels**0.5)
    across, up = np.indices((side, side)).reshape(2, -1)
    x, arm, own = rng.random(side**2), up % 2, rng.normal(0, 0.2, side**2)
    field = np.sin(6 * across / side) * np.cos(5 * up / side) / 2
    y = rng.poisson(np.exp(2 + np.sin(2 * np.pi * x) / 2 + 0.3 * arm + field + own))
    neighbours = {
        f"r{i}_{j}": [
            f"r{a}_{b}"
            for a, b in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1))
            if 0 <= a < side and 0 <= b < side
        ]
        for i, j in zip(across, up, strict=True)
    }
    columns = {"id": list(neighbours), "arm": np.where(arm, "b", "a"), "x": x, "y": y}
    return pd.DataFrame(columns), {"id": neighbours}


CASES = {
    "subjects": Case(subjects, 3000, "y ~ arm + s(x) + (1 | id)", "poisson"),
    "crossed": Case(crossed, 2500, "y ~ arm + s(x) + (1 | id) + (1 | item)", "gaussian"),
    "map": Case(regions, 3000, 'y ~ arm + s(x) + (1 | id) + s(id, bs="mrf")', "poisson"),
}


def render(drawn):
    drawn.figure.savefig(io.BytesIO(), format="png")


def save_and_load(fit):
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder, "fit.nc"))
        bgam.load(Path(folder, "fit.nc"))


CALLS = {
    "summary": lambda fit, data: str(fit.summary()),
    "coefficients": lambda fit, data: fit.coefficients,
    "hyperparameters": lambda fit, data: fit.hyperparameters,
    "edf": lambda fit, data: fit.edf,
    "anova": lambda fit, data: fit.anova(),
    "parameter": lambda fit, data: fit.parameter("arm[b]").to_frame(),
    "predict": lambda fit, data: fit.predict().to_frame(),
    "predict, new subjects": lambda fit, data: fit.predict(random="new").to_frame(),
    "predict, average": lambda fit, data: fit.predict().average(by="arm").to_frame(),
    "curve": lambda fit, data: fit.curve("x").to_frame(band="simultaneous"),
    "curve, standardised": lambda fit, data: fit.curve("x", others="average").to_frame(),
    "curve, centiles": lambda fit, data: fit.curve("x", scale="quantile").to_frame(),
    "term": lambda fit, data: fit.term(fit.specification.design.terms[-1].label).to_frame(),
    "simulate": lambda fit, data: fit.simulate().to_frame(),
    "design_matrix": lambda fit, data: fit.design_matrix(data[:1000]),
    "check": lambda fit, data: fit.check(),
    "residuals": lambda fit, data: fit.residuals(),
    "residuals, Pearson": lambda fit, data: fit.residuals("pearson"),
    "residuals, new rows": lambda fit, data: fit.residuals(newdata=data),
    "concurvity": lambda fit, data: fit.concurvity(),
    "linearity": lambda fit, data: fit.linearity(),
    "r_squared": lambda fit, data: fit.r_squared(),
    "loo": lambda fit, data: fit.loo(progressbar=False),
    "loo, by subject": lambda fit, data: fit.loo("id", refit=False, progressbar=False),
    "score": lambda fit, data: fit.score(data),
    "plot": lambda fit, data: render(fit.plot()),
    "plot_basis": lambda fit, data: render(fit.plot_basis("s(x)")),
    "plot_profile": lambda fit, data: render(fit.plot_profile("s(x)")),
    "plot_residuals": lambda fit, data: render(fit.plot_residuals()),
    "plot_ppc": lambda fit, data: render(fit.plot_ppc()),
    "plot of a curve": lambda fit, data: render(fit.curve("x", by="arm").plot(data=True)),
    "idata": lambda fit, data: fit.idata,
    "to_arviz": lambda fit, data: fit.to_arviz(),
    "save and load": lambda fit, data: save_and_load(fit),
}


def fitted(case, levels, method):
    data, knots = case.data(levels)
    model = bgam.Model(case.formula, data, case.family, knots=knots)
    return model.fit(method, seed=1, progressbar=False), data


def seconds(call, clock):
    """Time a call, and keep its value. One that bgam refuses has no time."""
    start = clock()
    try:
        value = call()
    except bgam.BgamError:
        return "refused", None
    return clock() - start, value


def work(case, method, calls, clock):
    """Measure one model, in this process."""
    warnings.simplefilter("ignore", bgam.BgamWarning)
    for levels in (25, case.levels):
        found = {}
        found["fit"], (fit, data) = seconds(partial(fitted, case, levels, method), clock)
        for name in calls:
            fresh = bgam.Fit(fit.specification, fit.posterior)
            found[name] = seconds(partial(CALLS[name], fresh, data), clock)[0]
    return found


def tabulate(results):
    runs = {f"{case}, {who}": run for case, own in results.items() for who, run in own.items()}
    rows = [{"call": name} | {k: run.get(name) for k, run in runs.items()} for name in CALLS]
    return harness.table([{"call": "fit"} | {k: run.get("fit") for k, run in runs.items()}, *rows])


def main():
    cli = harness.parser(__doc__, CASES, ("reml", "nuts"))
    cli.add_argument("--calls", nargs="+", choices=list(CALLS), default=list(CALLS))
    cli.add_argument("--cpu", action="store_true")
    options = cli.parse_args()
    if options.worker:
        clock = time.process_time if options.cpu else time.perf_counter
        harness.report(work(CASES[options.cases[0]], options.contenders[0], options.calls, clock))
        return
    for case in options.cases:
        for method in options.contenders:
            result = harness.run_python(case, method)
            harness.save(options.folder, "queries", case, method, result, tabulate)


if __name__ == "__main__":
    main()
