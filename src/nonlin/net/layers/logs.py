"""The logs that show what flows through a layer."""

from __future__ import annotations

import logging

import numpy as np

from nonlin.net.devices import HostArray
from nonlin.net.layers.node import Node
from nonlin.net.signals import Frame, Signal

log = logging.getLogger("nonlin.net")


def stored_values(layer: Node, signal: Signal) -> HostArray:
    """Return a signal's values on the host: for sparse rows, only the stored ones."""
    values = signal.values if layer.holds_ids else layer.device.to_host(signal.values)
    return values.data if signal.sparse else values  # type: ignore[no-any-return]


def log_output(layer: Node, frame: Frame) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    for output, signal in frame.outputs.items():
        values = stored_values(layer, signal)
        if values.size:
            name = layer.name if output == "output" else f"{layer.name}.{output}"
            mean, std = values.mean(dtype=np.float64), values.std(dtype=np.float64)
            figures = (mean, std, values.min(), values.max())
            log.info("%s: mean=%.6g std=%.6g min=%.6g max=%.6g", name, *figures)


def log_clipping(name: str, gradient: HostArray, threshold: float) -> None:
    sizes = np.abs(gradient)
    if (sizes > threshold).any():
        message = "%s: gradient clipped to ±%g: largest=%.6g mean_abs=%.6g"
        log.info(message, name, threshold, sizes.max(), sizes.mean(dtype=np.float64))
