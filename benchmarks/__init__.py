"""Benchmarks of Farpoint against baselines. Run `scripts/benchmarks --help`."""

import os

# Libraries read these at import time: one thread, and the best kernels for this processor.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("OPENBLAS_CORETYPE", None)
