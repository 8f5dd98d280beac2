"""`nonlin apply`: runs a function over files."""

from __future__ import annotations

import errno
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, BinaryIO

import numpy as np
from typer import Argument, Option

from nonlin.cli.arguments import NAME_HELP, Settings, as_bad_input, find


def apply(
    name: Annotated[str, Argument(help=NAME_HELP)],
    inputs: Annotated[list[Path], Argument(help="A .npy file for each of the function's inputs.")],
    outputs: Annotated[
        list[Path],
        Option("--output", "-o", help="A .npy file, which may be an input. One for each result."),
    ],
    settings: Settings = None,
) -> None:
    """Apply a function to .npy files of any size."""
    from nonlin.cli import jobs, npy
    from nonlin.cli.outputs import whole_file
    from nonlin.cli.streaming import stream

    function = find(name, settings, vectors=True)
    _check_files(function.name, jobs.input_names(function), inputs, outputs)
    with ExitStack() as stack, as_bad_input(), np.errstate(all="ignore"):
        files, headers = zip(*(stack.enter_context(npy.opened(p)) for p in inputs), strict=True)
        job = jobs.job_for(function, inputs, headers)
        if len(outputs) != len(job.results):
            raise ValueError(f"{function.name} has {len(job.results)} results: give -o for each")

        def stored(file: BinaryIO, part: jobs.Part) -> npy.Stored:
            return npy.Stored(file, file.tell(), part.header.dtype, job.shape(part))

        try:
            with ExitStack() as drafts:
                targets = []
                for output, part in zip(outputs, job.results, strict=True):
                    file = drafts.enter_context(whole_file(output))
                    _check_space(output, part.header.nbytes)
                    npy.write_header(file, part.header)
                    targets.append(stored(file, part))
                steps = stream(job, list(map(stored, files, job.inputs)), targets)
                _follow(steps, function.name, headers[0].nbytes)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                listed = " and ".join(map(str, outputs))
                raise OSError(f"cannot write {listed}: {error.strerror}") from None
            raise


def _check_files(
    name: str, wanted: Sequence[str], inputs: Sequence[Path], outputs: Sequence[Path]
) -> None:
    if len(inputs) != len(wanted):
        raise ValueError(f"{name} takes a file for {' and '.join(wanted)}, but got {len(inputs)}")
    for output in outputs:
        if output.suffix.lower() != ".npy":
            raise ValueError(f"the output must be a .npy file, not {output}")
    if len({output.resolve() for output in outputs}) < len(outputs):
        raise ValueError("each result needs a file of its own")


def _check_space(output: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(output.resolve().parent).free):
        raise OSError(f"cannot write {output}: it takes {needed:,} bytes, and {free:,} are free")


def _follow(shares: Iterable[float], name: str, nbytes: int) -> None:
    """Run the steps, with a progress bar if there is a terminal to draw it on."""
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
