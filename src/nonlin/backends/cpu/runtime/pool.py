"""Runs a job's tasks on several threads.

Each thread has its own share of the tasks, so that repeated calls find their data in its cache,
and then steals from the others. The caller works too, and waits only for tasks in flight: a worker
that wakes late, or never, costs nothing.

Workers join only a long job, or a long run of jobs back to back. Waking one is a system call, and
data that the caller has touched in between would take longer to change cores than to compute.
"""

import time
from enum import IntEnum

from nonlin.backends.cpu.runtime import placement
from nonlin.backends.cpu.runtime.abi import MAX_THREADS, SHARED_BYTES, PlanField, symbol
from nonlin.backends.cpu.runtime.seats import LINE, LONG_JOB, Seat, Seats, unclaimed
from nonlin.backends.cpu.runtime.tasks import (
    Job,
    default_float_state,
    run_columns,
    size_up,
    write_run_tasks,
)
from nonlin.codegen.llvm.builder import Function, Module, Value, Word
from nonlin.codegen.llvm.isa import Isa

# Times in nanoseconds.
_WORK_PER_THREAD = 1_500  # less than this is not worth handing to a spinning worker
_WORK_PER_HOST_THREAD = 3_000
_WORK_TO_SHARE = 150_000
_FREE_GAP, _GAP_WEIGHT = 1_000, 4  # a longer gap between jobs cancels this many times its work
_SPIN_ALONE = 4_000  # then a waiting thread yields its core to whoever else wants it
_SPIN = 100_000  # then a worker sleeps

_HOST_GRAIN = 32768  # elements: PyTorch's operators leave any more in several cores' caches


class Pool(IntEnum):
    """The pool's words."""

    THREADS = 0  # the most that a job may use, the caller included
    HOST_NUMBER = 1  # the host's `omp_get_thread_num`: a thread gets the same share each time
    TAKEN = LINE  # under the GIL: one job at a time, and other callers work alone
    STARTED = TAKEN + 1
    LAST_JOB_END = TAKEN + 2
    RECENT_WORK = TAKEN + 3
    SEATS = 2 * LINE  # a `Seat` for each thread
    SIZE = SEATS + MAX_THREADS * Seat.SIZE


