"""Writes a file atomically, so that a reader finds either the old contents or the new."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nonlin import system

_LOCK = "lock"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft to write to, which replaces `path` once it is complete and on the disk.

    The draft lies in a hidden folder beside `path`, with any temporary file that its writer makes.
    If the process is killed, the next call for the same path removes that folder.
    """
    target = Path(path).resolve()
    check_writable(target)
    prefix = f".{target.name[:50]}."
    _remove_abandoned(target.parent, prefix)
    folder = target.with_name(f"{prefix}{secrets.token_hex(4)}.part")
    folder.mkdir()
    try:
        with (folder / _LOCK).open("wb") as lock:
            system.try_lock(lock)  # where locks do not work, nobody can take this one either
            (draft := folder / "draft.part").touch()
            mode = (target if target.exists() else draft).stat().st_mode
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.chmod(mode)
            draft.replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(parent: Path, prefix: str) -> None:
    """Remove the draft folders whose writer has died, and so no longer holds the lock.

    A writer takes its lock before it makes its draft, so a folder with nothing else is left alone.
    """
    with suppress(OSError):  # a folder may allow writing but not listing
        for folder in parent.glob(".*.????????.part"):
            with suppress(OSError):
                if not folder.name.startswith(prefix) or len(list(folder.iterdir())) < 2:
                    continue
                with (folder / _LOCK).open("rb+") as lock:
                    abandoned = system.try_lock(lock)
                if abandoned:
                    shutil.rmtree(folder)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise if `path` cannot be written, so that a caller can fail before it does the work."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: its folder is read-only")
