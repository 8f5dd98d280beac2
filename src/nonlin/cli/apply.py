"""`nonlin apply`."""

from __future__ import annotations

import errno
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Argument, Option

from nonlin.cli.arguments import NAME_HELP, Settings, find
from nonlin.engine.arrays import float_dtype
from nonlin.functions.activation import Activation

if TYPE_CHECKING:
    from nonlin.cli.npy import Header


def apply(
    name: Annotated[str, Argument(help=NAME_HELP)],
    inputs: Annotated[list[Path], Argument(help="A .npy file; for swiglu, the gate's and up's.")],
    output: Annotated[Path, Option("--output", "-o", help="A .npy file. It may be an input.")],
    settings: Settings = None,
) -> None:
    """Apply a function to a .npy file of any size."""
    from nonlin.cli import npy
    from nonlin.cli.outputs import whole_file
    from nonlin.cli.streaming import Job, stream

    function = find(name, settings)
    _check_files(function, inputs, output)
    with ExitStack() as stack:
        files, headers = zip(*(stack.enter_context(npy.opened(p)) for p in inputs), strict=True)
        _check_alike(inputs, headers)
        job = Job.of(function, headers[0], float_dtype([header.dtype for header in headers]))
        sources = [
            npy.Stored(file, file.tell(), header.dtype, job.source)
            for file, header in zip(files, headers, strict=True)
        ]
        try:
            with whole_file(output) as file, np.errstate(all="ignore"):
                _check_space(output, job.result.nbytes)
                npy.write_header(file, job.result)
                target = npy.Stored(file, file.tell(), job.result.dtype, job.target)
                _follow(stream(job, sources, target), function.name, headers[0].nbytes)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise OSError(f"cannot write {output}: {error.strerror}") from None
            raise


def _check_files(function: Any, inputs: Sequence[Path], output: Path) -> None:
    if isinstance(function, Activation):
        wanted = function.formula.signature.inputs
    elif "axis" in function.defaults:
        wanted = ("x",)
    else:
        raise ValueError(f"{function.name} works on segments, not an axis: call it from Python")
    if len(inputs) != len(wanted):
        files = " and ".join(wanted)
        raise ValueError(f"{function.name} takes a file for {files}, but got {len(inputs)}")
    if output.suffix.lower() != ".npy":
        raise ValueError(f"the output must be a .npy file, not {output}")


def _check_alike(paths: Sequence[Path], headers: Sequence[Header]) -> None:
    first = headers[0]
    for path, header in zip(paths, headers, strict=True):
        if header.shape != first.shape:
            raise ValueError(f"{paths[0]} has shape {first.shape}, but {path} has {header.shape}")
        if header.fortran_order != first.fortran_order:
            raise ValueError(f"only one of {paths[0]} and {path} is in Fortran order: save it anew")


def _check_space(output: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(output.resolve().parent).free):
        raise OSError(f"cannot write {output}: it takes {needed:,} bytes, and {free:,} are free")


def _follow(shares: Iterable[float], name: str, nbytes: int) -> None:
    """Runs the steps, with a bar if there is a terminal to draw it on."""
    if not sys.stderr.isatty():
        for _ in shares:
            pass
        return
    from rich.console import Console
    from rich.progress import Progress, TransferSpeedColumn

    columns = (*Progress.get_default_columns(), TransferSpeedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(name, total=nbytes)
        for share in shares:
            progress.advance(task, share * nbytes)
