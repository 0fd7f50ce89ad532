"""Check a first NUTS fit: by two processes at once, and from a read-only installation.

    python benchmarks/first_fit.py

It works on a copy of the package with no compiled code, and compiles three times, which takes
about a minute. Linux only: the read-only run gets its own mount namespace from ``unshare``, so
the check holds for root too.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIT = """
import os, bgam
assert bgam.__file__.startswith(os.getcwd())
data = bgam.datasets.load("co2")
errors = bgam.correlation.Exponential(time="conc", group="plant")
model = bgam.Model("uptake ~ type + s(conc, k=5)", data, correlation=errors)
print(model.fit(seed=1, draws=200, progressbar=False).coefficients.round(6).to_csv())
"""
# Remount the working directory read-only, prove it, and run the arguments there.
READ_ONLY = 'mount --bind -o ro "$PWD" "$PWD" && cd "$PWD" && ! test -w bgam && exec "$@"'


def install(folder):
    package = Path(__file__).parents[1] / "bgam"
    shutil.copytree(package, folder / "bgam", ignore=shutil.ignore_patterns("__pycache__"))
    return folder


def fit(what, folder, prefix=(), processes=1):
    """Fit in some processes at once, with `folder` as their home, and return what they print."""
    unset = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    environment = {k: v for k, v in os.environ.items() if k not in unset} | {"HOME": str(folder)}
    command, start = [*prefix, sys.executable, "-c", FIT], time.perf_counter()
    children = [
        subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE)
        for _ in range(processes)
    ]
    outputs = [child.communicate()[0] for child in children]
    if any(child.returncode for child in children):
        sys.exit(f"{what}: failed")
    print(f"{what}: {time.perf_counter() - start:.1f} s")
    return outputs


def compiled(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.nb[ci]")}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        shared, locked = install(Path(scratch, "shared")), install(Path(scratch, "locked"))
        outputs = fit("two first fits at once", shared, processes=2)
        cache = compiled(shared)
        outputs += fit("a later fit", shared)
        if not cache or compiled(shared) != cache:
            sys.exit("The later fit compiled again.")
        prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", READ_ONLY, "sh"]
        outputs += fit("read-only package and home", locked, prefix)
    if len(set(outputs)) > 1:
        sys.exit("The same seed gave different fits.")


if __name__ == "__main__":
    main()
