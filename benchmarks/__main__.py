"""Run every benchmark, each in its own process. Exits with 1 if any target is missed."""

import subprocess
import sys

SUITES = ["elementwise", "overhead", "threads", "memory", "softmax", "segments", "blocks"]
SUITES += ["networks", "network_scaling", "placement", "deployment", "export"]
SUITES += ["pytorch", "learnable", "models", "jax_arrays", "dask_arrays"]

runs = [subprocess.run([sys.executable, "-m", f"benchmarks.{suite}"]) for suite in SUITES]
sys.exit(any(run.returncode for run in runs))
