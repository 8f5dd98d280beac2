"""Arrays on a WebGPU device. A NumPy array in the same call is uploaded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nonlin.backends.webgpu.array import DeviceArray, concat
from nonlin.engine import on_device
from nonlin.engine.device_stats import summarise
from nonlin.engine.summary import Stats


def apply(operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()) -> list[Any]:
    device = next(x.backend for x in (*arguments, *outs) if isinstance(x, DeviceArray))
    return on_device.run(device, operation, arguments, outs)


def stats(x: DeviceArray) -> Stats:
    view = x.backend.view_of(x)
    assert view is not None
    return summarise(x.backend, view)


def is_symbolic(_: DeviceArray) -> bool:
    """Reading an array in order to check it would stall the device."""
    return True


def stack(parts: Sequence[DeviceArray]) -> DeviceArray:
    return concat([part[None] for part in parts])
