"""The devices that layers run on."""

from typing import Any

import numpy as np

from nonlin.net.devices.cpu import Cpu
from nonlin.net.devices.interface import Array, Device, HostArray
from nonlin.net.errors import ConfigError

__all__ = ["Array", "Device", "HostArray", "open_device"]


def open_device(name: str, dtype: np.dtype[Any]) -> Device:
    if name != "cpu":
        raise ConfigError(f"layers cannot run on the device {name!r}: use 'cpu'")
    return Cpu(name, dtype)
