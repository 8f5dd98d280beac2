"""Writing a large file so that no part of it is left, however the process ends."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from nonlin.files import check_writable, replacing
from nonlin.system import TERMINATING_SIGNALS


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole.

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


def _unnamed_file(folder: Path) -> BinaryIO | None:
    """Only Linux has them, and not on every file system."""
    if not (hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir()):
        return None
    try:
        return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600), "wb")
    except OSError:
        return None


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """By default these signals end the process with no clean-up."""
    fatal = [s for s in TERMINATING_SIGNALS if signal.getsignal(s) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
