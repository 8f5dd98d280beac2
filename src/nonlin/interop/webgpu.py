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
    return summarise(x.backend, x.view)


def stack(parts: Sequence[DeviceArray]) -> DeviceArray:
    return concat([part[None] for part in parts])
