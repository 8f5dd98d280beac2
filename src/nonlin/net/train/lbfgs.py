"""Full-batch training with SciPy's L-BFGS, for small data."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from scipy import optimize
from threadpoolctl import threadpool_limits

from nonlin.net.data.batches import Dataset
from nonlin.net.devices import HostArray
from nonlin.net.run.tracer import Tracer, is_repeatable
from nonlin.net.train.loop import Trainer
from nonlin.netkernel import Kernel, UntraceableError

# Gives the cost per sample, and its gradient by all the parameters as one vector.
Evaluation: TypeAlias = Callable[[], tuple[float, HostArray]]


def minimize(
    trainer: Trainer,
    data: Dataset,
    weight_decay: float,
    on_iteration: Callable[[float], object],
    **options: Any,
) -> Any:
    """Leave the parameters at the minimum, and return SciPy's result."""
    parameters, evaluate, blas_threads = trainer.parameters, _layer_by_layer(trainer, data), None
    with suppress(UntraceableError):
        # SciPy's own vector operations would leave BLAS threads spinning on the kernel's cores.
        evaluate, blas_threads = _fused(trainer, data), 1
    start = [parameter.snapshot().ravel() for parameter in parameters]
    sizes = [len(part) for part in start]
    decays = np.repeat([weight_decay * parameter.decay for parameter in parameters], sizes)

    def assign(point: HostArray) -> None:
        for parameter, part in zip(parameters, np.split(point, np.cumsum(sizes)), strict=False):
            parameter.device.upload(part.reshape(parameter.shape), parameter.writable())

    def cost_and_gradient(point: HostArray) -> tuple[float, HostArray]:
        assign(point)
        cost, gradient = evaluate()
        return cost + decays @ point**2 / 2, gradient + decays * point

    with np.errstate(all="ignore"), threadpool_limits(blas_threads, "blas"):
        result = optimize.minimize(
            cost_and_gradient,
            np.concatenate(start, dtype=np.float64),
            method="L-BFGS-B",
            jac=True,
            callback=lambda intermediate_result: on_iteration(float(intermediate_result.fun)),
            options=options,
        )
        assign(result.x)
    return result


def _layer_by_layer(trainer: Trainer, data: Dataset) -> Evaluation:
    def evaluate() -> tuple[float, HostArray]:
        cost = trainer.checked_cost(data)
        trainer.run.backward(trainer.parameters, data.samples)
        return cost, np.concatenate([np.ravel(p.grad) for p in trainer.parameters])  # type: ignore[arg-type]

    return evaluate


def _fused(trainer: Trainer, data: Dataset) -> Evaluation:
    if not is_repeatable(trainer.layers, data):
        raise UntraceableError("the batch is not dense rows")
    tracer = Tracer(trainer.layers)
    tracer.forward("check")
    tracer.backward()
    if tracer.picked_rows:
        raise UntraceableError("a table's gradient is not dense")
    for cost in trainer.costs:
        tracer.trace.output(tracer.frames[cost].outputs["output"].values)
    for parameter in trainer.parameters:
        tracer.trace.output_sum(tracer.next_term(parameter))
    kernel, ends = Kernel(tracer.trace), np.cumsum([p.array.size for p in trainer.parameters])
    costs = np.empty((len(trainer.costs), data.samples), tracer.dtype)
    gradient = np.empty(ends[-1], tracer.dtype)

    def evaluate() -> tuple[float, HostArray]:
        kernel(data.samples, *tracer.operands(data), *costs, *np.split(gradient, ends[:-1]))
        return float(costs.sum(dtype=np.float64)) / data.samples, gradient / data.samples

    return evaluate
