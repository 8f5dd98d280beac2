"""Writes the commands' files so that none is left half written, and nothing earlier is lost."""

from __future__ import annotations

import filecmp
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from nonlin.files import check_writable, replacing
from nonlin.system import TERMINATING_SIGNALS


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is whole.

    Where the system allows, it has no name until then, so even SIGKILL leaves nothing.
    """
    check_writable(path)
    unnamed = _unnamed_file(path.resolve().parent)
    with _exit_on_termination():
        if unnamed is None:
            with replacing(path) as draft, draft.open("wb") as file:
                yield file
            return
        with unnamed:
            yield unnamed
            unnamed.flush()
            os.fsync(descriptor := unnamed.fileno())
            with replacing(path) as draft:
                draft.unlink()
                # A directory descriptor, though unused, makes Python follow the link in /proc.
                os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)


def refuse_to_overwrite(output: Path, *inputs: Path) -> None:
    for path in inputs:
        if path.exists() and output.exists() and path.samefile(output):
            raise ValueError(f"the output would overwrite the input {path}")


@contextmanager
def earlier_file_kept(path: Path | None) -> Iterator[None]:
    """Copy a file that is about to be replaced to a free name, such as `model.1.safetensors`.

    The copy is removed again if the file turns out not to have changed.
    """
    if path is None or not (path.is_file() and path.stat().st_size):
        yield
        return
    names = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in count(1))
    copy = next(name for name in names if not os.path.lexists(name))
    shutil.copy2(path, copy)
    try:
        yield
    finally:
        filecmp.clear_cache()
        if filecmp.cmp(path, copy, shallow=False):
            copy.unlink()
        else:
            print(f"the earlier {path} is kept as {copy}", file=sys.stderr)


def _unnamed_file(folder: Path) -> BinaryIO | None:
    """Open a file with no name. Only Linux has them, and not on every file system."""
    if not (hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir()):
        return None
    try:
        return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600), "wb")
    except OSError:
        return None


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Turn the signals that would end the process with no clean-up into `SystemExit`."""
    fatal = [s for s in TERMINATING_SIGNALS if signal.getsignal(s) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
