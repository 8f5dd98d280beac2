"""Run every benchmark, each in its own process, then print all their cells, worst first.

Exits with 1 if any target is missed.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.report import report

CELLS = ["elementwise", "survey", "softmax", "segments", "blocks", "formulas", "pytorch"]
HELD_TO_AVX2 = ["elementwise", "survey"]
OTHERS = ["fast", "overhead", "threads", "memory", "networks", "network_scaling", "placement"]
OTHERS += ["deployment", "export", "learnable", "models", "jax_arrays", "dask_arrays"]
SAVED = Path("build/benchmarks.jsonl")


def passes(name, *options, **environment):
    command = [sys.executable, "-m", f"benchmarks.{name}", *options]
    return subprocess.run(command, env=os.environ | environment).returncode == 0


parser = argparse.ArgumentParser(
    description=__doc__, epilog="Options such as --quick and --sample N go to the tables of cells."
)
options = [*parser.parse_known_args()[1], "--save", SAVED]
SAVED.parent.mkdir(exist_ok=True)
SAVED.write_text("")
met = [passes(name) for name in OTHERS]
met += [passes(name, *options) for name in CELLS]
met += [passes(name, *options, NONLIN_ISA="avx2") for name in HELD_TO_AVX2]
report(SAVED, SAVED.with_suffix(".png"))
sys.exit(not all(met))
