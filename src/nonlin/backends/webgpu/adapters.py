"""Finds this machine's WebGPU adapters, and opens each once."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

from nonlin.backends.webgpu.device import LOCK, WebGpu

_PREFERRED = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")


def names() -> list[str]:
    """Return the name of each adapter, from the best down."""
    with LOCK:
        return [f"webgpu:{i}" if i else "webgpu" for i in range(len(_adapters()))]


def device(name: str) -> WebGpu:
    """Open an adapter. After "webgpu:" may come its number, or a backend such as "vulkan"."""
    choice = name.partition(":")[2].lower() or "0"
    if not find_spec("wgpu"):
        raise ImportError("WebGPU needs wgpu: pip install '.[webgpu]' in the source folder")
    with LOCK:
        backends = [adapter.info["backend_type"].lower() for adapter in _adapters()]
        if not backends:
            raise RuntimeError(
                "this machine has no WebGPU adapter: it needs a Vulkan, Metal, Direct3D 12 or "
                "OpenGL ES driver (on Debian, mesa-vulkan-drivers has one in software)"
            )
        for number, backend in enumerate(backends):
            if choice in (str(number), backend):
                return _opened(number)
    present = ", ".join(f"webgpu:{number} ({backend})" for number, backend in enumerate(backends))
    raise ValueError(f"there is no WebGPU adapter {name!r}; this machine has {present}")


@cache
def _adapters() -> list[Any]:
    if not find_spec("wgpu"):
        return []
    import wgpu

    def rank(adapter: Any) -> tuple[int, bool]:
        kind = adapter.info["adapter_type"]
        place = _PREFERRED.index(kind if kind in _PREFERRED else "Unknown")
        return place, adapter.info["backend_type"] == "OpenGL"

    with _without_wayland_errors():
        return sorted(wgpu.gpu.enumerate_adapters_sync(), key=rank)


@contextmanager
def _without_wayland_errors() -> Iterator[None]:
    """Give Wayland's library a socket to try, on a machine that has no display.

    Mesa asks the compositor which GPU it uses, and the library prints an error if it cannot even
    form the path of the socket. A path at which nothing listens fails silently.
    """
    is_headless = not (os.environ.get("XDG_RUNTIME_DIR") or "WAYLAND_DISPLAY" in os.environ)
    if is_headless:
        os.environ["WAYLAND_DISPLAY"] = os.devnull
    try:
        yield
    finally:
        if is_headless:
            del os.environ["WAYLAND_DISPLAY"]


@cache
def _opened(number: int) -> WebGpu:
    return WebGpu(names()[number], _adapters()[number])
