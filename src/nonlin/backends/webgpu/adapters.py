"""Finds this machine's WebGPU adapters, and opens each once."""

from __future__ import annotations

from functools import cache
from importlib.util import find_spec
from typing import Any

from nonlin.backends.webgpu.device import LOCK, WebGpu

_PREFERRED = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")


def names() -> list[str]:
    """Best first."""
    with LOCK:
        return [f"webgpu:{i}" if i else "webgpu" for i in range(len(_adapters()))]


def device(name: str) -> WebGpu:
    """After "webgpu:" may come an adapter's number, or a backend such as "vulkan" or "opengl"."""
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

    return sorted(wgpu.gpu.enumerate_adapters_sync(), key=rank)


@cache
def _opened(number: int) -> WebGpu:
    return WebGpu(names()[number], _adapters()[number])
