"""Seconds for a REML fit, set-up included: bgam against mgcv's gam, bam and gamm.

"bgam" is ``like="mgcv"``, which fits mgcv's model, and "default" lets the bases grow and corrects
the joint mode. Each process has already fitted a simpler formula. bam is discrete, and takes the
faster of one thread and all. mgcv has no correlated slopes, so it fits independent ones, and bam
has no formula for sigma. On bp24, bgam's full NUTS fit is timed too. Set RSCRIPT for mgcv.
"""

import re
from functools import partial

import harness
from cases import TEN, Case

import bgam

CONTENDERS = ("bgam", "default", "gam", "bam", "gamm", "nuts")
BP24 = Case(
    partial(bgam.datasets.load, "bp24"),
    "log_dbp ~ group + age + s(hour, by=group)",
    "log_dbp ~ s(hour, k=4)",
    grouped="(1 | id)",
)
CASES = TEN | {"bp24": BP24}
FAMILIES = {"gamma": 'Gamma("log")', "negative_binomial": "nb"}
CALLS = {
    "gam": 'gam({formula}, {family}, data, method="REML")',
    "bam": "bam({formula}, {family}, data, discrete=TRUE, nthreads=threads)",
    "gamm": (
        'gamm({formula}, data=data, random=list(id=~1), method="REML", '
        "correlation=corExp(form=~hour | id, nugget=TRUE))"
    ),
}


def time_bgam(case, contender, repeats):
    method = "nuts" if contender == "nuts" else "reml"
    like = None if contender == "default" else "mgcv"
    data = case.data()
    correlation = None
    if case is BP24:
        correlation = bgam.correlation.Exponential(time="hour", group="id", nugget=True)

    def fit(formula):
        model = bgam.Model(formula, data, case.family, correlation=correlation, like=like)
        return model.fit(method, seed=1, progressbar=False)

    fit(case.simpler)
    if method == "nuts":
        seconds, fitted = harness.timed(lambda: fit(case.formulas))
        return {"seconds": seconds, **harness.convergence(fitted, data)}
    return harness.median_time(lambda: fit(case.formulas), repeats)


def time_mgcv(case, contender, repeats):
    call = partial(CALLS[contender].format, family=FAMILIES.get(case.family, case.family))
    if contender == "gamm":  # half a minute a fit, which no warm-up or repeat would change
        job = {"call": call(formula=case.formula), "warm_up": "NULL", "repeats": 1}
    else:
        formula = re.sub(r"\(1 \| (\w+)\)", r's(\1, bs="re")', case.mean)
        formula = formula.replace("(1 + t | id)", 's(id, bs="re") + s(t, id, bs="re")')
        full = call(formula=formula)
        if case.sigma:
            full = call(
                formula=f"list({formula}, {case.sigma.removeprefix('sigma')})", family="gaulss"
            )
        job = {"call": full, "warm_up": call(formula=case.simpler), "repeats": repeats}
    return harness.run_r("calls.R", case.data(), **job)


def tabulate(results):
    rows = []
    for name, runs in results.items():
        seconds = {who: run["seconds"] for who, run in runs.items() if "seconds" in run}
        row = {"case": name} | dict.fromkeys(CONTENDERS) | dict.fromkeys(runs, "failed") | seconds
        if seconds.pop("nuts", None):
            row["NUTS's ESS, divergences"] = "{ess:.0f}, {divergences}".format(**runs["nuts"])
        if ours := seconds.pop("bgam", None):
            row["bgam's first"] = runs["bgam"]["first_seconds"]
            row |= {f"{who} over bgam": theirs / ours for who, theirs in seconds.items()}
        rows.append(row)
    rows.append(harness.geometric_means(rows, *(f"{who} over bgam" for who in CONTENDERS[1:4])))
    return f"Median seconds\n\n{harness.table(rows)}"


def main():
    cli = harness.parser(__doc__, CASES, CONTENDERS)
    cli.add_argument("--repeats", type=int, default=11)
    options = cli.parse_args()
    if options.worker:
        harness.report(time_bgam(CASES[options.cases[0]], options.contenders[0], options.repeats))
        return
    for name in options.cases:
        for contender in options.contenders:
            if contender in ("bgam", "default") or (contender, name) == ("nuts", "bp24"):
                result = harness.run_python(name, contender)
            elif contender == "bam" and CASES[name].sigma:
                continue
            elif contender != "nuts" and (contender == "gamm") == (name == "bp24"):
                result = time_mgcv(CASES[name], contender, options.repeats)
            else:
                continue
            harness.save(options.folder, "reml", name, contender, result, tabulate)


if __name__ == "__main__":
    main()
