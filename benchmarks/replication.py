"""Run the replicates of a simulation in parallel, appending each to a file, and resume them."""

import argparse
import json
import multiprocessing
import os
import subprocess
import tempfile
import time
import traceback
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import numpy as np
import pandas as pd
from harness import CORES, HERE
from tqdm import tqdm

BATCH = 10


def parser(doc):
    """Make the command line that the simulations share."""
    cli = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    cli.add_argument("folder", type=Path, help="where replicates are added to any already there")
    cli.add_argument("--workers", type=int, default=CORES)
    cli.add_argument("--report", action="store_true", help="only report on what is in the folder")
    return cli


def arguments(doc, cases, replicates):
    """Read the command line of a simulation with named cases."""
    cli = parser(doc)
    cli.add_argument("--cases", nargs="+", choices=list(cases), default=list(cases))
    cli.add_argument("--replicates", type=int, default=replicates)
    return cli.parse_args()


def generator(case, replicate, stream=0):
    """Return random numbers that depend on nothing but the arguments."""
    return np.random.default_rng([zlib.crc32(case.encode()), replicate, stream])


def read(path):
    """Return a file's records by replicate. A line that an interruption cut short is left out."""
    lines = path.read_text().splitlines() if path.exists() else []
    records = (json.loads(line) for line in lines if line.endswith("} "))
    return {record["replicate"]: record for record in records}


def append(path, record):
    # One write to a file opened for appending is not interleaved with those of other workers.
    # The space at the end marks a whole record.
    with path.open("ab", buffering=0) as file:
        file.write(f"\n{json.dumps(record)} ".encode())


def in_python(path, replicates, analyse, case):
    """Append `analyse(case, replicate)`, or its error, with the CPU time that it took."""
    warnings.simplefilter("ignore")
    for replicate in replicates:
        start = time.process_time()
        try:
            record = analyse(case, replicate)
        except Exception:
            record = {"error": traceback.format_exc(limit=-2)}
        append(path, {"replicate": replicate, "seconds": time.process_time() - start, **record})


def in_r(path, replicates, script, make_data, case, job, score):
    """Analyse all the data sets in one R process, and append `score(case, output)` of each."""
    with tempfile.TemporaryDirectory() as folder:
        data = pd.concat([make_data(case, i).assign(replicate=i) for i in replicates])
        data.to_csv(f"{folder}/data.csv", index=False)
        Path(folder, "job.json").write_text(json.dumps(job))
        command = [os.environ.get("RSCRIPT", "Rscript"), HERE / script, folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for output in map(json.loads, process.stdout):
                kept = {
                    key: output[key] for key in ("replicate", "seconds", "error") if key in output
                }
                append(path, kept if "error" in kept else kept | score(case, output))
        if process.returncode:
            raise RuntimeError(f"{script} failed on {case}.")


def run(jobs, options, first=0):
    """Do what is missing of each job, a tuple (path, `in_python` or `in_r`, *its arguments)."""
    options.folder.mkdir(parents=True, exist_ok=True)
    tasks = []
    for path, runner, *rest in jobs:
        # A failure may have been the machine's, so it is tried again; its last record counts.
        done = {replicate for replicate, record in read(path).items() if "error" not in record}
        todo = sorted(set(range(first, options.replicates)) - done)
        size = BATCH if runner is in_python else options.replicates
        tasks += [(runner, path, todo[i : i + size], *rest) for i in range(0, len(todo), size)]
    # The cases advance together, so a run that is stopped early has some of each.
    tasks.sort(key=lambda task: task[2][0])
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    pool = ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn"))
    try:
        sizes = {pool.submit(*task): len(task[2]) for task in tasks}
        with tqdm(total=sum(sizes.values()), mininterval=10, smoothing=0) as bar:
            for future in as_completed(sizes):
                future.result()
                bar.update(sizes[future])
    finally:
        pool.shutdown(cancel_futures=True)


def finished(path):
    """Return the records that have no error, by replicate, and print the errors."""
    records = read(path)
    for replicate, record in records.items():
        if "error" in record:
            print(
                f"- Failed: {path.stem}, replicate {replicate}: {record['error'].splitlines()[-1]}"
            )
    return {replicate: record for replicate, record in records.items() if "error" not in record}


def mean_and_error(values):
    """Write a mean with its Monte Carlo standard error."""
    return f"{np.mean(values):.3f} ({standard_error(values):.3f})"


def standard_error(values):
    return np.std(values) / np.sqrt(len(values))


def verdict(claim, holds, complete):
    """Print whether a target is met, and whether the run is large enough to say."""
    caveat = "" if complete else " (provisional: the run is incomplete)"
    print(f"- {claim}: **{'holds' if holds else 'does not hold'}**{caveat}.")


def cost(folder, pattern):
    """Print the CPU time that the replicates took."""
    seconds = sum(r["seconds"] for path in folder.glob(pattern) for r in read(path).values())
    print(f"\nThe replicates took {seconds / 60:.1f} CPU-minutes.")
