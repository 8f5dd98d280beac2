"""The devices that layers run on."""

import re
from typing import Any

import numpy as np

from nonlin.net.devices.cpu import Cpu
from nonlin.net.devices.interface import Array, Device, HostArray
from nonlin.net.errors import ConfigError

__all__ = ["Array", "Device", "Devices", "HostArray"]

_NAME = re.compile(r"(cpu|cuda)(:[0-9]{1,3})?|webgpu(:\w{1,20})?")


class Devices(dict[str, Device]):
    """One network's devices by name. Each is opened on first use, and may have several names."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype = dtype

    def __missing__(self, name: str) -> Device:
        if not _NAME.fullmatch(name):
            raise ConfigError(f"unknown device {name!r:.60}: use cpu, cpu:N, webgpu or cuda:N")
        try:
            device = _open(name, self._dtype)
        except (ImportError, RuntimeError, ValueError) as error:
            raise ConfigError(
                f"it cannot run on {name!r}: {error}. Override the devices, as with device='cpu' "
                "or --device cpu"
            ) from None
        return self.setdefault(name, self.setdefault(device.name, device))


def _open(name: str, dtype: np.dtype[Any]) -> Device:
    kind, _, number = name.partition(":")
    if kind == "webgpu":
        from nonlin.net.devices.webgpu import WebGpu

        return WebGpu(name, dtype)
    ordinal = int(number or 0)
    if kind == "cuda":
        from nonlin.net.devices.cuda import Cuda

        return Cuda(ordinal, dtype)
    return Cpu(f"cpu:{ordinal}" if ordinal else "cpu", dtype)
