"""Runs a job's tasks on several threads.

Each thread has its own share of the tasks, so that repeated calls find their data in its cache,
and then steals from the others. The caller works too, and waits only for tasks in flight: a worker
that wakes late, or never, costs nothing. Waking one is a system call, so it happens only when the
job, or a run of jobs back to back, is long enough to repay it.

A cache line takes as long to change cores as thousands of elements take to compute. So all that a
worker polls, claims and reports lies in one line, and in a short job it touches no other seat.
"""

import time
from enum import IntEnum

from nonlin.backends.cpu.native import placement
from nonlin.backends.cpu.native.abi import MAX_THREADS, SHARED_BYTES, PlanField, symbol
from nonlin.backends.cpu.native.tasks import (
    Job,
    PlanView,
    default_float_state,
    run_columns,
    write_run_tasks,
)
from nonlin.codegen.llvm.builder import Function, Module, Value, Word
from nonlin.codegen.llvm.isa import Isa

# Times in nanoseconds.
_WORK_PER_THREAD = 1_500  # less than this is not worth handing to a spinning worker
_WORK_PER_HOST_THREAD = 3_000
_HEAD_START = 750  # the caller's, over a worker
_WORK_PER_CLAIM = 4_000  # at least
_LONG_JOB = 20_000  # it lets go of the GIL, and its workers steal
_WORK_TO_WAKE = 150_000
_SPIN_ALONE = 4_000  # then a waiting thread yields its core to whoever else wants it
_SPIN = 100_000  # then a worker sleeps

_LINE = 16  # words; threads that write to one cache line slow each other
_SEAT = 3 * _LINE
_LOW_HALF = 2**32 - 1


class Pool(IntEnum):
    """The pool's words."""

    THREADS = 0  # the most that a job may use, the caller included
    HOST_NUMBER = 1  # the host's `omp_get_thread_num`: a thread gets the same share each time
    TAKEN = _LINE  # under the GIL: one job at a time, and other callers work alone
    STARTED = TAKEN + 1
    LAST_JOB_END = TAKEN + 2
    RECENT_WORK = TAKEN + 3
    SEATS = 2 * _LINE  # a `Seat` for each thread
    SIZE = SEATS + MAX_THREADS * _SEAT


class Seat(IntEnum):
    """A thread's share of the job. Only who has claimed some of its tasks may read the job."""

    TASKS = 0  # the share's end in the high half, and its first unclaimed task in the low half
    UNFINISHED = 1
    JOB = 2
    WORDS = 3  # the job's, to prefetch
    GRAIN = 4  # the fewest tasks to claim
    REACH = 5  # how many seats the thread visits, its own first
    THREADS = 6
    ASLEEP = _LINE
    LOCK = ASLEEP + 1  # a sleeping worker waits on this
    PLACEMENT = LOCK + 1