class PoolWriter:
    """Writes `execute(plan, words, columns, omp_parallel)`, which is called with the GIL held.

    `omp_parallel` is null, or a `GOMP_parallel` whose threads stand in for ours.
    """

    def __init__(self, module: Module, isa: Isa, state: int) -> None:
        self._module, self._isa, self._state = module, isa, state
        self._run_tasks = write_run_tasks(module)
        self._seats = Seats(state + 8 * Pool.SEATS)
        self._work = self._seats.write_work(module, isa, self._run_tasks)
        self._worker = self._write_worker()
        self._guest = self._write_guest()
        self.execute = self._write_execute(self._write_pass())

    def _at(self, f: Function, field: Word) -> Value:
        return f.constant(self._state).word(field)

    def _pause(self, f: Function, since: Value) -> Value:
        """Wait a moment. Returns the time gone by."""
        x86 = self._isa.architecture == "x86_64"
        f.call("void", *(["x86.sse2.pause"] if x86 else ["aarch64.hint", f.constant(1, "i32")]))
        waited = _now(f) - since
        with f.when(waited > _SPIN_ALONE):
            f.call("i32", symbol("sched_yield"))
        return waited

    def _write_worker(self) -> Function:
        f = self._module.function("worker", "void", "i64")
        (thread,) = f.arguments
        seat, idle_since = self._seats.of(thread), f.variable(_now(f))
        placement.note_thread(seat.word(Seat.PLACEMENT))
        with f.repeat():
            with f.when(unclaimed(seat.atomic_load()) > 0):
                f.call("void", self._work, thread)
                idle_since.value = _now(f)
            with f.when(self._pause(f, idle_since.value) > _SPIN):
                asleep = seat.word(Seat.ASLEEP)
                asleep.atomic("xchg", 1)
                # Whoever clears the flag first decides: we stay up, or a caller releases the lock.
                must_wait = f.variable(1)
                with f.when(unclaimed(seat.atomic_load()) > 0):
                    must_wait.value = asleep.atomic("xchg", 0) ^ 1
                with f.when(must_wait.value.differs(0)):
                    f.call("i32", symbol("PyThread_acquire_lock"), seat[Seat.LOCK], 1)
                    placement.lift_bar(seat.word(Seat.PLACEMENT))
                    idle_since.value = _now(f)
        return f

    def _write_guest(self) -> Function:
        f = self._module.function("guest", "void", "ptr")
        (job,) = f.arguments
        number = f.call("i32", self._at(f, Pool.HOST_NUMBER)[0]).cast("zext", "i64")
        with f.when(number < job[Job.THREADS]):  # the team may be larger than our cap
            f.call("void", self._work, number)
        return f

    def _write_execute(self, one_pass: Function) -> Function:
        f = self._module.function("execute", "void", "i64", "ptr", "i64", "i64")
        several = f.arguments[0][PlanField.PASSES] > 1
        chosen = (f.reference(each).address() for each in (self._write_passes(one_pass), one_pass))
        f.call("void", f.select(several, *chosen), *f.arguments)
        return f

    def _write_passes(self, one_pass: Function) -> Function:
        """A function apart, so that no other plan has its large frame."""
        f = self._module.function("passes", "void", "i64", "ptr", "i64", "i64")
        plan, words = f.arguments[:2]
        end = words.word(plan[PlanField.OPERANDS])
        with f.loop(0, plan[PlanField.PASSES]) as number:
            end[-2], end[-1] = number, f.allocate("i8", SHARED_BYTES).address()
            f.call("void", one_pass, *f.arguments)
        return f

    def _write_pass(self) -> Function:
        f = self._module.function("one_pass", "void", "i64", "ptr", "i64", "i64")
        plan, words, columns, omp_parallel = f.arguments
        job = f.allocate("i64", Job.SIZE)
        job[Job.PLAN], job[Job.WORDS], job[Job.COLUMNS] = plan, words.address(), columns
        brief = columns * plan[PlanField.PICOSECONDS] < 2 * _WORK_PER_THREAD << 10
        brief &= omp_parallel.equals(0) | (columns <= _HOST_GRAIN)
        with f.when(brief & plan[PlanField.LINEAR].differs(0)):
            job[Job.STREAMING] = 0
            with default_float_state(f, self._isa):
                run_columns(job, 0, columns)
            f.leave()
        work, interpreter = size_up(job), f.variable(0)
        job[Job.THREADS] = threads = self._threads_for(job, work, omp_parallel)
        taken, own_pool = self._at(f, Pool.TAKEN), (threads > 1) & omp_parallel.equals(0)
        pays = f.variable(threads > 1)
        with f.when(own_pool):
            pays.value = self._add_recent(work) >= _WORK_TO_SHARE
        shared = pays.value & taken[0].equals(0)
        with f.when(shared):
            taken[0] = 1
        with f.when(work >= LONG_JOB):
            interpreter.value = f.call("i64", symbol("PyEval_SaveThread"))
        with f.when(shared & omp_parallel.equals(0)):
            self._share(job, work)
        with f.when(shared & omp_parallel.differs(0)):
            self._borrow(job, work, omp_parallel)
        with f.when(shared ^ 1), default_float_state(f, self._isa):
            f.call("void", self._run_tasks, job, 0, job[Job.TASKS])
        with f.when(interpreter.value.differs(0)):
            f.call("void", symbol("PyEval_RestoreThread"), interpreter.value)
        with f.when(shared):
            taken[0] = 0
        with f.when(own_pool):
            self._at(f, Pool.LAST_JOB_END)[0] = _now(f)
        return f

    def _threads_for(self, job: Value, work: Value, omp_parallel: Value) -> Value:
        f = job.function
        as_the_host = (job[Job.ELEMENTS] + (_HOST_GRAIN - 1)) // _HOST_GRAIN
        borrowed = f.larger(work // _WORK_PER_HOST_THREAD, as_the_host)
        wanted = f.select(omp_parallel.equals(0), work // _WORK_PER_THREAD, borrowed)
        return f.smaller(f.smaller(self._at(f, Pool.THREADS)[0], job[Job.TASKS]), wanted)

    def _add_recent(self, work: Value) -> Value:
        """Gives the work of this job and of those that led up to it."""
        f = work.function
        recent, last_end = self._at(f, Pool.RECENT_WORK), self._at(f, Pool.LAST_JOB_END)
        gap = f.larger(_now(f) - last_end[0] - _FREE_GAP, 0)
        pending = f.larger(recent[0] - gap * _GAP_WEIGHT, 0) + work
        recent[0] = f.smaller(pending, 2 * _WORK_TO_SHARE)
        return pending

    def _borrow(self, job: Value, work: Value, omp_parallel: Value) -> None:
        f = job.function
        self._seats.deal(job, work, f.constant(0), f.constant(0))
        f.call("void", omp_parallel, f.reference(self._guest), job, 0, 0)  # 0: the team as it is
        self._wait(job)  # a worker of ours that was still awake may have joined in

    def _share(self, job: Value, work: Value) -> None:
        f, threads = job.function, job[Job.THREADS]
        taken = self._seats.deal_with_head_start(job, work)
        self._wake(f, threads)
        with default_float_state(f, self._isa):
            f.call("void", self._run_tasks, job, 0, taken)
        f.call("void", self._work, 0)
        self._wait(job)

    def _wait(self, job: Value) -> None:
        f, since = job.function, _now(job.function)
        with f.loop(0, job[Job.THREADS]) as thread, f.repeat() as stop_if:
            stop_if(self._seats.of(thread).word(Seat.UNFINISHED).atomic_load().equals(0))
            self._pause(f, since)

    def _wake(self, f: Function, threads: Value) -> None:
        started = self._at(f, Pool.STARTED)
        with f.loop(1, threads) as thread:
            seat = self._seats.of(thread)
            with f.when(thread > started[0]):
                seat[Seat.LOCK] = lock = f.call("i64", symbol("PyThread_allocate_lock"))
                with f.when(lock.differs(0)):
                    f.call("i32", symbol("PyThread_acquire_lock"), lock, 0)
                    # CPython's own way would give it whatever `threading.stack_size` says.
                    handle, worker = f.allocate("i64"), f.reference(self._worker)
                    f.call("i32", symbol("pthread_create"), handle, 0, worker, thread)
                started[0] = thread
            asleep = seat.word(Seat.ASLEEP)
            with f.when(asleep.atomic_load().equals(1)), f.when(asleep.atomic("xchg", 0).equals(1)):
                placement.bar_this_core(seat.word(Seat.PLACEMENT))
                f.call("void", symbol("PyThread_release_lock"), seat[Seat.LOCK])


def _now(f: Function) -> Value:
    timespec = f.allocate("i64", 2)
    f.call("i32", symbol("clock_gettime"), time.CLOCK_MONOTONIC, timespec)
    return timespec[0] * 10**9 + timespec[1]
