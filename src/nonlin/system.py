"""All that nonlin knows about the operating system. No other module asks which one it runs on."""

from __future__ import annotations

import ctypes
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

WINDOWS, LINUX = sys.platform == "win32", sys.platform == "linux"

# The signals that end a process without any clean-up, unless it handles them.
TERMINATING_SIGNALS = [signal.SIGTERM] if WINDOWS else [signal.SIGTERM, signal.SIGHUP]

# LLVM's name for the code that touches each page of a large stack frame.
STACK_PROBE = "__chkstk" if WINDOWS else "inline-asm"

_FORKED_WITHOUT_EXEC = 0x40  # in the flags of /proc/self/stat

if sys.platform == "win32":
    import msvcrt

    _SYSTEM_LIBRARY = ctypes.WinDLL("kernel32")

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    _SYSTEM_LIBRARY = ctypes.CDLL(None)

    # On macOS, CLOCK_MONOTONIC counts only whole microseconds.
    CLOCK: int = getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def c_function(name: str, library: ctypes.CDLL = _SYSTEM_LIBRARY) -> int:
    """Return the address of a C function, or 0 if there is none of that name.

    The default library is kernel32 on Windows, and the process's global symbols elsewhere.
    """
    return ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value or 0


def try_lock(file: IO[bytes]) -> bool:
    """Lock a file until it is closed or the process dies. Return False if that is not possible."""
    try:
        _lock(file.fileno())
    except OSError:
        return False
    return True


def at_fork(**handlers: Callable[[], object]) -> None:
    """Register handlers as `os.register_at_fork` does. Windows has no `fork`."""
    if not WINDOWS:
        os.register_at_fork(**handlers)


def was_forked() -> bool:
    """Return whether this process is a child of `fork`, even one made before our import.

    Only Linux can tell. Elsewhere the answer is the cautious one.
    """
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return not WINDOWS
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


def usable_cpus(root: Path = Path("/")) -> int:
    """Return how many CPUs this process may keep busy, given its affinity and any cgroup quota."""
    cpus = len(os.sched_getaffinity(0)) if LINUX else os.cpu_count() or 1
    return min([cpus, *_cpu_quotas(root)])


def _cpu_quotas(root: Path) -> Iterator[int]:
    """Yield the quota, in CPUs, of each control group that holds this process and has one.

    A container sees its own group at the top of the hierarchy, so every ancestor is tried.
    """
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text("utf-8", "replace").splitlines():
            _, controllers, path = line.split(":", 2)  # version 2 lists no controllers
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            group = Path(path.lstrip("/"))
            for ancestor in (group, *group.parents):
                folder = root / "sys/fs/cgroup" / controllers / ancestor
                with suppress(OSError, ValueError):  # "max" is no number, and means no quota
                    text = " ".join((folder / name).read_text() for name in files)
                    quota, period = map(int, text.split())
                    if quota > 0 and period > 0:
                        yield math.ceil(quota / period)


def largest_cache(root: Path = Path("/")) -> int | None:
    """Return the size in bytes of the processor's last-level cache, where the system tells it."""
    files = root.glob("sys/devices/system/cpu/cpu0/cache/index*/size")
    return max((int(file.read_text().rstrip("K\n")) << 10 for file in files), default=None)
