"""Lists the devices, and moves arrays between them."""

from __future__ import annotations

import re
import sys
from typing import Any

import numpy as np

from nonlin.backends.cuda.driver import device_count
from nonlin.backends.webgpu import adapters
from nonlin.backends.webgpu.array import DeviceArray
from nonlin.engine import arrays


def devices() -> list[str]:
    """Return the names that `to_device` takes on this machine, such as "cpu" and "cuda:0"."""
    return ["cpu", *(f"cuda:{i}" for i in range(device_count())), *adapters.names()]


def to_device(x: Any, device: str) -> Any:
    """Return `x` on `device`. It is copied only if it is not there already.

    The result is a NumPy array on "cpu", a `DeviceArray` on "webgpu", and a CuPy array on "cuda".
    A PyTorch tensor stays a tensor when it moves between "cpu" and "cuda".

        d = nl.to_device(np.ones(300, np.float32), "webgpu")
        y = nl.to_device(nl.gelu(d), "cpu")
    """
    if not isinstance(device, str):
        raise TypeError(f"device must be a name such as 'webgpu', not {device!r}")
    if not re.fullmatch(r"(cpu|cuda)(:[0-9]+)?|webgpu(:\w+)?", device):
        raise ValueError(f"unknown device {device!r}; this machine has {', '.join(devices())}")
    kind, _, number = device.partition(":")
    if kind == "webgpu":
        target = adapters.device(device)
        if isinstance(x, DeviceArray) and x.backend is target:
            return x
        return DeviceArray(target, target.upload(_on_host(x)))
    if kind == "cuda" and int(number or 0) >= device_count():
        raise RuntimeError(f"there is no {device!r}; this machine has {', '.join(devices())}")
    if _is_from("torch", "Tensor", x):
        return x.to("cpu" if kind == "cpu" else device)
    return _on_host(x) if kind == "cpu" else _in_cupy(x, int(number) if number else None)


def _is_from(module: str, name: str, x: Any) -> bool:
    return module in sys.modules and isinstance(x, getattr(sys.modules[module], name))


def _on_host(x: Any) -> np.ndarray[Any, Any]:
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError("x is a masked array, and only the CPU keeps a mask: pass x.filled(...)")
    if _is_from("torch", "Tensor", x):
        x = x.numpy(force=True)
    return arrays.as_array("x", x.get() if _is_from("cupy", "ndarray", x) else x)


def _in_cupy(x: Any, ordinal: int | None) -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            f"arrays on a CUDA device need CuPy, which failed to import: {error}. "
            "pip install cupy-cuda12x or cupy-cuda13x"
        ) from error
    with cupy.cuda.Device(ordinal):
        return cupy.asarray(x if isinstance(x, cupy.ndarray) else _on_host(x))
