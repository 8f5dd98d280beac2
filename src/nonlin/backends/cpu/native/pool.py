"""Runs a job's tasks on several threads.

Each thread has its own share of the tasks, so that repeated calls find their data in its cache,
and then steals from the others. The caller works too, and waits only for tasks in flight: a worker
that wakes late, or never, costs nothing. Waking one is a system call, so it happens only when the
job, or a run of jobs back to back, is long enough to repay it.
"""

import time
from enum import IntEnum

from nonlin.backends.cpu.native import placement
from nonlin.backends.cpu.native.abi import MAX_THREADS, SHARED_BYTES, PlanField, symbol
from nonlin.backends.cpu.native.tasks import Job, PlanView, default_float_state, write_run_task
from nonlin.codegen.llvm.builder import Function, Module, Value, Word
from nonlin.codegen.llvm.isa import Isa

# Times in nanoseconds.
_WORK_PER_THREAD = 2_000  # less than this is not worth handing to a spinning worker
_WORK_PER_HOST_THREAD = 3_000
_WORK_TO_WAKE = 150_000
_SPIN_ALONE = 4_000  # then a waiting thread yields its core to whoever else wants it
_SPIN = 100_000  # then a worker sleeps

_LINE = 16  # words; threads that write to one cache line slow each other
_SEAT = 3 * _LINE


class Pool(IntEnum):
    """The pool's words."""

    THREADS = 0  # the most that a job may use, the caller included
    TAKEN = _LINE  # one job at a time; other callers work alone
    STARTED = TAKEN + 1
    LAST_JOB_END = TAKEN + 2
    RECENT_WORK = TAKEN + 3
    JOB = 2 * _LINE  # null between jobs
    SERIAL = JOB + 1
    INSIDE = JOB + 2  # workers that may be reading the job
    SEATS = 3 * _LINE  # a `Seat` for each thread
    SIZE = SEATS + MAX_THREADS * _SEAT


class Seat(IntEnum):
    NEXT_TASK = 0
    ASLEEP = 8
    LOCK = 9  # a sleeping worker waits on this
    PLACEMENT = _LINE


