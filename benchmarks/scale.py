"""Time and peak memory on large simulated data, each contender in its own process.

"reml" and "nuts" are bgam's fits. A process first fits the same model to a small sample, so
imports and cached kernels are loaded. --scale multiplies the rows or subjects, to see how the
cost grows, and --brief shortens NUTS to two chains of 100 draws. Set RSCRIPT for the
peers in R.
"""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import harness
import numpy as np
import pandas as pd
from cases import FOUR, growth

import bgam
from bgam.datasets import simulate_test_functions


@dataclass(frozen=True)
class Large:
    """A model, its size, and the peers' calls, in which FORMULA stands for the formula."""

    data: Callable[[int], pd.DataFrame]
    size: int
    small: int
    formula: str
    family: str = "gaussian"
    methods: tuple[str, ...] = ("reml", "nuts")
    peers: dict[str, str] = field(default_factory=dict)
    correlation: object = None


def four(rows, family="gaussian"):
    return simulate_test_functions(1, rows=rows, family=family)


def crossed(steps):
    """Simulate 40 subjects by 50 items, each with a curve, and AR(1) errors within a pair."""
    rng = np.random.default_rng(1)
    subject, item, step = np.indices((40, 50, steps))
    t = step / (steps - 1)
    waves = np.cos(np.pi * np.arange(4)[:, None] * t[0, 0]) / np.arange(2, 6)[:, None]
    curves = rng.normal(size=(40, 1, 4)) @ waves + rng.normal(size=(1, 50, 4)) @ waves
    errors = rng.normal(size=t.shape)
    for j in range(1, steps):
        errors[..., j] = 0.6 * errors[..., j - 1] + 0.8 * errors[..., j]
    columns = {"subject": subject, "item": item, "step": step, "t": t}
    columns["y"] = np.sin(2 * np.pi * t) + curves + errors
    data = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return data.assign(
        subject=data["subject"].map("s{}".format), item=data["item"].map("i{}".format)
    )


BY_GROUP = "y ~ group + s(t, by=group)"
LARGE = {
    "million_gaussian": Large(
        four,
        1_000_000,
        500,
        FOUR,
        peers={"bam": "bam(FORMULA, data=data, discrete=TRUE, nthreads=threads)"},
    ),
    "poisson": Large(
        partial(four, family="poisson"),
        100_000,
        500,
        FOUR,
        "poisson",
        peers={
            "bam": "bam(FORMULA, poisson, data, discrete=TRUE, nthreads=threads)",
            "gam": 'gam(FORMULA, poisson, data, method="REML")',
        },
    ),
    "subjects_gaussian": Large(
        growth,
        10_000,
        40,
        f"{BY_GROUP} + (1 + t | id)",
        # As many fixed columns as bgam's smooths have, but unpenalised.
        peers={"lmer": "lme4::lmer(y ~ group * splines::ns(t, 9) + (1 + t | id), data)"},
    ),
    "subjects_binary": Large(
        partial(growth, family="binomial"), 10_000, 40, f"{BY_GROUP} + (1 | id)", "binomial"
    ),
    "crossed_ar1": Large(
        crossed,
        50,
        10,
        'y ~ s(t) + s(t, subject, bs="fs", m=1, k=5) + s(t, item, bs="fs", m=1, k=5)',
        methods=("reml",),
        peers={
            "bam": "bam(FORMULA, data=data, rho=0.6, AR.start=step == 0, "
            "discrete=TRUE, nthreads=threads)"
        },
        correlation=bgam.correlation.ARMA(time="step", group=("subject", "item")),
    ),
}
PROGRAMS = {
    "reml": (
        "import bgam; data = bgam.datasets.load('tumour_oxygen'); "
        "bgam.Model('StO2 ~ Group + s(Day, by=Group, k=5)', data).fit('reml')"
    ),
    "pandas_scipy": "import pandas, scipy.linalg, scipy.sparse, scipy.special",
}
RUNS = {name: (*case.methods, *case.peers) for name, case in LARGE.items()} | {
    "import": tuple(PROGRAMS),
    "predict_million": ("nuts",),
}


def fit(case, data, method, **options):
    # The peers keep the first size of each basis.
    model = bgam.Model(case.formula, data, case.family, correlation=case.correlation, like="mgcv")
    return model.fit(method, seed=1, progressbar=False, **options)


def work(name, method, scale, brief):
    """Measure bgam on one case, in this process."""
    case = LARGE.get(name, LARGE["million_gaussian"])
    small = fit(case, case.data(case.small), method)
    data = case.data(round(case.size * scale))
    if name == "predict_million":
        seconds, _ = harness.timed(lambda: small.predict(data).to_frame())
        return {"seconds": seconds, "peak_mb": harness.peak_megabytes()}
    options = {"chains": 2, "draws": 100} if brief and method == "nuts" else {}
    seconds, large = harness.timed(lambda: fit(case, data, method, **options))
    result = {"seconds": seconds, "peak_mb": harness.peak_megabytes()}
    if method == "nuts":
        result |= harness.convergence(large, data)
        result |= {"steps": large.posterior.stats["n_steps"].mean()}
        result |= {"repairs": len(large.posterior.notes)}
    return result


@cache
def import_seconds():
    """Run the programs in turn, so that a drift in the machine's speed affects both alike."""
    times = {who: [] for who in PROGRAMS}
    for _ in range(11):
        for who, program in PROGRAMS.items():
            run = partial(subprocess.run, [sys.executable, "-c", program], check=True)
            times[who].append(harness.timed(run)[0])
    return {who: float(np.median(own)) for who, own in times.items()}


def measure(name, contender, scale):
    if name == "import":
        return {"seconds": import_seconds()[contender]}
    if contender in ("reml", "nuts"):
        return harness.run_python(name, contender)
    case = LARGE[name]
    call = case.peers[contender].replace("FORMULA", case.formula)
    data = case.data(round(case.size * scale))
    warm_up = f"local({{data <- data[sample(nrow(data), min(nrow(data), 3000)), ]; try({call})}})"
    return harness.run_r("calls.R", data, call=call, warm_up=warm_up, repeats=1)


def tabulate(results):
    fits = []
    for name, runs in results.items():
        for who, run in runs.items():
            row = {"case": name, "contender": who} | (
                {"seconds": "failed"} if "error" in run else run
            )
            row.pop("first_seconds", None)
            if "r_hat" in run:
                row["r_hat"] = f"{run['r_hat']:.3f}"
            if who in ("reml", "nuts") and "seconds" in run:
                row["time over the peer's"] = ", ".join(
                    f"{run['seconds'] / other['seconds']:.2f} of {peer}"
                    for peer, other in runs.items()
                    if peer not in ("reml", "nuts") and "seconds" in other
                )
            fits.append(row)
    return harness.table(fits)


def main():
    cli = harness.parser(__doc__, RUNS, dict.fromkeys(who for run in RUNS.values() for who in run))
    cli.add_argument("--scale", type=float, default=1.0)
    cli.add_argument("--brief", action="store_true")
    options = cli.parse_args()
    if options.worker:
        harness.report(work(options.cases[0], options.contenders[0], options.scale, options.brief))
        return
    for name in options.cases:
        label = name if options.scale == 1 else f"{name} x {options.scale:g}"
        label += ", brief" * options.brief
        for contender in (who for who in RUNS[name] if who in options.contenders):
            result = measure(name, contender, options.scale)
            harness.save(options.folder, "scale", label, contender, result, tabulate)


if __name__ == "__main__":
    main()
