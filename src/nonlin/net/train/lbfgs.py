"""Full-batch training with SciPy's L-BFGS, for small data."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from nonlin.net.data.batches import Dataset
from nonlin.net.devices import HostArray
from nonlin.net.train.loop import Trainer


def minimize(trainer: Trainer, data: Dataset, weight_decay: float, **options: Any) -> Any:
    """Leaves the parameters at the minimum, and gives SciPy's result."""
    parameters = trainer.parameters
    start = [parameter.snapshot().ravel() for parameter in parameters]
    sizes = [len(part) for part in start]
    decays = np.repeat([weight_decay * parameter.decay for parameter in parameters], sizes)

    def assign(point: HostArray) -> None:
        for parameter, part in zip(parameters, np.split(point, np.cumsum(sizes)), strict=False):
            parameter.value = part.reshape(parameter.shape)

    def cost_and_gradient(point: HostArray) -> tuple[float, HostArray]:
        assign(point)
        cost = trainer.checked_cost(data)
        trainer.run.backward(parameters, data.samples)
        gradient = np.concatenate([np.ravel(parameter.grad) for parameter in parameters])  # type: ignore[arg-type]
        return cost + decays @ point**2 / 2, gradient + decays * point

    with np.errstate(all="ignore"):
        point = np.concatenate(start, dtype=np.float64)
        result = optimize.minimize(
            cost_and_gradient, point, method="L-BFGS-B", jac=True, options=options
        )
        assign(result.x)
    return result
