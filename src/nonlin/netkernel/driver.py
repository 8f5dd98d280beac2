"""The loop that takes blocks of rows through a list of steps, batch after batch, on any threads.

A batch has two phases. In the first, its rows are cut into chunks, each with totals of its own. In
the second, the totals are added up in the chunks' order, and the updates run. The cuts depend on
the sizes alone, so the results do not depend on the number of threads.

In each phase a thread claims its own items, which keeps their data in its cache from batch to
batch, and then any that are left. It waits only for items that another thread has claimed, so the
call finishes even if the other threads come late or never.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import cache

from nonlin.backends.cpu.runtime.abi import MAX_OPERANDS
from nonlin.backends.cpu.runtime.os_calls import now, pause
from nonlin.backends.cpu.runtime.work_queue import LINE
from nonlin.codegen.llvm.builder import Module, Value, Variable
from nonlin.codegen.llvm.isa import Isa
from nonlin.codegen.llvm.tile import ENTRY, Tile
from nonlin.netkernel.steps import Block, Code
from nonlin.netkernel.updates import Batch

MAX_ITEMS = 64  # in one phase


class Call(IntEnum):
    """The first words of a call. The operands follow."""

    THREAD = 0
    JOB = 1
    SEED = 2
    ORDER = 3
    BINDING = 4  # for each operand, its address or else its position among those that follow
    ROWS = 5
    SIZE = 6


class Job(IntEnum):
    """The words that stay the same from call to call."""

    STEPS = 0
    UPDATES = 1
    THREADS = 2
    BATCH_ROWS = 3
    BLOCK_ROWS = 4
    PANEL_ROWS = 5
    PANEL_BYTES = 6
    CHUNKS = 7
    CHUNK_BYTES = 8
    TOTALS = 9
    SCRATCH = 10
    SCRATCH_BYTES = 11  # for each thread
    SIGNALS = 12
    OPERANDS = 13
    OPERAND_BYTES = 14  # at the start of each thread's scratch
    INDEPENDENT = 15  # 1 if there is nothing to agree on: then each "thread" runs one chunk
    GROUP_STEPS = 16  # null, or each operand's bytes from group to group, then those for each row
    SIZE = 17


class Signal(IntEnum):
    """The words through which the threads agree. They are 0 when a call starts."""

    STOP = 0  # 1 more than the number of the batch whose check failed
    DONE = LINE  # the items finished so far, in all phases
    CLAIMS = 2 * LINE  # for each item, a line with the last phase in which it was claimed
    SIZE = CLAIMS + MAX_ITEMS * LINE


class Driver(Code):
    """The compiled loop, in the form of a kernel that the thread pool can plan."""

    picoseconds = bytes_moved = 1

    def __init__(self, isa: Isa) -> None:
        super().__init__(_DriverWriter(isa).function.module, isa)


driver = cache(Driver)


class _DriverWriter:
    def __init__(self, isa: Isa) -> None:
        self._isa = isa
        self.function = f = Module().function(ENTRY, *Tile.SIGNATURE)
        self._call = call = f.arguments[0]
        self._job, self._thread = job, thread = call[Call.JOB], call[Call.THREAD]
        self._signals, self._threads = job[Job.SIGNALS], job[Job.THREADS]
        self._block = block = f.allocate("i64", Batch.SIZE)
        self._phases, self._awaited = f.variable(0), f.variable(0)
        block[Block.OPERANDS] = operands = job[Job.SCRATCH] + thread * job[Job.SCRATCH_BYTES]
        block[Block.SCRATCH] = operands + job[Job.OPERAND_BYTES]
        self._find_operands()
        block[Block.PANEL_BYTES] = job[Job.PANEL_BYTES]
        block[Block.ORDER], block[Block.SEED] = call[Call.ORDER], call[Call.SEED]
        block[Block.STOP], block[Block.BATCH] = self._signals.word(Signal.STOP), 0
        block[Batch.CHUNK_BYTES], block[Batch.SHARES] = job[Job.CHUNK_BYTES], self._threads
        with f.when(job[Job.GROUP_STEPS].differs(0)):
            self._run_groups()
            f.leave()
        with f.loop(0, call[Call.ROWS], job[Job.BATCH_ROWS]) as self._first:
            self._rows = f.smaller(call[Call.ROWS] - self._first, job[Job.BATCH_ROWS])
            self._panels = (self._rows + job[Job.PANEL_ROWS] - 1) // job[Job.PANEL_ROWS]
            block[Batch.CHUNKS] = f.smaller(self._panels, job[Job.CHUNKS])
            with f.when(job[Job.INDEPENDENT].differs(0)):
                self._run_chunk(thread)
                f.leave()
            self._phase(block[Batch.CHUNKS], self._run_chunk)
            with f.when(self._signals.word(Signal.STOP).atomic_load().differs(0)):
                f.leave()
            with f.when(job[Job.UPDATES][0].differs(0)):
                self._phase(self._threads, self._run_updates)
            block[Block.BATCH] += 1

    def _find_operands(self) -> None:
        f, call, operands = self.function, self._call, self._block[Block.OPERANDS]
        with f.loop(0, self._job[Job.OPERANDS]) as slot:
            operands[slot] = bound = call[Call.BINDING][slot]
            with f.when(bound.binary("icmp ult", MAX_OPERANDS)):
                operands[slot] = call.word(Call.SIZE)[bound]

    def _run_groups(self) -> None:
        """Run this thread's share of the groups, each from its first row to its totals."""
        f, job, block, size = self.function, self._job, self._block, self._job[Job.BATCH_ROWS]
        groups, count = self._call[Call.ROWS] // size, job[Job.OPERANDS]
        block[Block.TOTALS] = job[Job.TOTALS] + self._thread * job[Job.CHUNK_BYTES]
        block[Batch.CHUNKS], block[Batch.SHARE], block[Batch.SHARES] = 1, 0, 1
        with f.loop(*((self._thread + i) * groups // self._threads for i in (0, 1))) as group:
            self._find_operands()
            with f.loop(0, count) as slot:
                steps = job[Job.GROUP_STEPS]
                block[Block.OPERANDS][slot] += group * (steps[slot] + steps[count + slot] * size)
            self._run_blocks(f.constant(0), group * size, (group + 1) * size)
            self._run_steps(job[Job.UPDATES])

    def _run_chunk(self, chunk: Value) -> None:
        f, job, block = self.function, self._job, self._block
        start, stop = (
            (chunk + i) * self._panels // block[Batch.CHUNKS] * job[Job.PANEL_ROWS] for i in (0, 1)
        )
        block[Block.TOTALS] = job[Job.TOTALS] + chunk * job[Job.CHUNK_BYTES]
        self._run_blocks(self._first, start, f.smaller(stop, self._rows))

    def _run_blocks(self, batch_start: Value, start: Value, stop: Value) -> None:
        f, job, block = self.function, self._job, self._block
        block[Block.FRESH] = 1
        with f.loop(start, stop, job[Job.BLOCK_ROWS]) as row:
            block[Block.FIRST], block[Block.IN_BATCH] = batch_start + row, row
            block[Block.ROWS] = f.smaller(stop - row, job[Job.BLOCK_ROWS])
            self._run_steps(job[Job.STEPS])
            block[Block.FRESH] = 0

    def _run_updates(self, share: Value) -> None:
        block = self._block
        block[Block.FIRST], block[Block.ROWS] = self._first, self._rows
        block[Block.TOTALS], block[Batch.SHARE] = self._job[Job.TOTALS], share
        self._run_steps(self._job[Job.UPDATES])

    def _run_steps(self, steps: Value) -> None:
        f = self.function
        step = f.variable(steps.pointer())
        with f.repeat() as stop_if:
            stop_if(step.value[0].equals(0))
            f.call("void", step.value[0], step.value.word(2), self._block)
            step.value = step.value.word(step.value[1])

    def _phase(self, items: Value, run: Callable[[Value], None]) -> None:
        """Run a share of the items, and return once all of them are finished."""
        f, alone = self.function, self._threads.equals(1)
        self._phases.value += 1
        self._awaited.value += items
        first, stop = ((self._thread + i) * items // self._threads for i in (0, 1))
        own, finished = stop - first, f.variable(0)
        turn = f.variable(0)
        with f.repeat() as stop_if:
            stop_if(turn.value >= items)
            # Others' items are taken from the far end, where their owner will arrive last.
            is_own = turn.value < own
            item = f.select(is_own, first + turn.value, (first + own - 1 - turn.value + items))
            item = f.select(item >= items, item - items, item)
            claimed = f.variable(alone)
            with f.when(alone ^ 1):
                with f.when(is_own ^ 1):
                    self._report(finished)
                    stop_if(self._is_over())
                claimed.value = self._claim(item)
            with f.when(claimed.value):
                run(item)
                finished.value += 1
            turn.value += 1
        with f.when(alone ^ 1):
            self._report(finished)
            self._wait()

    def _claim(self, item: Value) -> Value:
        f, phase = self.function, self._phases.value
        claim = self._signals.word(item * LINE + Signal.CLAIMS)
        free = f.variable(claim.atomic_load() < phase)
        with f.when(free.value):
            free.value = claim.atomic("max", phase) < phase
        return free.value

    def _report(self, finished: Variable) -> None:
        with self.function.when(finished.value.differs(0)):
            self._signals.word(Signal.DONE).atomic("add", finished.value)
            finished.value = 0

    def _is_over(self) -> Value:
        return self._signals.word(Signal.DONE).atomic_load() >= self._awaited.value

    def _wait(self) -> None:
        f = self.function
        with f.when(self._is_over() ^ 1):
            since = now(f)
            with f.repeat() as stop_if:
                stop_if(self._is_over())
                pause(f, self._isa, since)
