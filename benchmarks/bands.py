"""Coverage of 95% simultaneous bands: full Bayes, bgam's REML and mgcv on the same data sets.

Candidate priors for the smooths' tau are compared too, by reweighting the default's draws.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import replication
from band_designs import DAYS, DESIGNS, GRID, make_data
from harness import table

import bgam
from bgam import Prior
from bgam.results.estimates.linear_forms import Draws

REPLICATES = 400
SAMPLING = {"chains": 2, "draws": 1000, "cores": 1, "progressbar": False}
QUANTITIES = ("curve", "derivative", "difference")
METHODS = {"nuts": "full Bayes", "reml": "bgam REML", "mgcv": "mgcv"}
# Each candidate, given the model's prior scale s.
CANDIDATES = {
    "tau ~ Exponential(1/s)": lambda s: Prior("Exponential", lam=1 / s),
    "tau ~ Gamma(2, 1/s)": lambda s: Prior("Gamma", alpha=2, beta=1 / s),
    "tau ~ HalfStudentT(3, s)": lambda s: Prior("HalfStudentT", nu=3, sigma=s),
    "tau ~ Gamma(0.5, 0.25/s)": lambda s: Prior("Gamma", alpha=0.5, beta=0.25 / s),
}
# Reweighting gives way to a new fit if the weights' effective size is below this share.
LEAST_ESS = 0.1
# This prior has its mass where the default has next to no draws, so it always needs a new fit.
TEXTBOOK = "lambda ~ Gamma(1, 0.005)"
TEXTBOOK_REPLICATES = 30


def truths(case):
    """Return each quantity's true values, curves by points."""
    truth = DESIGNS[case].truth
    values = {"curve": truth(GRID), "derivative": truth(GRID, 1)}
    values["difference"] = np.diff(truth(GRID), axis=0)
    return values | ({"days": np.diff(truth(DAYS), axis=0)} if "tumour" in case else {})


def score(case, bands):
    """Score bands, each given as curves by (estimate, lower, upper) by points."""
    scores = {}
    for quantity, true in truths(case).items():
        estimate, lower, upper = np.swapaxes(bands[quantity], 0, 1)
        scores[quantity] = {
            "covered": float(((lower <= true) & (true <= upper)).all(axis=1).mean()),
            "mse": float(np.mean((estimate - true) ** 2)),
            "width": float(np.mean(upper - lower)),
            "region": bool(((lower > 0) | (upper < 0)).any()),
        }
    return scores


def from_mgcv(case, output):
    return {"methods": {"mgcv": score(case, output)}}


def questions(case, fit):
    def curves(t):
        return fit.curve("t", by="group", at={"t": t}, scale="link", random="typical")

    both = curves(GRID)
    asked = {"curve": both, "derivative": both.derivative(), "difference": both.difference("group")}
    return asked | ({"days": curves(DAYS).difference("group")} if "tumour" in case else {})


def score_estimates(case, estimates):
    bands = {}
    for quantity, estimate in estimates.items():
        frame = estimate.to_frame(band="simultaneous")
        columns = np.array([frame[name] for name in ("estimate", "lower", "upper")])
        bands[quantity] = columns.reshape(3, -1, frame["t"].nunique()).swapaxes(0, 1)
    return score(case, bands)


