"""A measured figure, and the file of JSON lines that keeps it.

Every benchmark reports through `record`. If the environment variable NONLIN_RESULTS names a file,
the figure is appended to it, and `benchmarks.figures` makes the manual's tables from that file.
"""

import json
import os
import platform
import sys
from dataclasses import asdict, dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

import llvmlite.binding as llvm

from benchmarks import HELD_TO_AVX2

SAVE_TO = "NONLIN_RESULTS"
PACKAGES = ["numpy", "torch", "jax", "onnxruntime", "openvino", "scikit-learn"]


@dataclass(frozen=True)
class Result:
    """One cell of a table. The rivals come fastest first, and yardsticks do not compete."""

    table: str
    tags: list[str]
    ours: float
    rivals: dict[str, float]
    yardsticks: dict[str, float]
    unit: str
    command: str
    processor: str
    software: str

    @property
    def speed_up(self):
        """The best rival's figure over ours, or None where there is no rival."""
        return min(self.rivals.values()) / self.ours if self.rivals else None

    def against(self, yardstick):
        """Our time over that of a yardstick, at its best thread count."""
        times = [time for name, time in self.yardsticks.items() if name.split("/")[0] == yardstick]
        return self.ours / min(times) if times else None

    def __str__(self):
        return json.dumps(asdict(self), ensure_ascii=False)


def record(table, tags, ours, rivals=None, *, yardsticks=None, unit="s"):
    """Return a figure as a `Result`, and save it if NONLIN_RESULTS names a file.

    `table` is the title that the manual shows, and `tags` name the cell within that table. Times
    are in seconds. Any other figure gives its `unit`, such as "MiB". Where there are `rivals`, a
    dict from their names to their figures, less must be better.
    """
    main = sys.modules["__main__"].__spec__
    result = Result(
        table + ", AVX2" * HELD_TO_AVX2,
        [str(tag) for tag in tags],
        _rounded(ours),
        _ranked(rivals or {}),
        _ranked(yardsticks or {}),
        unit,
        "NONLIN_ISA=avx2 " * HELD_TO_AVX2 + f"python -m {main.name if main else 'benchmarks'}",
        *_setting(),
    )
    if path := os.environ.get(SAVE_TO):
        with Path(path).open("a", encoding="utf-8") as file:
            print(result, file=file)
    return result


def load(*paths):
    """Return the last measurement of each cell in the files."""
    lines = [line for path in paths for line in Path(path).read_text("utf-8").splitlines()]
    results = [Result(**json.loads(line)) for line in lines]
    return list({(result.table, *result.tags): result for result in results}.values())


def _rounded(figure):
    return float(f"{figure:.4g}")


def _ranked(figures):
    return {name: _rounded(figures[name]) for name in sorted(figures, key=figures.get)}


@cache
def _setting():
    """Describe the processor, and the versions of Python and of the rivals that are installed."""
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = [f"{name} {installed[name]}" for name in PACKAGES if name in installed]
    return (
        f"{llvm.get_host_cpu_name()}, {os.cpu_count()} cores",
        ", ".join([f"Python {platform.python_version()}", *versions]),
    )
