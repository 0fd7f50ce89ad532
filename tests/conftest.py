"""Settings of the whole test run."""

import os

# The workers already fill the cores, and a BLAS thread that waits for one spins.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
