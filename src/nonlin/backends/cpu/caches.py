"""How much data the processor's caches hold."""

from functools import cache
from pathlib import Path

_MOST = 32 * 2**20  # a larger cache is shared with many other cores
_LINUX = Path("/sys/devices/system/cpu/cpu0/cache")


@cache
def cached_bytes(folder: Path = _LINUX) -> int:
    """A call that moves more does better to stream its result past the caches.

    The inner caches, and another core's, hold about half as much again as the last one.
    """
    sizes = [int(file.read_text().rstrip("K\n")) << 10 for file in folder.glob("index*/size")]
    return min(max(sizes, default=0) * 3 // 2 or _MOST, _MOST)