def analyse(case, replicate):
    design, data = DESIGNS[case], make_data(case, replicate)
    rng = replication.generator(case, replicate, 1)
    model = bgam.Model(design.formula, data, design.family)
    spec, fit = model.specification, model.fit(seed=rng, **SAMPLING)
    estimates = questions(case, fit)
    methods = {
        "nuts": score_estimates(case, estimates),
        "reml": score_estimates(case, questions(case, model.fit("reml", seed=rng))),
    }

    def refit(prior):
        other = bgam.Model(design.formula, data, design.family, priors={"s(t):group": prior})
        sampled = other.fit(seed=rng, **SAMPLING)
        return score_estimates(case, questions(case, sampled))

    smooths = {f"tau[{term.label}]" for term in spec.design.terms if term.kind == "smooth"}
    taus = [(p, fit.posterior.hyper[p.key]) for p in spec.parameters if p.key in smooths]
    ess, size = {}, fit.posterior.size
    for name, candidate in CANDIDATES.items():
        prior = candidate(spec.prior_scale)
        logs = sum(prior.log_density(tau) - p.log_prior(tau) for p, tau in taus)
        weights = np.exp(logs - logs.max())
        weights /= weights.sum()
        ess[name] = float(1 / (weights**2).sum() / size)
        if ess[name] < LEAST_ESS:
            methods[name] = refit(prior)
            continue
        # Systematic resampling lets the package's own band routine do the rest.
        chosen = np.searchsorted(weights.cumsum(), (np.arange(size) + rng.random()) / size)
        draws = Draws(fit.posterior, chosen.clip(max=size - 1))
        resampled = {key: replace(estimate, _draws=draws) for key, estimate in estimates.items()}
        methods[name] = score_estimates(case, resampled)
    if replicate < TEXTBOOK_REPLICATES:
        methods[TEXTBOOK] = refit(Prior("Gamma", alpha=1, beta=0.005, on="precision"))
    return {"methods": methods, "ess": ess, "warned": bool(fit.posterior.problems)}


def misfit(case):
    """Return how far the basis's best curve is from the truth, as a share of the truth's range."""
    design = DESIGNS[case]
    fit = bgam.Model(design.formula, make_data(case, 0), design.family).prior_fit(0, draws=1)
    rows = pd.DataFrame({"t": np.tile(GRID, 2), "group": np.repeat(["a", "b"], len(GRID))})
    matrix, true = fit.design_matrix(rows.assign(id="s000")).to_numpy(), design.truth(GRID).ravel()
    return np.abs(matrix @ np.linalg.lstsq(matrix, true)[0] - true).max() / (np.ptp(true) or 1.0)


def design_table():
    return table(
        [
            {
                "design": case,
                "subjects a group": design.subjects,
                "times": len(design.times),
                "k": design.k,
                "subject SD": design.subject_sd or None,
                "truth": design.shape,
                "representable": "yes" if design.representable else "no",
                "misfit": f"{misfit(case):.1%}",
            }
            for case, design in DESIGNS.items()
        ]
    )


def load(folder):
    """Return all scores as one table, and bgam's records by design."""
    rows, ours = [], {}
    for case in DESIGNS:
        for side in ("bgam", "mgcv"):
            records = replication.finished(folder / f"bands-{case}-{side}.jsonl")
            ours.setdefault(case, list(records.values()))
            rows += [
                {"case": case, "quantity": quantity, "method": method, "replicate": i, **scores}
                for i, record in records.items()
                for method, quantities in record["methods"].items()
                for quantity, scores in quantities.items()
            ]
    return pd.DataFrame(rows), ours


def summarise(scores):
    """Average by method, design and quantity. RMSE ratios use the data sets that both have."""
    keys = ["case", "quantity", "replicate"]
    mgcv = scores.loc[scores["method"] == "mgcv", [*keys, "mse"]]
    paired = scores.merge(mgcv, "left", keys, suffixes=("", "_mgcv"))
    paired["mse"] = paired["mse"].where(paired["mse_mgcv"].notna())
    cells = paired.groupby(["method", "case", "quantity"]).agg(
        n=("covered", "size"),
        covered=("covered", "mean"),
        error=("covered", replication.standard_error),
        mse=("mse", "mean"),
        mse_mgcv=("mse_mgcv", "mean"),
        width=("width", "mean"),
    )
    cells["ratio"] = np.sqrt(cells["mse"] / cells["mse_mgcv"])
    cells["low"] = cells["covered"] + 2 * cells["error"] < 0.9
    return cells


def coverage_table(cells, quantity):
    rows = []
    for case, design in DESIGNS.items():
        if ("nuts", case, quantity) not in cells.index:
            continue
        found = {
            m: cells.loc[m, case, quantity] for m in METHODS if (m, case, quantity) in cells.index
        }
        row = {"design": case + " (not representable)" * (not design.representable)}
        row["data sets"] = int(found["nuts"]["n"])
        row |= {METHODS[m]: f"{c['covered']:.3f} ({c['error']:.3f})" for m, c in found.items()}
        if "mgcv" in found:
            row["RMSE, Bayes / mgcv"] = f"{found['nuts']['ratio']:.3f}"
            row["RMSE, REML / mgcv"] = f"{found['reml']['ratio']:.3f}"
            row["width, Bayes / mgcv"] = f"{found['nuts']['width'] / found['mgcv']['width']:.2f}"
        rows.append(row)
    return table(rows)


