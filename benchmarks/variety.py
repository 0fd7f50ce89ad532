"""Every family, kind of term and correlation structure, by REML and NUTS, at two sizes.

These are the models that the headline cases leave out. All data are simulated. Each fit has its
own process, which has already fitted the model to a small sample. "gam" is mgcv's REML, for the
models that it spells alike. Set RSCRIPT for it.
"""

import re
import time
import warnings
from dataclasses import dataclass

import harness
import numpy as np
import pandas as pd
from scipy import signal, special

import bgam
from bgam.correlation import ARMA, CompoundSymmetry, Exponential, Gaussian, Matern, Unstructured

SIZES = {"small": 600, "large": 12_000}
CONTENDERS = ("reml", "nuts", "gam")
VISITS = 12


def simulate(rows, seed):
    """Make subjects of 12 visits, with a response of every kind for one linear predictor."""
    rng = np.random.default_rng(seed)
    subject, visit = np.divmod(np.arange(rows), VISITS)
    x, z, w = rng.random((3, rows))
    arm, item = subject % 3, rng.integers(max(rows // 40, 10), size=rows)
    eta = np.sin(5 * x) + 2 * (z - 0.4) ** 2 + 0.3 * arm * x
    own = rng.normal(0, 0.6, rows)[subject] + rng.normal(0, 0.4, rows)[subject] * x
    crossed = own + rng.normal(0, 0.5, rows)[item]
    noise = rng.normal(size=(rows // VISITS, VISITS + 20))
    serial = signal.lfilter([0.8], [1, -0.6], noise)[:, 20:].ravel()
    mu, p = np.exp(eta), special.expit(eta - 0.5)
    counts, heavy = rng.negative_binomial(2, 2 / (2 + mu)), eta + 0.5 * rng.standard_t(4, rows)
    columns = {
        "y": rng.normal(eta, 0.7),
        "spread": rng.normal(eta, np.exp(np.cos(4 * z) - 1)),
        "mixed": rng.normal(eta + crossed, 0.7),
        "serial": eta + 0.6 * serial + rng.normal(0, 0.3, rows),
        "binary": rng.binomial(1, p),
        "rare": rng.binomial(1, special.expit(eta - 4)),
        "mixed_binary": rng.binomial(1, special.expit(eta + crossed - 0.5)),
        "count": rng.poisson(mu),
        "mixed_count": rng.poisson(mu * np.exp(own)),
        "serial_count": rng.poisson(mu * np.exp(0.5 * serial)),
        "serial_binary": rng.binomial(1, special.expit(eta + serial - 0.5)),
        "serial_amount": rng.gamma(6, mu * np.exp(0.4 * serial) / 6),
        "serial_wide": rng.negative_binomial(4, 4 / (4 + 3 * mu * np.exp(0.5 * serial))),
        "wide": counts,
        "capped": np.minimum(counts, 8),
        "inflated": rng.poisson(2 * mu) * (rng.random(rows) > 0.25),
        "inflated_wide": rng.negative_binomial(3, 1 / (1 + mu)) * (rng.random(rows) > 0.25),
        "amount": rng.gamma(4, mu / 4),
        "share": rng.beta(12 * p, 12 * (1 - p)).clip(1e-6, 1 - 1e-6),
        "heavy": heavy,
        "floored": np.maximum(heavy, 0),
        "catch": rng.gamma(rng.poisson(mu**0.5) * 1.0, mu**0.5),
        "grade": np.digitize(eta + rng.logistic(size=rows), [-1, 0.5, 2]) + 1,
    }
    moment, present = visit + 0.5 * rng.random(rows), rng.random(rows) > 0.3
    wins, life = rng.binomial(10, rng.beta(6 * p, 6 * (1 - p))), mu * rng.weibull(1.5, rows)
    follow_up = rng.uniform(0, 8, rows)
    columns |= {
        "wins": wins,
        "losses": 10 - wins,
        "hurdled": present * np.maximum(columns["count"], 1),
        "hurdled_wide": present * np.maximum(counts, 1),
        "hurdled_amount": present * columns["amount"],
        "skewed": eta + 0.5 * np.sinh(np.arcsinh(rng.normal(size=rows)) + 0.5),
        "choice": (np.c_[0 * x, eta - 0.5, z - x] + rng.gumbel(size=(rows, 3))).argmax(axis=1),
        "life": np.minimum(life, follow_up),
        "died": (life < follow_up).astype(int),
        "outlying": rng.normal(eta + 0.5 * rng.standard_t(3, rows)[subject], 0.7),
    }
    labels = {"id": subject, "item": item, "arm": arm, "site": subject // 5}
    return pd.DataFrame(
        {name: [f"{name}{code}" for code in codes] for name, codes in labels.items()}
        | {"x": x, "z": z, "w": w, "visit": visit, "time": moment}
        | columns
    ).assign(
        below=lambda d: np.where(d["floored"] > 0, "none", "left"),
        above=lambda d: np.where(d["capped"] < 8, "none", "right"),
    )


@dataclass(frozen=True)
class Variant:
    """A model, and mgcv's name for its family if gam can fit it, with any `others` it needs."""

    formula: str | list[str]
    family: str = "gaussian"
    mgcv: str | None = None
    correlation: object = None
    link: str | None = None
    select: bool = False
    others: tuple[str, ...] = ()


TWO = "~ s(x) + s(z)"
AR1 = ARMA(time="visit", group="id")
VARIANTS = {
    "binomial": Variant(f"binary {TWO}", "binomial", "binomial"),
    "probit": Variant(f"binary {TWO}", "binomial", 'binomial("probit")', link="probit"),
    "rare_events": Variant(f"rare {TWO}", "binomial", "binomial"),
    "gamma": Variant(f"amount {TWO}", "gamma", 'Gamma("log")'),
    "negative_binomial": Variant(f"wide {TWO}", "negative_binomial", "nb"),
    "beta": Variant(f"share {TWO}", "beta", "betar"),
    "student_t": Variant(f"heavy {TWO}", "student_t", "scat"),
    "tweedie": Variant(f"catch {TWO}", "tweedie", "tw"),
    "ordinal": Variant(f"grade {TWO}", "ordinal", "ocat(R=4)"),
    "inflated_poisson": Variant(f"inflated {TWO}", "zero_inflated_poisson"),
    "inflated_wide": Variant(f"inflated_wide {TWO}", "zero_inflated_negative_binomial"),
    "lognormal": Variant(f"amount {TWO}", "lognormal"),
    "beta_binomial": Variant(f"cbind(wins, losses) {TWO}", "beta_binomial"),
    "shash": Variant(f"skewed {TWO}", "shash", "shash", others=("~ 1",) * 3),
    "multinomial": Variant(f"choice {TWO}", "multinomial", "multinom(K=2)", others=(TWO,)),
    "hurdle_poisson": Variant(f"hurdled {TWO}", "hurdle_poisson", "ziplss", others=("~ 1",)),
    "hurdle_wide": Variant(f"hurdled_wide {TWO}", "hurdle_negative_binomial"),
    "hurdle_gamma": Variant(f"hurdled_amount {TWO}", "hurdle_gamma"),
    "hurdle_lognormal": Variant(f"hurdled_amount {TWO}", "hurdle_lognormal"),
    "weibull": Variant(f"Surv(life, died) {TWO}", "weibull"),
    "hazard": Variant(f"Surv(life, died) {TWO}", "hazard"),
    "censored_normal": Variant(f"censored(floored, below) {TWO}"),
    "censored_t": Variant(f"censored(floored, below) {TWO}", "student_t"),
    "censored_counts": Variant(f"censored(capped, above) {TWO}", "negative_binomial"),
    "smooth_sigma": Variant([f"spread {TWO}", "sigma ~ s(z)"]),
    "surface": Variant("y ~ s(x, z, k=60)", mgcv="gaussian"),
    "tensor_counts": Variant("count ~ te(x, z, k=c(7, 7))", "poisson", "poisson"),
    "tensor_3d": Variant("y ~ te(x, z, w)", mgcv="gaussian"),
    "interactions": Variant(f"y {TWO} + s(w) + ti(x, z) + ti(x, w)", mgcv="gaussian"),
    "adaptive": Variant('y ~ s(x, bs="ad") + s(z)', mgcv="gaussian"),
    "process": Variant('y ~ s(x, bs="gp", k=30) + s(z, bs="ps", k=30)', mgcv="gaussian"),
    "by_factor": Variant(
        "count ~ arm + s(x, by=arm) + s(z, by=arm) + s(w, by=arm)", "poisson", "poisson"
    ),
    "sum_to_zero": Variant(f'y {TWO} + s(arm, x, bs="sz")', mgcv="gaussian"),
    "select": Variant(f"binary {TWO} + s(w) + s(time)", "binomial", "binomial", select=True),
    "nested": Variant(f"mixed {TWO} + (1 | site/id)"),
    "crossed": Variant(f"mixed {TWO} + (1 | id) + (1 | item)"),
    "crossed_binary": Variant(f"mixed_binary {TWO} + (1 | id) + (1 | item)", "binomial"),
    "count_slopes": Variant(f"mixed_count {TWO} + (1 + x | id)", "poisson"),
    "count_curves": Variant(f'mixed_count {TWO} + s(x, id, bs="fs", m=1, k=5)', "poisson"),
    "student_effects": Variant(f'outlying {TWO} + (1 | gr(id, dist="student"))'),
    "ar1": Variant(f"serial {TWO}", correlation=AR1),
    "arma": Variant(f"serial {TWO}", correlation=ARMA(time="visit", group="id", q=1)),
    "exponential": Variant(
        f"serial {TWO} + (1 | id)", correlation=Exponential(time="time", group="id", nugget=True)
    ),
    "gaussian_correlation": Variant(
        f"serial {TWO}", correlation=Gaussian(time="time", group="id", nugget=True)
    ),
    "matern": Variant(f"serial {TWO}", correlation=Matern(time="time", group="id", nugget=True)),
    "compound": Variant(f"mixed {TWO}", correlation=CompoundSymmetry(group="id")),
    "unstructured": Variant(f"serial {TWO}", correlation=Unstructured(time="visit", group="id")),
    "latent_poisson": Variant(f"serial_count {TWO}", "poisson", correlation=AR1),
    "latent_binary": Variant(f"serial_binary {TWO}", "binomial", correlation=AR1),
    "latent_gamma": Variant(f"serial_amount {TWO}", "gamma", correlation=AR1),
    "latent_wide": Variant(f"serial_wide {TWO}", "negative_binomial", correlation=AR1),
}


def model(variant, data):
    options = {"correlation": variant.correlation, "select": variant.select, "like": "mgcv"}
    return bgam.Model(variant.formula, data, variant.family, variant.link, **options)


def repeats(data):
    """Return how many REML fits to take the median of. One small fit is too brief to time."""
    return 5 if len(data) <= SIZES["small"] else 1


def work(variant, method, data):
    """Measure bgam on one model, in this process."""
    with warnings.catch_warnings(action="ignore"):
        brief = {"draws": 4, "tune": 20, "chains": 1} if method == "nuts" else {}
        model(variant, simulate(240, 0)).fit(method, seed=1, progressbar=False, **brief)
    print("\n@start", flush=True)

    def run():
        return model(variant, data).fit(method, seed=1, progressbar=False)

    if method == "reml":
        result = harness.median_time(run, repeats(data))
        print("\n@stop", flush=True)
        return result
    start = time.process_time()
    seconds, fit = harness.timed(run)
    times = {"seconds": seconds, "cpu": time.process_time() - start}
    print("\n@stop", flush=True)
    effort = {"repairs": len(fit.posterior.notes), "steps": fit.posterior.stats["n_steps"].mean()}
    return {**times, **harness.convergence(fit, data), **effort}


def time_gam(variant, data, limit):
    options = f'{variant.mgcv}, data, method="REML", select={str(variant.select).upper()}'
    response = re.match(r"\w+", variant.formula)[0]
    formulas = f"{response} ~ s(x, k=4)", variant.formula
    if variant.others:
        formulas = [f"list({', '.join([formula, *variant.others])})" for formula in formulas]
    warm_up, call = f"gam({formulas[0]}, {options}, subset=1:240)", f"gam({formulas[1]}, {options})"
    return harness.run_r("calls.R", data, limit, call=call, warm_up=warm_up, repeats=repeats(data))


def tabulate(results):
    rows = []
    for name, runs in results.items():
        seconds = {who: run["seconds"] for who, run in runs.items() if "seconds" in run}
        stopped = {who: "cut off" if "cut_off" in run else "failed" for who, run in runs.items()}
        row = {"case": name} | dict.fromkeys(CONTENDERS) | stopped | seconds
        if {"gam", "reml"} <= set(seconds):
            row["gam over reml"] = seconds["gam"] / seconds["reml"]
        if "nuts" in seconds:
            shown = "cpu", "ess", "steps", "repairs", "divergences"
            row |= {key: runs["nuts"][key] for key in shown}
        rows.append(row)
    rows.append(harness.geometric_means(rows, "gam over reml"))
    return f"Seconds\n\n{harness.table(rows)}"


def main():
    cli = harness.parser(__doc__, VARIANTS, CONTENDERS)
    cli.add_argument("--size", choices=list(SIZES), default="small")
    cli.add_argument("--seed", type=int, default=1, help="of the data")
    cli.add_argument("--limit", type=float, default=120.0, help="seconds allowed for a fit")
    options = cli.parse_args()
    data = simulate(SIZES[options.size], options.seed)
    if options.worker:
        harness.report(work(VARIANTS[options.cases[0]], options.contenders[0], data))
        return
    for name in options.cases:
        variant = VARIANTS[name]
        for contender in options.contenders:
            if contender == "gam":
                result = variant.mgcv and time_gam(variant, data, options.limit)
            elif contender == "nuts" or not name.startswith(("latent", "student_effects")):
                result = harness.run_python(name, contender, options.limit)
            else:
                continue  # empirical Bayes fits neither
            if result:
                label = f"variety_{options.size}"
                harness.save(options.folder, label, name, contender, result, tabulate)


if __name__ == "__main__":
    main()
