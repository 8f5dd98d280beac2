"""Runs every benchmark, each in its own process, then prints all their cells, worst first.

A benchmark is any module of this package that can run as a command. The results go to
build/benchmarks.jsonl, from which `python -m benchmarks.figures FILE` updates the manual. The exit
status is 1 if any target is missed.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.report import report
from benchmarks.results import SAVE_TO

NOT_RUN = {"__main__", "figures", "report", "cuda"}  # tools/check_cuda.sh runs the last
ALSO_HELD_TO_AVX2 = ["elementwise", "softmax", "small_networks"]
SAVED = Path("build/benchmarks.jsonl")


def benchmarks():
    """Return each benchmark's name, and whether it takes the options of `suite.run`."""
    sources = {path.stem: path.read_text("utf-8") for path in Path(__file__).parent.glob("*.py")}
    return {
        name: bool(re.search(r"from benchmarks\.suite import (.*|\([^)]*)\brun\b", source))
        for name, source in sorted(sources.items())
        if '\nif __name__ == "__main__":' in source and name not in NOT_RUN
    }


def passes(name, options, **environment):
    command = [sys.executable, "-m", f"benchmarks.{name}", *options]
    return subprocess.run(command, env=os.environ | environment).returncode == 0


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Options such as --quick and --sample N go to the benchmarks."
    )
    options = parser.parse_known_args()[1]
    SAVED.parent.mkdir(exist_ok=True)
    SAVED.write_text("")
    os.environ[SAVE_TO] = str(SAVED)
    met = [passes(name, options * takes) for name, takes in benchmarks().items()]
    met += [passes(name, options, NONLIN_ISA="avx2") for name in ALSO_HELD_TO_AVX2]
    report(SAVED)
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