class PoolWriter:
    """Writes `execute(plan, words, columns, host)`, which is called with the GIL held.

    `host` is null, or a `GOMP_parallel` whose threads stand in for ours.
    """

    def __init__(self, module: Module, isa: Isa, state: int) -> None:
        self._module, self._isa, self._state = module, isa, state
        self._run_task = write_run_task(module)
        self._work = self._write_work()
        self._worker = self._write_worker()
        self._guest = self._write_guest()
        self.execute = self._write_execute(self._write_pass())

    def _at(self, f: Function, field: Word) -> Value:
        return f.constant(self._state).word(field)

    def _seat(self, thread: Value) -> Value:
        return self._at(thread.function, thread * _SEAT + Pool.SEATS)

    def _pause(self, f: Function, since: Value) -> Value:
        """Wait a moment. Returns the time gone by."""
        x86 = self._isa.architecture == "x86_64"
        f.call("void", *(["x86.sse2.pause"] if x86 else ["aarch64.hint", f.constant(1, "i32")]))
        waited = _now(f) - since
        with f.when(waited > _SPIN_ALONE):
            f.call("i32", symbol("sched_yield"))
        return waited

    def _write_work(self) -> Function:
        f = self._module.function("work", "void", "ptr", "i64")
        job, thread = f.arguments
        threads, tasks = job[Job.THREADS], job[Job.TASKS]
        with default_float_state(f, self._isa), f.loop(0, threads) as turn:
            owner = (thread + turn) % threads
            counter, end = self._seat(owner), (owner + 1) * tasks // threads
            with f.repeat() as stop_if:
                left = end - counter.atomic_load()
                stop_if(left <= 0)
                # An atomic update waits for every earlier store, so take several tasks with each.
                count = (left + 3) >> 2
                first = counter.atomic("add", count)
                with f.loop(first, f.smaller(first + count, end)) as task:
                    f.call("void", self._run_task, job, task)
        return f

    def _write_worker(self) -> Function:
        f = self._module.function("worker", "void", "i64")
        (thread,) = f.arguments
        seat, serial = self._seat(thread), self._at(f, Pool.SERIAL)
        seen, idle_since = f.variable(0), f.variable(_now(f))
        with f.repeat():
            latest = serial.atomic_load()
            with f.when(latest.differs(seen.value)):
                seen.value = latest
                self._at(f, Pool.INSIDE).atomic("add", 1)
                job = self._at(f, Pool.JOB).atomic_load()
                with f.when(job.differs(0)), f.when(thread < job[Job.THREADS]):
                    f.call("void", self._work, job.pointer(), thread)
                    idle_since.value = _now(f)
                self._at(f, Pool.INSIDE).atomic("sub", 1)
            with f.when(self._pause(f, idle_since.value) > _SPIN):
                asleep = seat.word(Seat.ASLEEP)
                placement.note_before_sleep(seat.word(Seat.PLACEMENT))
                asleep.atomic("xchg", 1)
                # Whoever clears the flag first decides: we stay up, or a caller releases the lock.
                must_wait = f.variable(1)
                with f.when(serial.atomic_load().differs(latest)):
                    must_wait.value = asleep.atomic("xchg", 0) ^ 1
                with f.when(must_wait.value.differs(0)):
                    f.call("i32", symbol("PyThread_acquire_lock"), seat[Seat.LOCK], 1)
                    placement.lift_bar(seat.word(Seat.PLACEMENT))
                    idle_since.value = _now(f)
        return f

    def _write_guest(self) -> Function:
        f = self._module.function("guest", "void", "ptr")
        (job,) = f.arguments
        f.call("void", self._work, job, job.word(Job.ARRIVED).atomic("add", 1))
        return f

    def _write_execute(self, one_pass: Function) -> Function:
        f = self._module.function("execute", "void", "i64", "ptr", "i64", "i64")
        plan, words = f.arguments[:2]
        passes, end = plan[PlanField.PASSES], words.word(plan[PlanField.OPERANDS])
        with f.loop(0, passes) as number:
            with f.when(passes > 1):
                end[-2], end[-1] = number, f.allocate("i8", SHARED_BYTES).address()
            f.call("void", one_pass, *f.arguments)
        return f

    def _write_pass(self) -> Function:
        f = self._module.function("one_pass", "void", "i64", "ptr", "i64", "i64")
        plan, words, columns, host = f.arguments
        job = f.allocate("i64", Job.SIZE)
        job[Job.PLAN], job[Job.WORDS], job[Job.COLUMNS] = plan, words.address(), columns
        work = _size_up(job)
        with f.when(work < 2 * _WORK_PER_THREAD):
            self._alone(job)
            f.leave()
        interpreter = f.call("i64", symbol("PyEval_SaveThread"))
        share = f.select(host.equals(0), _WORK_PER_THREAD, _WORK_PER_HOST_THREAD)
        threads = f.smaller(self._at(f, Pool.THREADS).load("i64"), job[Job.TASKS])
        job[Job.THREADS] = threads = f.smaller(threads, work // share)
        shared, taken = f.variable(0), self._at(f, Pool.TAKEN)
        with f.when(threads > 1), f.when(taken.atomic("xchg", 1).equals(0)):
            self._share(job, work, host)
            taken.atomic("xchg", 0)
            shared.value = 1
        with f.when(shared.value.equals(0)):
            self._alone(job)
        f.call("void", symbol("PyEval_RestoreThread"), interpreter)
        return f

    def _alone(self, job: Value) -> None:
        f = job.function
        with default_float_state(f, self._isa), f.loop(0, job[Job.TASKS]) as task:
            f.call("void", self._run_task, job, task)

    def _share(self, job: Value, work: Value, host: Value) -> None:
        f, threads = job.function, job[Job.THREADS]
        with f.loop(0, threads) as thread:
            self._seat(thread)[Seat.NEXT_TASK] = thread * job[Job.TASKS] // threads
        with f.when(host.differs(0)):
            job[Job.ARRIVED] = 0
            f.call("void", host, f.reference(self._guest), job, 0, 0)  # 0: the team as it is
        with f.when(host.equals(0)):
            self._at(f, Pool.JOB).atomic("xchg", job.address())
            self._at(f, Pool.SERIAL).atomic("add", 1)
            recent, last_end = self._at(f, Pool.RECENT_WORK), self._at(f, Pool.LAST_JOB_END)
            pending = f.larger(recent[0] - (_now(f) - last_end[0]) // 2, 0) + work
            recent[0] = f.smaller(pending, _WORK_TO_WAKE)
            with f.when(pending >= _WORK_TO_WAKE):
                self._wake(f, threads)
            f.call("void", self._work, job, 0)
            self._at(f, Pool.JOB).atomic("xchg", 0)
            last_end[0] = since = _now(f)
            with f.repeat() as stop_if:
                stop_if(self._at(f, Pool.INSIDE).atomic_load().equals(0))
                self._pause(f, since)

    def _wake(self, f: Function, threads: Value) -> None:
        started = self._at(f, Pool.STARTED)
        with f.loop(1, threads) as thread:
            seat = self._seat(thread)
            with f.when(thread > started[0]):
                seat[Seat.LOCK] = lock = f.call("i64", symbol("PyThread_allocate_lock"))
                with f.when(lock.differs(0)):
                    f.call("i32", symbol("PyThread_acquire_lock"), lock, 0)
                    start = symbol("PyThread_start_new_thread")
                    f.call("i64", start, f.reference(self._worker), thread)
                started[0] = thread
            asleep = seat.word(Seat.ASLEEP)
            with f.when(asleep.atomic_load().equals(1)), f.when(asleep.atomic("xchg", 0).equals(1)):
                placement.bar_this_core(seat.word(Seat.PLACEMENT))
                f.call("void", symbol("PyThread_release_lock"), seat[Seat.LOCK])


def _size_up(job: Value) -> Value:
    """Count a job's tiles and tasks. Returns its work in nanoseconds."""
    f, plan = job.function, job[Job.PLAN]
    view, elements, tiles = PlanView(plan), f.variable(1), f.variable(1)
    with f.loop(0, view.axes) as axis:
        extent, count = view.measure(job, axis)
        elements.value *= extent
        tiles.value *= count
    job[Job.TILES], job[Job.TASKS] = tiles.value, f.smaller(tiles.value, plan[PlanField.MAX_TASKS])
    job[Job.STREAMING] = (elements.value >= plan[PlanField.STREAM_FROM]).cast("zext", "i64")
    return elements.value * plan[PlanField.PICOSECONDS] >> 10


def _now(f: Function) -> Value:
    timespec = f.allocate("i64", 2)
    f.call("i32", symbol("clock_gettime"), time.CLOCK_MONOTONIC, timespec)
    return timespec[0] * 10**9 + timespec[1]