def report(folder):
    print(f"\n{design_table()}\n")
    scores, ours = load(folder)
    records = [record for own in ours.values() for record in own]
    if not records:
        return print("There are no replicates yet.")
    cells = summarise(scores)
    titles = {quantity: f"Coverage of the {quantity}" for quantity in QUANTITIES}
    for quantity, title in (
        titles | {"days": "Coverage of the difference at the five days"}
    ).items():
        print(f"{title}:\n\n{coverage_table(cells, quantity)}\n")

    fair = [case for case, design in DESIGNS.items() if design.representable]
    nulls = [case for case, design in DESIGNS.items() if design.null]
    judged = cells.reset_index()
    judged = judged[judged["case"].isin(fair) & judged["quantity"].isin(QUANTITIES)]
    regions = scores[scores["case"].isin(nulls) & (scores["quantity"] == "difference")]
    rows = []
    for method in (*METHODS, *CANDIDATES, TEXTBOOK):
        own = judged[judged["method"] == method]
        if not len(own):
            continue
        null = regions.loc[regions["method"] == method, "region"]
        row = {
            "method or prior": METHODS.get(method, f"`{method}`"),
            "data sets": int(own["n"].min()),
            "mean coverage": f"{own['covered'].mean():.3f}",
            "lowest": f"{own['covered'].min():.3f}",
            "cells too low": f"{own['low'].sum()} of {len(own)}",
            "RMSE / mgcv": f"{own['ratio'].mean():.3f}",
            "by curve, derivative, difference": ", ".join(
                f"{own.loc[own['quantity'] == q, 'ratio'].mean():.2f}" for q in QUANTITIES
            ),
            "null regions": replication.mean_and_error(null) if len(null) else None,
        }
        if method in CANDIDATES:
            shares = np.array([record["ess"][method] for record in records])
            row["weights' ESS, median"] = f"{np.median(shares):.0%}"
            row["refitted"] = f"{np.mean(shares < LEAST_ESS):.1%}"
        rows.append(row)
    print(f"Over the representable designs and the three quantities:\n\n{table(rows)}\n")
    warned = sum(record["warned"] for record in records)
    print(f"Full Bayes warned in {warned} of {len(records):,} fits; they are all included.\n")

    sizes = [cells["n"].get((m, case, "curve"), 0) for m in METHODS for case in DESIGNS]
    complete, default = min(sizes) >= REPLICATES, judged[judged["method"] == "nuts"]
    low = "; ".join(
        f"{c.case}, {c.quantity}: {c.covered:.3f}" for c in default.itertuples() if c.low
    )
    coverage, ratio = default["covered"].mean(), default["ratio"].mean()
    null = regions.loc[regions["method"] == "nuts", "region"].mean()
    for claim, holds in (
        ("No coverage is over two Monte Carlo errors below 90%" + f" ({low})" * bool(low), not low),
        (f"The mean coverage is at least 93% ({coverage:.1%})", coverage >= 0.93),
        (f"The mean ratio of RMSE to mgcv's is at most 1.02 ({ratio:.3f})", ratio <= 1.02),
        (f"A region appears in at most 6% of the null data sets ({null:.1%})", null <= 0.06),
    ):
        replication.verdict(claim, holds, complete)
    replication.cost(folder, "bands-*.jsonl")


if __name__ == "__main__":
    options = replication.arguments(__doc__, DESIGNS, REPLICATES)
    if not options.report:
        jobs = []
        for case in options.cases:
            design = DESIGNS[case]
            job = {
                "formula": design.formula,
                "family": design.family,
                "grid": list(GRID),
                "days": DAYS,
            }
            ours, theirs = (options.folder / f"bands-{case}-{s}.jsonl" for s in ("bgam", "mgcv"))
            jobs.append((ours, replication.in_python, analyse, case))
            jobs.append((theirs, replication.in_r, "bands.R", make_data, case, job, from_mgcv))
        replication.run(jobs, options)
    report(options.folder)
