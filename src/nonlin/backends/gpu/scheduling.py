"""Chooses how threads share a job."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from nonlin.backends.gpu.job import Job, Operand
from nonlin.backends.gpu.programs import values_kept
from nonlin.codegen.gpu.languages import Language
from nonlin.codegen.gpu.schedule import WARP, Walk

_THREADS = 256
_STEPS = 4  # packets for each lane, in a row that is long enough
_MAX_RESIDENT = 16  # packets for each lane: more take too long to compile
_TINY = 8  # packets in a row that has a lane for each
_BUSY = 1024  # groups that fill a large GPU
_MAX_STEPS = 1024  # an operating system ends a kernel that runs for long, and Mesa ends a loop


class Limits(NamedTuple):
    """What a device can do in one launch."""

    language: type[Language]
    packet_bytes: int
    threads: int  # in a group
    resident: int  # the 32-bit registers in which one thread can keep its part of a row
    span: int  # the bytes of one buffer that a launch can reach
    buffers: int
    shares_buffers: bool  # a launch may not write memory that two of its buffers cover
    warps: bool = False  # a group may have any number of warps; if not, it has `threads`
    cluster: int = 1  # the most groups that can read each other's shared memory


class Sharing(NamedTuple):
    """How threads share one job. `Schedule` describes the fields that have the same names."""

    contiguous: bool
    packet: int
    leader: int
    ragged: bool  # a contiguous row may have loose elements before and after its packets
    threads: int  # in a group, unless one row needs more
    lanes: int = 1  # the threads that each group gives to a row
    steps: int = 1  # packets for each lane
    resident: bool = False
    cluster: int = 1

    @classmethod
    def of(cls, job: Job, limits: Limits) -> Sharing:
        leader = job.leader
        contiguous = _is_contiguous(job, job.operands[leader])
        packet, ragged = _packet(job, job.operands[leader], contiguous, limits)
        sharing = cls(contiguous, packet, leader, ragged, min(_THREADS, limits.threads))
        return sharing._with_lanes(job, limits) if job.reduced else sharing

    @property
    def group_rows(self) -> int:
        """How many rows a group takes. Where rows are strided, this counts packets of rows."""
        return 1 if self.cluster > 1 else max(self.threads // self.lanes, 1)

    def most_threads(self, limits: Limits) -> int:
        """Return the largest group that this kernel is ever launched with."""
        return limits.threads if self.contiguous else self.threads

    def counts(self, job: Job) -> list[int]:
        """Return each loop's length, counted in packets for the loop that they lie along."""
        fast = job.kept if self.contiguous else 0
        return [-(-n // self.packet) if i == fast else n for i, n in enumerate(job.extents)]

    def groups(self, job: Job) -> int:
        rows = math.prod(self.counts(job)[: job.kept])
        return -(-rows // self.group_rows) * job.parts * self.cluster

    def parts(self, job: Job) -> int:
        """Return how many groups should share each row: more if it is long and rows are few."""
        if self.resident or self.steps <= 8 * _STEPS:
            return 1
        filling = min(_BUSY // self.groups(job), self.steps // (2 * _STEPS))
        return max(filling, -(-self.steps // _MAX_STEPS))

    def walk(self, job: Job, operand: Operand) -> Walk:
        fast = job.kept if self.contiguous else 0
        if operand.element is None:
            return "number"
        if self.packet == 1 or operand.strides[fast] not in (0, 1):
            return "strided"
        if not operand.strides[fast]:
            return "repeated"
        own, leading = (_phases(x, fast, self.packet) for x in (operand, job.operands[self.leader]))
        return "dense" if own == leading else "strided"

    def _with_lanes(self, job: Job, limits: Limits) -> Sharing:
        """Keep the row in registers if it fits, so that it is read only once."""
        if self.contiguous:
            columns, most = job.columns // self.packet, limits.threads
        else:
            side_by_side = min(_power_of_two(job.rows / self.packet), WARP)
            columns, most = job.columns, self.threads // side_by_side
        least = 2 * self.packet if self.ragged else 1  # a lane for each loose element
        tiny = columns <= min(_TINY, most) and self.packet > 1 and not self.ragged
        for steps, cluster in self._resident_shapes(job, limits, 1 if tiny else _STEPS):
            wanted = max(columns / (steps * cluster), least)
            any_warps = self.contiguous and limits.warps and wanted > WARP
            lanes = math.ceil(wanted / WARP) * WARP if any_warps else _power_of_two(wanted)
            if lanes <= most:
                return self._replace(lanes=lanes, steps=steps, resident=True, cluster=cluster)
        lanes = min(max(_power_of_two(columns / _STEPS), least), most)
        return self._replace(lanes=lanes, steps=-(-columns // lanes))

    def _resident_shapes(self, job: Job, limits: Limits, least: int) -> Iterator[tuple[int, int]]:
        """Yield the packets for each lane and the groups for each row, from the best choice down.

        Half of the registers is better than all, because a multiprocessor then holds a second
        group, which computes while the first waits for memory. In float64 the other half is
        needed for the computation itself.
        """
        if job.parts > 1:
            return
        registers = self.packet * job.width // 32 * values_kept(job.program, job.varying)
        budgets = [limits.resident // 2, limits.resident]
        for budget in budgets[: 1 if job.width == 64 else 2]:
            fitting = [n for n in _powers_of_two(_MAX_RESIDENT) if n * registers <= budget]
            choices = [n for n in fitting if n >= least] or fitting[-1:]
            for cluster in _powers_of_two(limits.cluster if self.contiguous else 1):
                yield from ((steps, cluster) for steps in choices)


def _is_contiguous(job: Job, leader: Operand) -> bool:
    """Return whether a row's elements lie closer to each other than the rows do."""
    if not job.reduced or job.columns <= 1:
        return False
    along_row, along_rows = abs(leader.strides[job.kept]), abs(leader.strides[0])
    return not along_rows or 0 < along_row <= along_rows


def _packet(job: Job, leader: Operand, contiguous: bool, limits: Limits) -> tuple[int, bool]:
    """Return the size of a packet, and whether a row may have loose elements."""
    size, fast = max(limits.packet_bytes // leader.size, 4), job.kept if contiguous else 0
    aligned = not any(_phases(leader, fast, size)) and not (contiguous and job.table is not None)
    if leader.strides[fast] != 1:
        return 1, False
    if aligned and not (job.reduced and job.extents[fast] % size):
        return size, False
    if contiguous and len(job.reduced) == 1 and job.columns > 4 * size * size:
        return size, True
    return 1, False


def _phases(operand: Operand, fast: int, packet: int) -> list[int]:
    """Return an operand's start, and its steps in the other loops, modulo a packet's size."""
    others = (stride for i, stride in enumerate(operand.strides) if i != fast)
    return [x % packet for x in (operand.start, operand.part_stride, *others)]


def _power_of_two(least: float) -> int:
    return 1 << max(math.ceil(least) - 1, 0).bit_length()


def _powers_of_two(most: int) -> list[int]:
    return [1 << i for i in range(most.bit_length())]
