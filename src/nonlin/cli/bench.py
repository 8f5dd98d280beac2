"""`nonlin bench`: times functions beside NumPy and PyTorch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from typer import Argument, Option

from nonlin.backends.cpu.jit import host_isa
from nonlin.backends.cpu.runtime.loader import get_num_threads
from nonlin.cli.arguments import NAME_HELP, find
from nonlin.engine.arrays import Array

_USUAL = ("relu", "sigmoid", "tanh", "gelu", "silu", "softplus", "mish", "softmax")
_SIZES = (2**10, 2**20)
_ROW = 1024
_POSITIVE_ONLY = ("log", "log1mexp", "sqrt")


def bench(
    functions: Annotated[
        list[str] | None, Argument(help=f"{NAME_HELP} Default: eight usual ones.")
    ] = None,
    size: Annotated[
        list[int] | None, Option(min=1, help="Elements. Repeatable. Default: 1024 and 1048576.")
    ] = None,
    dtype: Literal["float16", "float32", "float64"] = "float32",
    rounds: Annotated[int, Option(min=1, help="Turns that each library gets.")] = 5,
) -> None:
    """Time functions beside NumPy and, if it is installed, PyTorch."""
    from nonlin.cli import rivals

    found = {name: _of_one_array(find(name)) for name in functions or _USUAL}
    width, libraries = max(map(len, ["function", *found])), rivals.libraries()
    print(f"{dtype}, {host_isa().name}, threads: {get_num_threads()}; the median time of a call\n")
    headings = [cell for library in libraries for cell in (library, "speed-up")]
    _print_row("function".ljust(width), ["elements", "nonlin", *headings])
    for name, function in found.items():
        for count in size or _SIZES:
            x = _input(function.name, count, dtype)
            _print_row(name.ljust(width), [f"{x.size:,}", *_cells(function, x, libraries, rounds)])


def _of_one_array(function: Any) -> Any:
    if function.kind != "elementwise" and "axis" not in function.defaults:
        raise ValueError(f"bench times functions of one array, and {function.name} takes more")
    return function


def _input(name: str, count: int, dtype: str) -> Array:
    """Draw about `count` normal numbers, in whole rows."""
    shape = (max(count // _ROW, 1), min(count, _ROW))
    x = np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype)
    return np.abs(x) if name in _POSITIVE_ONLY else x


def _cells(function: Any, x: Array, libraries: Sequence[str], rounds: int) -> list[str]:
    from nonlin.cli import rivals
    from nonlin.cli.timing import Contender, race

    others = rivals.contenders(function.name, x) if rivals.is_built_in(function) else []
    function(x)  # compiles
    with np.errstate(all="ignore"):
        times = race(Contender("nonlin", partial(function, x)), others, rounds)
    cells = [_duration(times["nonlin"])]
    for library in libraries:
        best = min((time for name, time in times.items() if name.startswith(library)), default=0)
        cells += [_duration(best), f"{best / times['nonlin']:.1f}×"] if best else ["-", "-"]
    return cells


def _duration(seconds: float) -> str:
    unit, scale = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    value = seconds * scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def _print_row(label: str, cells: Iterable[str]) -> None:
    print(label, *(cell.rjust(10) for cell in cells), flush=True)
