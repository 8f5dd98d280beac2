"""Three ways to take the training steps of an epoch, all through the same layer code.

`FusedSteps` runs many steps in one call of the network kernel, on the CPU. `RecordedSteps` replays
one step's launches, on a GPU. `LayerSteps` runs layer by layer, and serves any network and data.
The first two stop short of a step whose cost is not finite, and leave it to the third, which can
name the layer at fault.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nonlin.net.data.batches import Batch, Dataset
from nonlin.net.devices import Array, HostArray
from nonlin.net.devices.interface import Tape
from nonlin.net.errors import DivergedError
from nonlin.net.layers.cost import Cost
from nonlin.net.layers.node import Node
from nonlin.net.parameter import Parameter
from nonlin.net.run.passes import Pass, first_fault
from nonlin.net.run.predictor import CALL_NANOSECONDS
from nonlin.net.run.tracer import Tracer
from nonlin.net.train.state import TrainingState
from nonlin.netkernel import Kernel, UntraceableError

_MAX_RECORDED = 4  # batch sizes
_MAX_STEPS = 8192  # in one call, which needs a row of settings for each
_UPDATE_NANOSECONDS = 0.3  # for one number of a parameter


class Taken(NamedTuple):
    """How many samples some steps took, and each cost's total over them."""

    samples: int
    costs: list[float]


@dataclass
class LayerSteps:
    layers: Sequence[Node]
    costs: Sequence[Cost]
    parameters: Sequence[Parameter]
    run: Pass

    def take(self, state: TrainingState, data: Dataset, order: HostArray, size: int) -> Taken:
        """Train on the first batch of `size` among the samples in `order`."""
        picked = order[:size]
        return self._step(state, data.take(picked), len(picked), None, None)

    def _step(
        self,
        state: TrainingState,
        batch: Batch,
        samples: int,
        forward: Tape | None,
        update: Tape | None,
    ) -> Taken:
        run, device = self.run, self.layers[0].device
        with device.recording(forward):
            run.forward(self.layers, batch, "train", state.next_draw())
        totals = [cost.tally(run.frames[cost]) for cost in self.costs]
        if not math.isfinite(total := sum(totals)):
            what = "NaN" if math.isnan(total) else "infinite"
            raise DivergedError(f"the cost is {what}: {first_fault(run)}")
        state.optimizer.advance()
        with device.recording(update):
            run.backward(self.parameters, samples)
            run.update(state.optimizer, self.parameters)
        return Taken(samples, totals)


class _Recording(NamedTuple):
    """The two halves of a step, between which its costs are checked, and the batch they read."""

    forward: Tape
    update: Tape
    batch: Batch
    draw: int
    costs: list[Array]


@dataclass
class RecordedSteps(LayerSteps):
    _recordings: dict[int, _Recording] = field(default_factory=dict)  # by the size of the batch
    _named: list[object] = field(default_factory=list)

    def drop_stale(self, state: TrainingState) -> None:
        """A recording names its arrays and programs, which a user may since have replaced."""
        used = [parameter for layer in self.layers for parameter in layer.parameters]
        named = [p.array if p.static else p.writable() for p in used]
        named += [state.optimizer.slots, state.optimizer.optimizer.program]
        same = self._named and all(map(operator.is_, named, self._named))
        if not same or len(self._recordings) > _MAX_RECORDED:
            self._recordings, self._named = {}, named

    def take(self, state: TrainingState, data: Dataset, order: HostArray, size: int) -> Taken:
        picked = order[:size]
        if (recording := self._recordings.get(len(picked))) is None:
            tapes, batch = (Tape(), Tape()), data.take(picked)
            taken = self._step(state, batch, len(picked), *tapes)
            costs = [self.run.frames[cost].outputs["output"].values for cost in self.costs]
            self._recordings[len(picked)] = _Recording(*tapes, batch, state.draws, costs)
            return taken
        for name, fed in recording.batch.items():
            data.whole[name].values.take(picked, 0, fed.values, "clip")
        shift = state.draws + 1 - recording.draw
        recording.forward.seed_shift = recording.update.seed_shift = shift
        recording.forward.replay()
        totals = [_total(self.layers[0].device.to_host(cost)) for cost in recording.costs]
        if not math.isfinite(sum(totals)):
            return super().take(state, data, order, size)
        state.next_draw()
        state.optimizer.advance()
        recording.update.replay()
        return Taken(len(picked), totals)


class FusedSteps:
    """For one optimiser's program. Making one raises `UntraceableError` if no kernel can do it."""

    def __init__(self, plain: LayerSteps, state: TrainingState) -> None:
        self._plain, optimizer = plain, state.optimizer.optimizer
        self._tracer = tracer = Tracer(plain.layers)
        trace = tracer.trace
        tracer.forward("train")
        tracer.backward()
        if tracer.totals.keys() & tracer.picked_rows.keys():
            raise UntraceableError("a table is also the weight of a product")
        for cost in plain.costs:
            trace.check(costs := tracer.frames[cost].outputs["output"].values)
            trace.output(costs)
        count = 1 + len(optimizer.scalars(1, 0.0))
        settings = [trace.settings(count) for _ in (False, True)]
        self._trained = [*tracer.totals, *tracer.picked_rows]
        for p in self._trained:
            arrays = [tracer.parameters[p], *(trace.shared(p.shape) for _ in optimizer.slots)]
            if p in tracer.totals:
                trace.update(optimizer.program, tracer.totals[p], arrays, settings[p.decay])
            else:
                uses = tracer.picked_rows[p]
                trace.update_rows(optimizer.program, uses, arrays, settings[p.decay])
        self._kernel = Kernel(trace)

    def take(self, state: TrainingState, data: Dataset, order: HostArray, size: int) -> Taken:
        """Train on as many batches as leave Ctrl-C responsive."""
        tracer, optimizer = self._tracer, state.optimizer
        work = max(size, tracer.trace.panel.rows) * self._kernel.nanoseconds
        work += _UPDATE_NANOSECONDS * tracer.trace.total_size
        rows = min(len(order), size * min(int(CALL_NANOSECONDS / work + 1), _MAX_STEPS))
        steps = -(-rows // size)
        costs = np.empty((len(self._plain.costs), rows), tracer.dtype)
        operands = [
            *tracer.operands(data),
            *costs,
            *optimizer.settings(steps, size, rows - (steps - 1) * size),
            *(slot for p in self._trained for slot in optimizer.slots_of(p)),
        ]
        # Ctrl-C is raised as the call returns, so the steps are counted before it.
        seed = state.draws + 1
        state.count(steps)
        stopped = self._kernel(rows, *operands, seed=seed, order=order, batch_size=size)
        if stopped is None:
            return Taken(rows, [*map(_total, costs)])
        state.count(stopped - steps)
        if not stopped:
            return self._plain.take(state, data, order, size)
        return Taken(stopped * size, [*map(_total, costs[:, : stopped * size])])


def _total(costs: HostArray) -> float:
    return float(np.add.reduce(costs, None, np.float64))
