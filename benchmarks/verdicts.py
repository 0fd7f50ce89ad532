"""How often check() finds a planted fault, and how often it is quiet without one.

All data are simulated. Usage: verdicts.py {quiet,faults} [method] [count] [first seed], or
verdicts.py speed.
"""

import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import bgam

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from checks.planted import FAULTS, sound, visits


def fit(model, method, seed):
    options = {"seed": seed, "progressbar": False} if method == "nuts" else {}
    return model.fit(method, **options)


def quiet(method="reml", count=100, first=0):
    alarms = 0
    for seed in range(int(first), int(first) + int(count)):
        model = sound(seed)
        findings = fit(model, method, seed).check().findings
        alarms += not findings.empty
        for message in findings["message"]:
            print(seed, model.specification.family.name, message[:130], flush=True)
    print(f"{method}: quiet on {int(count) - alarms} of {count}")


def faults(method="reml", count=20, first=0):
    for name, (plant, kind) in FAULTS.items():
        found, others = 0, Counter()
        for seed in range(int(first), int(first) + int(count)):
            kinds = set(fit(plant(seed), method, seed).check().findings["kind"])
            found += kind in kinds
            others.update(kinds - {kind})
            if kind not in kinds:
                print(f"  missed at seed {seed}; reported {sorted(kinds)}")
        print(f"{method}: {name}: {found} of {count}; also reported {dict(others)}", flush=True)


def speed():
    import matplotlib

    matplotlib.use("Agg")
    data = visits(0, subjects=500, times=20)
    errors = bgam.correlation.ARMA(time="t", group="id")
    formula = "y ~ g + s(t, by=g) + s(x) + (1 | id)"
    fits = {
        "REML": bgam.Model(formula, data).fit("reml"),
        "REML, AR(1)": bgam.Model(formula, data, correlation=errors).fit("reml"),
        "NUTS": fit(bgam.Model(formula, data), "nuts", 0),
    }
    for name, fitted in fits.items():
        for method, options in (
            ("check", {}),
            ("plot_residuals", {}),
            ("plot_residuals", {"time": "t", "group": "id"}),
            ("plot_ppc", {"by": "g"}),
            ("plot_ppc", {"x": "t", "random": "new"}),
            ("plot_ppc", {"statistic": "median"}),
        ):
            start = time.process_time()
            result = getattr(fitted, method)(**options)
            if method != "check":
                result.canvas.draw()
            print(f"{name}: {method} {options}: {time.process_time() - start:.2f} s of CPU")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bgam.BgamWarning)
    {"quiet": quiet, "faults": faults, "speed": speed}[sys.argv[1]](*sys.argv[2:])