class PoolWriter:
    """Writes `execute(plan, words, columns, host)`, which is called with the GIL held.

    `host` is null, or a `GOMP_parallel` whose threads stand in for ours.
    """

    def __init__(self, module: Module, isa: Isa, state: int) -> None:
        self._module, self._isa, self._state = module, isa, state
        self._run_tasks = write_run_tasks(module)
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
        f = self._module.function("work", "void", "i64")
        (thread,) = f.arguments
        reach, threads = self._seat(thread)[Seat.REACH], self._seat(thread)[Seat.THREADS]
        with default_float_state(f, self._isa), f.loop(0, reach) as turn, f.repeat() as stop_if:
            seat = self._seat((thread + turn) % threads)
            left = _unclaimed(seat.atomic_load())
            stop_if(left <= 0)
            for field in (Seat.JOB, Seat.WORDS):
                _prefetch(seat[field])
            count = _claim(left, seat[Seat.GRAIN])
            found = seat.atomic("add", count)
            first, count = found & _LOW_HALF, f.smaller(count, _unclaimed(found))
            stop_if(count <= 0)
            f.call("void", self._run_tasks, seat[Seat.JOB].pointer(), first, first + count)
            unfinished = seat.word(Seat.UNFINISHED).atomic("sub", count)
            stop_if(unfinished.equals(count))
        return f

    def _write_worker(self) -> Function:
        f = self._module.function("worker", "void", "i64")
        (thread,) = f.arguments
        seat, idle_since = self._seat(thread), f.variable(_now(f))
        with f.repeat():
            with f.when(_unclaimed(seat.atomic_load()) > 0):
                f.call("void", self._work, thread)
                idle_since.value = _now(f)
            with f.when(self._pause(f, idle_since.value) > _SPIN):
                asleep = seat.word(Seat.ASLEEP)
                placement.note_before_sleep(seat.word(Seat.PLACEMENT))
                asleep.atomic("xchg", 1)
                # Whoever clears the flag first decides: we stay up, or a caller releases the lock.
                must_wait = f.variable(1)
                with f.when(_unclaimed(seat.atomic_load()) > 0):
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
        f.call("void", self._work, number % job[Job.THREADS])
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
        brief = columns * plan[PlanField.PICOSECONDS] < 2 * _WORK_PER_THREAD << 10
        with f.when(brief & plan[PlanField.LINEAR].differs(0)):
            job[Job.STREAMING] = 0
            with default_float_state(f, self._isa):
                run_columns(job, 0, columns)
            f.leave()
        work, interpreter = _size_up(job), f.variable(0)
        share = f.select(host.equals(0), _WORK_PER_THREAD, _WORK_PER_HOST_THREAD)
        threads = f.smaller(self._at(f, Pool.THREADS)[0], job[Job.TASKS])
        job[Job.THREADS] = threads = f.smaller(threads, work // share)
        taken = self._at(f, Pool.TAKEN)
        shared = (threads > 1) & taken[0].equals(0)
        with f.when(shared):
            taken[0] = 1
        with f.when(work >= _LONG_JOB):
            interpreter.value = f.call("i64", symbol("PyEval_SaveThread"))
        with f.when(shared & host.equals(0)):
            self._share(job, work)
        with f.when(shared & host.differs(0)):
            self._borrow(job, work, host)
        with f.when(shared ^ 1), default_float_state(f, self._isa):
            f.call("void", self._run_tasks, job, 0, job[Job.TASKS])
        with f.when(interpreter.value.differs(0)):
            f.call("void", symbol("PyEval_RestoreThread"), interpreter.value)
        with f.when(shared):
            taken[0] = 0
        return f

    def _borrow(self, job: Value, work: Value, host: Value) -> None:
        f = job.function
        self._deal(job, work, f.constant(0), f.constant(0))
        f.call("void", host, f.reference(self._guest), job, 0, 0)  # 0: the team as it is
        self._wait(job, _now(f))  # a worker of ours that was still awake may have joined in

    def _deal(self, job: Value, work: Value, extra: Value, taken: Value) -> None:
        """The first seat gets `extra` tasks more than the others, less the first `taken`."""
        f, threads = job.function, job[Job.THREADS]
        with f.loop(0, threads) as turn:
            thread = threads - 1 - turn
            first, end = (_share_start(job, extra, thread + i) for i in (0, 1))
            seat, first = self._seat(thread), f.select(thread.equals(0), taken, first)
            seat[Seat.UNFINISHED], seat[Seat.THREADS] = end - first, threads
            seat[Seat.JOB], seat[Seat.WORDS] = job.address(), job[Job.WORDS]
            seat[Seat.GRAIN] = _tasks_in(_WORK_PER_CLAIM, job, work)
            seat[Seat.REACH] = f.select(thread.equals(0) | (work >= _LONG_JOB), threads, 1)
            _publish(seat, end << 32 | first)

    def _share(self, job: Value, work: Value) -> None:
        f, threads = job.function, job[Job.THREADS]
        extra = _tasks_in(_HEAD_START, job, work)
        # An atomic claim would first wait until the seats' lines had come from the workers' cores.
        own = _share_start(job, extra, f.constant(1))
        taken = f.smaller(_claim(own, _tasks_in(_WORK_PER_CLAIM, job, work)), own)
        self._deal(job, work, extra, taken)
        recent, last_end = self._at(f, Pool.RECENT_WORK), self._at(f, Pool.LAST_JOB_END)
        pending = f.larger(recent[0] - (_now(f) - last_end[0]) // 2, 0) + work
        recent[0] = f.smaller(pending, _WORK_TO_WAKE)
        with f.when(pending >= _WORK_TO_WAKE):
            self._wake(f, threads)
        with default_float_state(f, self._isa):
            f.call("void", self._run_tasks, job, 0, taken)
        f.call("void", self._work, 0)
        last_end[0] = since = _now(f)
        self._wait(job, since)

    def _wait(self, job: Value, since: Value) -> None:
        f = job.function
        with f.loop(0, job[Job.THREADS]) as thread, f.repeat() as stop_if:
            stop_if(self._seat(thread).word(Seat.UNFINISHED).atomic_load().equals(0))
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


def _unclaimed(tasks: Value) -> Value:
    return (tasks >> 32) - (tasks & _LOW_HALF)


def _claim(left: Value, grain: Value) -> Value:
    """An atomic update waits for every earlier store, so each takes several tasks."""
    return left.function.larger((left + 3) >> 2, grain)


def _tasks_in(nanoseconds: int, job: Value, work: Value) -> Value:
    return job[Job.TASKS] * nanoseconds // work


def _share_start(job: Value, extra: Value, thread: Value) -> Value:
    return extra + thread * (job[Job.TASKS] - extra) // job[Job.THREADS]


def _publish(place: Value, value: Value) -> None:
    """Store after all earlier stores, and go on without waiting for any of them."""
    place.function.write(f"store atomic {value}, {place} release, align 8")


def _prefetch(address: Value) -> None:
    flags = (address.function.constant(flag, "i32") for flag in (0, 3, 1))
    address.function.call("void", "prefetch.p0", address.pointer(), *flags)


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
    words, last = job[Job.WORDS], view.operands - 1
    with f.when(plan[PlanField.LINEAR].differs(0)), f.loop(0, last) as i:
        in_place = words[i].equals(words[last])  # its lines are in the cache anyway
        job[Job.STREAMING] = f.select(in_place, 0, job[Job.STREAMING])
    return elements.value * plan[PlanField.PICOSECONDS] >> 10


def _now(f: Function) -> Value:
    timespec = f.allocate("i64", 2)
    f.call("i32", symbol("clock_gettime"), time.CLOCK_MONOTONIC, timespec)
    return timespec[0] * 10**9 + timespec[1]
