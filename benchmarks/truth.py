"""Coverage of 95% intervals in generated models with known truths, at bgam's defaults.

    python benchmarks/truth.py FOLDER --seed 1             # run what FOLDER lacks, then report
    python benchmarks/truth.py FOLDER --seed 1 --report    # only report
    python benchmarks/truth.py FOLDER --seed 1 --case 17   # fit one case, and show it

Each fit is scored on the share of its pointwise intervals that cover the truth: for the mean of a
typical subject, or the categories' probabilities, at up to 100 of the data's rows; and for its
linear coefficients. It is also scored on whether the simultaneous band of the curve along x
covers. A fit or query that fails covers nothing. tests/properties/known_truths.py has the design.

With --further the terms are t2(), the sphere, pc= and distributed lags, from further_truths.py
beside it. For a lag the band is that of the cumulative effect. Cases 500 to 599 are curves
with a shape, from shaped_cases.py.
"""

import re
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import replication
from harness import table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from properties import further_truths
from properties.known_truths import BOTH_SERIES, DECKS, generate
from properties.scoring import fitted, score

FITS = BOTH_SERIES
TARGETS = {"nuts": 0.90, "reml": 0.85}
# A stratum is judged if it has this many fits.
ENOUGH = 100
LISTED = 15


def planned(options):
    return ENOUGH * len(further_truths.DECKS["terms"]) if options.further else FITS


def sampling(options):
    return {name: value for name in ("chains", "draws") if (value := getattr(options, name))}


def path(options, engine):
    changed = "".join(f"-{k}{v}" for k, v in sampling(options).items() if engine == "nuts")
    changed += "-further" * options.further
    return options.folder / f"truth-{options.seed}-{engine}{changed}.jsonl"


def describe(case):
    formula, family, link, weights = case.arguments.values()
    parts = [f"`{'; '.join(formula)}`", f"{family} ({link})", f"{len(case.data):,} rows"]
    parts += [f"x {case.levels['covariate']}", f"effect {case.levels['effect']}"]
    if "id" in case.data:
        parts.append(f"{case.data['id'].nunique()} subjects")
    if "status" in case.data:
        parts.append(f"{(case.data['status'] != 'none').mean():.0%} censored")
    return ", ".join(parts + ["weighted"] * bool(weights))


def stop(*_):
    raise TimeoutError("The fit reached the limit of CPU time.")


def analyse(job, number):
    seed, engine, settings, limit, further = job
    case = (further_truths.generate if further else generate)(seed, number)
    known = {"model": describe(case), "redraws": case.redraws}
    if limit:
        signal.signal(signal.SIGPROF, stop)
        signal.setitimer(signal.ITIMER_PROF, limit)
    record = score(case, engine, number, **settings)
    if limit:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return case.levels | known | record


def show(options):
    case = (further_truths.generate if options.further else generate)(options.seed, options.case)
    print(describe(case), f"True coefficients: {case.coefficients}", sep="\n")
    for engine in options.engines:
        print(score(case, engine, options.case, **sampling(options)))
        print(fitted(case, engine, options.case, **sampling(options)).summary())


def stratum(fits, target):
    """Summarise some fits, and name the measures on which they miss the target."""
    row, low = {"fits": len(fits)}, []
    for measure in ("mean", "coefficients", "band"):
        values = fits[measure].dropna()
        row[measure] = replication.mean_and_error(values) if len(values) else None
        if measure != "band" and len(values) >= ENOUGH and values.mean() < target:
            row[measure] = f"**{row[measure]} LOW**"
            low.append(f"{measure} {values.mean():.3f}")
    return low, row | {
        "with coefficients": int(fits["coefficients"].count()),
        # The responses' units differ, so this serves only to compare runs with one seed.
        "RMSE, geometric mean": float(np.exp(np.log(fits["rmse"]).mean())),
        "failed": int(fits["failure"].count()),
        "warned": int(fits["warnings"].map(bool).sum()),
        "CPU s a fit": fits["seconds"].mean(),
    }


