"""Effective draws per second: bgam against rstanarm, brms and plain non-centred PyMC.

The measure is the smallest bulk ESS, over all hyperparameters and the linear predictor at 50
rows, divided by the wall time from formula to draws. Compilation counts. Each process has
already fitted a simpler formula of the same family. All run 4 chains at their defaults on all
cores. R's peers fit t2 for te. A peer cut off at the limit is credited with an ESS of all its
draws in that time. Set RSCRIPT and CMDSTAN for the peers in R, and CXX to the compiler that
built CmdStan; activating their conda environment does all three.
"""

import importlib
from functools import partial

import harness
from cases import TEN

import bgam

CONTENDERS = ("bgam", "default", "rstanarm", "brms", "pymc")
CHAINS = 4
# "bgam" has the same bases as the peers, and "default" lets them grow.
OURS = {"bgam": "mgcv", "default": None}


def time_bgam(case, draws, like):
    data = case.data()

    def fit(formula):
        model = bgam.Model(formula, data, case.family, like=like)
        return model.fit(draws=draws, chains=CHAINS, seed=1, progressbar=False)

    imports, _ = harness.timed(lambda: [*map(importlib.import_module, ("numba", "nutpie"))])
    first, later = (harness.timed(lambda: fit(case.simpler))[0] for _ in range(2))
    seconds, fitted = harness.timed(lambda: fit(case.formulas))
    overheads = {"import_seconds": imports, "first_fit_overhead": first - later}
    return {"seconds": seconds, **harness.convergence(fitted, data), **overheads}


def time_pymc(case, draws):
    import pymc as pm

    data = case.data()

    def sample(formula, **sizes):
        model = bgam.Model(formula, data, case.family, like="mgcv")
        options = {"chains": CHAINS, "cores": harness.CORES, "random_seed": 1, "progressbar": False}
        return model, pm.sample(model=model.to_pymc(), **options, **sizes)

    sample(case.simpler, draws=20, tune=20)
    print("\n@start", flush=True)
    seconds, (model, idata) = harness.timed(lambda: sample(case.formulas, draws=draws))
    print("\n@stop", flush=True)
    return {"seconds": seconds, **harness.convergence(bgam.Fit.from_draws(model, idata), data)}


def measure(name, contender, options):
    case = TEN[name]
    if contender in (*OURS, "pymc"):
        result = harness.run_python(name, contender, options.limit)
    else:
        data = case.data()
        result = harness.run_r(
            "stan.R",
            data,
            options.limit,
            contender=contender,
            formula=case.formula.replace("te(", "t2("),
            simpler=case.simpler,
            grouped=case.grouped,
            sigma=case.sigma,
            family=case.family,
            draws=options.draws,
            chains=CHAINS,
            rows=[row + 1 for row in harness.spread_rows(data)],
        )
    if "cut_off" in result:
        result |= {"seconds": options.limit, "ess": CHAINS * options.draws}
    return result


def tabulate(results):
    speeds, details = [], []
    for name, runs in results.items():
        rates = {who: run["ess"] / run["seconds"] for who, run in runs.items() if "ess" in run}
        row = {"case": name} | dict.fromkeys(CONTENDERS) | dict.fromkeys(runs, "failed") | rates
        row |= {who: f"< {rates[who]:.3g} (cut off)" for who in runs if "cut_off" in runs[who]}
        peers = [rate for who, rate in rates.items() if who not in OURS]
        if peers and "bgam" in rates:
            row["bgam over the best peer"] = rates["bgam"] / max(peers)
        speeds.append(row)
        for who, run in runs.items():
            if "r_hat" in run:
                details.append({"case": name, "contender": who, **run})
                details[-1]["r_hat"] = f"{run['r_hat']:.3f}"
    speeds.append(harness.geometric_means(speeds, "bgam over the best peer"))
    return f"Smallest bulk ESS per second\n\n{harness.table(speeds)}\n\n{harness.table(details)}"


def main():
    cli = harness.parser(__doc__, TEN, CONTENDERS)
    cli.add_argument("--draws", type=int, default=1000, help="draws in each chain")
    cli.add_argument("--limit", type=float, default=300.0, help="seconds allowed for a peer's fit")
    options = cli.parse_args()
    if options.worker:
        (who,) = options.contenders
        worker = partial(time_bgam, like=OURS[who]) if who in OURS else time_pymc
        harness.report(worker(TEN[options.cases[0]], options.draws))
        return
    for name in options.cases:
        for contender in options.contenders:
            if contender == "rstanarm" and TEN[name].sigma:
                continue  # rstanarm has no formula for sigma
            result = measure(name, contender, options)
            harness.save(options.folder, "nuts", name, contender, result, tabulate)


if __name__ == "__main__":
    main()
