"""Cuts a job into tasks, and a task into tiles. The cuts never depend on the thread count."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from nonlin.backends.cpu.runtime.abi import MAX_OPERANDS, PlanField
from nonlin.codegen.llvm.builder import Function, Module, Value, Word
from nonlin.codegen.llvm.isa import Isa

_DEFAULT_MXCSR = 0x1F80  # round to nearest, keep subnormals, trap nothing


class Job(IntEnum):
    """The words that describe one run of a plan."""

    PLAN = 0
    WORDS = 1
    COLUMNS = 2  # in place of the plan's, so that one plan serves flat arrays of any size
    TILES = 3
    TASKS = 4
    STREAMING = 5
    THREADS = 6
    ELEMENTS = 7
    SIZE = 8


class PlanView:
    """Points to the lists of a plan, which `abi.PlanField` describes."""

    def __init__(self, plan: Value) -> None:
        self.operands, self.axes = plan[PlanField.OPERANDS], plan[PlanField.AXES]
        self.extents = plan.word(PlanField.HEADER)
        self.tile = self.extents.word(self.axes)
        self.offsets = self.tile.word(self.axes)
        self.task_steps = self.offsets.word(self.operands)
        self.strides = self.task_steps.word(self.operands)

    def measure(self, job: Value, axis: Value) -> tuple[Value, Value]:
        """Return an axis's length in elements and in tiles."""
        extent = job.function.select(axis.equals(0), job[Job.COLUMNS], self.extents[axis])
        return extent, (extent + self.tile[axis] - 1) // self.tile[axis]


def size_up(job: Value) -> Value:
    """Count a job's tiles and tasks. Return its work in nanoseconds."""
    f, plan = job.function, job[Job.PLAN]
    view, elements, tiles = PlanView(plan), f.variable(1), f.variable(1)
    with f.loop(0, view.axes) as axis:
        extent, count = view.measure(job, axis)
        elements.value *= extent
        tiles.value *= count
    job[Job.TILES], job[Job.TASKS] = tiles.value, f.smaller(tiles.value, plan[PlanField.MAX_TASKS])
    job[Job.ELEMENTS] = elements.value
    job[Job.STREAMING] = (elements.value >= plan[PlanField.STREAM_FROM]).cast("zext", "i64")
    words, last = job[Job.WORDS], view.operands - 1
    with f.when(plan[PlanField.LINEAR].differs(0)), f.loop(0, last) as i:
        in_place = words[i].equals(words[last])  # then the result is in the cache anyway
        job[Job.STREAMING] = f.select(in_place, 0, job[Job.STREAMING])
    return f.larger(elements.value * plan[PlanField.PICOSECONDS] >> 10, 1)


def write_run_task(module: Module) -> Function:
    """Write `run_task(job, task)`, which calls the kernel on each tile of a task."""
    f = module.function("run_task", "void", "ptr", "i64")
    job, task = f.arguments
    plan, tiles, tasks = PlanView(job[Job.PLAN]), job[Job.TILES], job[Job.TASKS]
    words, sizes = f.allocate("i64", MAX_OPERANDS), f.allocate("i64", 3)
    with f.loop(task * tiles // tasks, (task + 1) * tiles // tasks) as tile:
        with f.loop(0, plan.operands) as i:
            words[i] = job[Job.WORDS][i] + plan.offsets[i] + task * plan.task_steps[i]
        rest = f.variable(tile)
        with f.loop(0, plan.axes) as axis:
            extent, count = plan.measure(job, axis)
            start = rest.value % count * plan.tile[axis]
            rest.value //= count
            sizes[f.smaller(axis, 2)] = f.smaller(plan.tile[axis], extent - start)
            with f.when(start.differs(0)), f.loop(0, plan.operands) as i:
                words[i] += start * plan.strides[axis * plan.operands + i]
        kernel = job[Job.PLAN][PlanField.KERNEL]
        f.call("void", kernel, words, sizes[0], sizes[1], plan.strides, job[Job.STREAMING])
    return f


def write_run_tasks(module: Module) -> Function:
    """Write `run_tasks(job, first, stop)`. A linear plan runs the whole range in one piece."""
    run_task, f = write_run_task(module), module.function("run_tasks", "void", "ptr", "i64", "i64")
    job, first, stop = f.arguments
    linear = job[Job.PLAN][PlanField.LINEAR].differs(0)
    with f.when(linear & (first < stop)):
        piece = PlanView(job[Job.PLAN]).tile[0]
        start, end = (task * job[Job.TILES] // job[Job.TASKS] * piece for task in (first, stop))
        end = f.smaller(end, job[Job.COLUMNS])
        aligned = f.smaller(start + _to_alignment(job, start), end)
        with f.when(aligned > start):
            run_columns(job, start, aligned)
        run_columns(job, aligned, end)
    with f.when(linear ^ 1), f.loop(first, stop) as task:
        f.call("void", run_task, job, task)
    with f.when(job[Job.STREAMING].differs(0)):
        f.write("fence seq_cst")  # non-temporal stores are not ordered otherwise
    return f


def _to_alignment(job: Value, start: Value) -> Value:
    """Count the elements before the result's next cache line, where streaming can start."""
    plan = PlanView(job[Job.PLAN])
    stride = plan.strides[plan.operands - 1]
    gap = ((job[Job.WORDS][plan.operands - 1] + start * stride) * -1) & 63
    return job.function.select(stride > 0, gap // job.function.larger(stride, 1), 0)


def run_columns(job: Value, start: Word, stop: Value) -> None:
    """Call the kernel of a linear plan on the columns from `start` to `stop`."""
    f, plan = job.function, PlanView(job[Job.PLAN])
    words = f.allocate("i64", MAX_OPERANDS)
    with f.loop(0, plan.operands) as i:
        words[i] = job[Job.WORDS][i] + plan.offsets[i] + plan.strides[i] * start
    kernel = job[Job.PLAN][PlanField.KERNEL]
    f.call("void", kernel, words, stop - start, 1, plan.strides, job[Job.STREAMING])


@contextmanager
def default_float_state(f: Function, isa: Isa) -> Iterator[None]:
    """Give every thread the same rounding, and hide the flags that discarded lanes raise."""
    if isa.architecture == "aarch64":
        control, status = f.call("i64", "aarch64.get.fpcr"), f.call("i64", "aarch64.get.fpsr")
        f.call("void", "aarch64.set.fpcr", 0)
        yield
        f.call("void", "aarch64.set.fpcr", control)
        f.call("void", "aarch64.set.fpsr", status)
        return
    saved, current = f.allocate("i32"), f.allocate("i32")
    f.call("void", "x86.sse.stmxcsr", saved)
    with f.when((saved.load("i32") & ~0x3F).differs(_DEFAULT_MXCSR)):
        current.store(f.constant(_DEFAULT_MXCSR, "i32"))
        f.call("void", "x86.sse.ldmxcsr", current)
    yield
    f.call("void", "x86.sse.stmxcsr", current)
    with f.when(current.load("i32").differs(saved.load("i32"))):  # writing it is slow
        f.call("void", "x86.sse.ldmxcsr", saved)