def listing(title, fits, *columns):
    shown = fits[["replicate", *columns, "model"]].rename(columns={"replicate": "case"})
    rows = shown.assign(model=shown["model"].str.replace("|", "\\|")).to_dict("records")
    print(f"{title}:\n\n{table(rows)}\n")


def kinds(title, messages):
    """Print messages that differ only in their numbers once, with the cases that had them."""
    print(f"{title}:\n" if len(messages) else f"{title}: none.")
    kind = messages.map(lambda text: re.sub(r"\d+([.,]\d+)*", "#", text)[:70])
    for _, same in sorted(messages.groupby(kind), key=lambda group: -len(group[1])):
        print(f"- {' '.join(same.iloc[0].split())[:300]} Cases {same.index.unique().tolist()}")
    print()


def report(options, engine):
    print(f"\n## {engine.upper()}, seed {options.seed}\n")
    records = replication.finished(path(options, engine))
    fits = pd.DataFrame.from_dict(records, orient="index").sort_index()
    fits = fits[fits.index < options.replicates]
    if fits.empty:
        return print("There are no fits yet.")
    fits = fits.reindex(columns=fits.columns.union(["coefficients", "failure", "rmse"]))
    decks = further_truths.DECKS if options.further else DECKS
    strata = {("all", ""): fits} | {
        (factor, level): fits[fits[factor] == level] for factor in decks for level in decks[factor]
    }
    rows, misses = [], []
    for (factor, level), own in strata.items():
        if len(own):
            low, row = stratum(own, TARGETS[engine])
            rows.append({"factor": factor, "level": level, **row})
            misses += [f"{factor} {level}: {text}" for text in low]
    print(f"Coverage, with its Monte Carlo error:\n\n{table(rows)}\n")
    listing("The worst fits", fits.nsmallest(LISTED, "mean"), "mean", "coefficients", "band")
    listing("The slowest fits", fits.nlargest(LISTED, "seconds"), "seconds")
    changed = "".join(f" --{name} {value}" for name, value in sampling(options).items())
    changed += " --further" * options.further
    command = f"{options.folder} --seed {options.seed} --engines {engine}{changed} --case CASE"
    print(f"To repeat one: `python benchmarks/truth.py {command}`\n")
    kinds("Failures", fits["failure"].dropna())
    kinds("Warnings", fits["warnings"].explode().dropna())
    print(
        f"{(fits['redraws'] > 0).sum()} of {len(fits):,} cases were drawn again, because their "
        "uncensored responses had fewer than two distinct values. "
        f"The fits and queries took {fits['seconds'].sum() / 60:.1f} CPU-minutes.\n"
    )
    claim = f"Every stratum of at least {ENOUGH} fits covers at least {TARGETS[engine]:.0%}"
    missed = f" ({'; '.join(misses)})" * bool(misses)
    replication.verdict(claim + missed, not misses, len(fits) >= planned(options))


if __name__ == "__main__":
    cli = replication.parser(__doc__)
    cli.add_argument("--seed", type=int, default=0)
    cli.add_argument("--fits", type=int, dest="replicates", help="for each engine")
    cli.add_argument("--first", type=int, default=0, help="fit no case with a lower number")
    cli.add_argument("--engines", nargs="+", choices=list(TARGETS), default=list(TARGETS))
    cli.add_argument("--chains", type=int, help="in place of the default")
    cli.add_argument("--draws", type=int, help="in place of the default")
    cli.add_argument("--limit", type=float, help="CPU seconds after which a fit counts as failed")
    cli.add_argument("--case", type=int, help="fit only this case, and print its summary")
    cli.add_argument("--further", action="store_true", help="fit the further kinds of term")
    options = cli.parse_args()
    options.replicates = options.replicates or planned(options)
    if options.case is not None:
        sys.exit(show(options))
    if not options.report:
        jobs = [
            (
                path(options, e),
                replication.in_python,
                analyse,
                (options.seed, e, sampling(options), options.limit, options.further),
            )
            for e in options.engines
        ]
        replication.run(jobs, options, options.first)
    for engine in options.engines:
        report(options, engine)
