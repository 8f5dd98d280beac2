"""Compares a network's gradients with finite differences."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nonlin.net.devices import HostArray
from nonlin.net.network import Network
from nonlin.net.parameter import Parameter

_STEPS = (1e-6, 1e-8, 1e-4)  # the others are for an entry beside a kink, or lost in rounding


def check_gradients(
    model: Network, feed: Any, *, entries: int = 20, tolerance: float = 1e-5
) -> dict[str, float]:
    """Compare a network's gradients with finite differences, and return each one's worst error.

    An error is relative to the parameter's largest gradient. The check takes that many `entries` of
    each trainable parameter, on a float64 copy on the CPU, in the mode "check". It raises
    `AssertionError` if an error is above `tolerance`.
    """
    values = {name: parameter.snapshot() for name, parameter in model.parameters.items()}
    copy = Network(model.config, model.seed, np.float64, "cpu", _saved=values)
    copy.preparation.learned = dict(model.preparation.learned)
    trainer = copy.trainer
    trainer.check_trainable()
    data = copy.preparation.dataset(feed, trainer.layers, learning=True)
    cost = partial(trainer.checked_cost, data)
    with np.errstate(all="ignore"):
        floor = 1e-5 * abs(cost())  # below this, a gradient is lost in the cost's rounding
        trainer.run.backward(trainer.parameters, data.samples)
        errors = {p.name: _worst(p, cost, entries, tolerance, floor) for p in trainer.parameters}
    if wrong := [f"{name} by {e:.2g}" for name, e in errors.items() if not e <= tolerance]:
        raise AssertionError(f"gradients differ from finite differences: {', '.join(wrong)}")
    return errors


def _worst(
    parameter: Parameter, cost: Callable[[], float], entries: int, tolerance: float, floor: float
) -> float:
    gradient, value = parameter.grad, parameter.snapshot()
    claimed = np.zeros(value.size) if gradient is None else gradient.ravel()
    scale, errors = max(np.abs(claimed).max(), floor, 1e-300), []
    for index in _chosen(claimed, entries):
        error = np.inf
        for step in _STEPS:
            slope = _slope(parameter, value, index, step, cost)
            error = np.fmin(error, abs(slope - claimed[index]) / max(scale, abs(slope)))
            if error <= tolerance:
                break
        errors.append(error)
    parameter.value = value
    return float(max(errors))


def _chosen(gradient: HostArray, entries: int) -> HostArray:
    """Pick half at random, and half among the entries with a gradient, which may be few."""
    if gradient.size <= entries:
        return np.arange(gradient.size)
    random = np.random.default_rng(0)
    moving = random.permutation(np.flatnonzero(gradient))[: entries // 2]
    return np.append(moving, random.choice(gradient.size, entries - len(moving), replace=False))


def _slope(
    parameter: Parameter, value: HostArray, index: int, step: float, cost: Callable[[], float]
) -> float:
    centre, costs = value.flat[index], []
    step *= max(abs(centre), 1)
    for shift in (step, -step):
        value.flat[index] = centre + shift
        parameter.value = value
        costs.append(cost())
    value.flat[index] = centre
    return (costs[0] - costs[1]) / (2 * step)
