"""Run one contender in its own process, and keep the results.

A worker prints ``@start`` and ``@stop`` around what the time limit covers, then its result as
``@{json}``. Linux only: peak memory comes from /proc.
"""

import argparse
import json
import os
import platform
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
CORES = len(os.sched_getaffinity(0))


def parser(doc, cases, contenders):
    """Make the command line that the benchmarks share."""
    cli = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    cli.add_argument("folder", type=Path, help="where results are added to any already there")
    cli.add_argument("--cases", nargs="+", choices=list(cases), default=list(cases))
    cli.add_argument("--contenders", nargs="+", choices=list(contenders), default=list(contenders))
    cli.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    return cli


def run(command, limit=None):
    """Return a worker's result, `{"cut_off": True}` at the limit, or `{"error": ...}`."""
    result, log = {}, []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, process_group=0
    ) as worker:

        def cut_off():
            result["cut_off"] = True
            os.killpg(worker.pid, signal.SIGKILL)

        timer = threading.Timer(limit, cut_off)
        try:
            for line in worker.stdout:
                log.append(line)
                if line == "@start\n" and limit:
                    timer.start()
                elif line == "@stop\n":
                    timer.cancel()
                elif line.startswith("@{"):
                    result |= json.loads(line[1:])
        except KeyboardInterrupt:
            cut_off()
            raise
        finally:
            timer.cancel()
    return result or {"error": "".join(log[-15:])}


def run_python(case, contender, limit=None):
    """Run the calling script again, as the worker for one case and contender."""
    chosen = ["--worker", "--cases", case, "--contenders", contender]
    return run([sys.executable, *sys.argv, *chosen], limit)


def run_r(script, data, limit=None, **job):
    """Run an R worker on a table. `RSCRIPT` names the program, if it is not on the path."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(f"{folder}/data.csv", index=False)
        Path(folder, "job.json").write_text(json.dumps({**job, "cores": CORES}))
        return run([os.environ.get("RSCRIPT", "Rscript"), HERE / script, folder], limit)


def timed(call):
    """Return the wall time of a call and its value."""
    start = time.perf_counter()
    value = call()
    return time.perf_counter() - start, value


def median_time(call, repeats):
    """Time a call repeatedly, keeping the first time as well as the median."""
    times = [timed(call)[0] for _ in range(repeats)]
    return {"seconds": statistics.median(times), "first_seconds": times[0]}


def peak_megabytes():
    """Return this process's peak resident memory."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def report(result):
    """Hand a worker's result to the parent."""
    print("\n@" + json.dumps(result), flush=True)


def convergence(fit, data):
    """Judge a sampled fit on all its hyperparameters and its linear predictor at 50 rows."""
    import arviz as az

    draws = fit.idata["posterior"].to_dataset().drop_dims(["coef", "row"], errors="ignore")
    eta = fit.predict(data.iloc[spread_rows(data)], scale="link").draws
    draws["eta"] = (("chain", "draw", "row"), eta.to_numpy())
    return {
        "ess": min(float(ess.min()) for ess in az.ess(draws, method="bulk").data_vars.values()),
        "r_hat": max(float(r_hat.max()) for r_hat in az.rhat(draws).data_vars.values()),
        "divergences": int(fit.idata["sample_stats"]["diverging"].sum()),
    }


def spread_rows(data):
    """Choose 50 evenly spaced row positions."""
    return [i * (len(data) - 1) // 49 for i in range(50)]


def save(folder, name, case, contender, result, tabulate):
    """Add a result to NAME.json and rewrite NAME.md with `tabulate(results)`."""
    print(case, contender, result.get("error", result), flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.json"
    results = json.loads(path.read_text())["results"] if path.exists() else {}
    results.setdefault(case, {})[contender] = result
    cpu = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1]
    setting = (
        f"{cpu or platform.machine()}, {CORES} cores; Python {platform.python_version()}, "
        + ", ".join(f"{package} {version(package)}" for package in ("bgam", "numpy", "pymc"))
    )
    path.write_text(json.dumps({"setting": setting, "results": results}, indent=1) + "\n")
    path.with_suffix(".md").write_text(f"{setting}\n\n{tabulate(results)}\n")


def table(rows):
    """Write dicts as a Markdown table, with numbers to about three digits."""

    def cell(value):
        if isinstance(value, float):
            return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return "" if value is None else str(value)

    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, ["---"] * len(columns), *([cell(r.get(c)) for c in columns] for r in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def geometric_means(rows, *columns):
    """Make a table's last row from the rows that have each column."""
    found = {column: [row[column] for row in rows if column in row] for column in columns}
    means = {column: statistics.geometric_mean(v) for column, v in found.items() if v}
    return {"case": "geometric mean", **means}
