"""Chooses how threads share a job."""

from __future__ import annotations

import math
from typing import NamedTuple

from nonlin.backends.gpu.job import Job, Operand, leader_of
from nonlin.codegen.gpu.languages import Language
from nonlin.codegen.gpu.schedule import Walk

_THREADS, _WARP = 256, 32
_STEPS = 4  # packets for each thread, in a row that is long enough
_BUSY = 1024  # groups that fill a large GPU
_MAX_STEPS = 1024  # a system ends a kernel that runs for long, and Mesa a loop


class Limits(NamedTuple):
    language: type[Language]
    packet_bytes: int
    threads: int  # in a group
    resident: int  # the 32-bit registers in which one thread can keep its part of a row
    span: int  # the bytes of one buffer that a launch can reach
    buffers: int
    shares_buffers: bool  # a launch may not write memory that two of its buffers cover


class Sharing(NamedTuple):
    across: bool
    packet: int
    lanes: int
    steps: int  # packets for each lane
    resident: bool
    leader: int
    skewed: bool

    @classmethod
    def of(cls, job: Job, limits: Limits) -> Sharing:
        leader = leader_of(job.arguments, job.results)
        across = _is_across(job, job.operands[leader])
        packet, skewed = _packet(job, job.operands[leader], across, limits)
        if across:
            columns = _packets(job.columns, job.extents[job.kept], packet, skewed, job)
            lanes = min(_power_of_two(columns), max(_WARP, _power_of_two(columns / _STEPS)))
            lanes = min(lanes, limits.threads)
        else:
            columns, slots = job.columns, min(_power_of_two(job.rows / packet), _WARP)
            lanes = min(_power_of_two(columns / (2 * _STEPS)), _THREADS // slots)
        steps = max(-(-columns // lanes), 1)
        registers = job.width // 32 * sum(leaf.op == "input" for leaf in job.program.arguments)
        fits = steps == 1 or (across and steps * packet * registers <= limits.resident)
        return cls(across, packet, lanes, steps, fits and job.parts == 1, leader, skewed)

    @property
    def threads(self) -> int:
        return max(self.lanes, _THREADS)

    def counts(self, job: Job) -> list[int]:
        """Each loop's length, in packets for the one that they lie along."""
        fast = job.kept if self.across else 0
        return [-(-n // self.packet) if i == fast else n for i, n in enumerate(job.extents)]

    def groups(self, job: Job) -> int:
        rows = math.prod(self.counts(job)[: job.kept])
        return -(-rows * self.lanes // self.threads) * job.parts

    def parts(self, job: Job) -> int:
        """How many groups should share each row: more if it is long and has few neighbours."""
        if self.resident or self.steps <= 8 * _STEPS:
            return 1
        filling = min(_BUSY // self.groups(job), self.steps // (2 * _STEPS))
        return max(filling, -(-self.steps // _MAX_STEPS))

    def walk(self, job: Job, operand: Operand) -> Walk:
        fast = job.kept if self.across else 0
        if operand.element is None:
            return "number"
        if self.packet == 1 or operand.strides[fast] not in (0, 1):
            return "strided"
        if not operand.strides[fast]:
            return "repeated"
        phases = _phases(operand, fast, self.packet)
        return (
            "dense"
            if phases == _phases(job.operands[self.leader], fast, self.packet)
            else "strided"
        )


def _is_across(job: Job, leader: Operand) -> bool:
    if len(job.extents) == job.kept or job.columns <= 1:
        return False
    along_row, along_rows = abs(leader.strides[job.kept]), abs(leader.strides[0])
    return not along_rows or 0 < along_row <= along_rows


def _packet(job: Job, leader: Operand, across: bool, limits: Limits) -> tuple[int, bool]:
    """Its size, and whether rows begin part of the way through one."""
    assert leader.element
    size, fast = max(limits.packet_bytes // leader.element.size, 4), job.kept if across else 0
    skewed = any(_phases(leader, fast, size)) or (across and job.table is not None)
    may_skew = across and len(job.extents) == job.kept + 1
    return (size, skewed) if leader.strides[fast] == 1 and (may_skew or not skewed) else (1, False)


def _phases(operand: Operand, fast: int, packet: int) -> list[int]:
    others = (stride for i, stride in enumerate(operand.strides) if i != fast)
    return [x % packet for x in (operand.start, operand.part_stride, *others)]


def _packets(columns: int, extent: int, packet: int, skewed: bool, job: Job) -> int:
    if len(job.extents) > job.kept + 1:
        return columns // extent * -(-extent // packet)
    return -(-(columns + skewed * (packet - 1)) // packet)


def _power_of_two(least: float) -> int:
    return 1 << max(math.ceil(least) - 1, 0).bit_length()
