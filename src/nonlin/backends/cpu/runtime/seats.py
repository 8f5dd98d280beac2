"""Deals a job's tasks to the threads, which claim them from their seats.

A cache line takes as long to change cores as thousands of elements take to compute. So all that a
worker polls, claims and reports lies in one line, and in a short job it touches no other seat.
"""

from dataclasses import dataclass
from enum import IntEnum

from nonlin.backends.cpu.runtime.tasks import Job, default_float_state
from nonlin.codegen.llvm.builder import Function, Module, Value
from nonlin.codegen.llvm.isa import Isa

# Times in nanoseconds.
LONG_JOB = 20_000  # it lets go of the GIL, and its workers steal
_HEAD_START = 750  # the caller's, over a worker
_WORK_PER_CLAIM = 4_000  # at least

LINE = 16  # words; threads that write to one cache line slow each other
_LOW_HALF = 2**32 - 1


class Seat(IntEnum):
    """A thread's share of the job. Only who has claimed some of its tasks may read the job."""

    TASKS = 0  # the share's end in the high half, and its first unclaimed task in the low half
    UNFINISHED = 1
    JOB = 2
    WORDS = 3  # the job's, to prefetch
    GRAIN = 4  # the fewest tasks to claim
    REACH = 5  # how many seats the thread visits, its own first
    THREADS = 6
    ASLEEP = LINE
    LOCK = ASLEEP + 1  # a sleeping worker waits on this
    PLACEMENT = LOCK + 1
    SIZE = 3 * LINE


@dataclass(frozen=True)
class Seats:
    address: int

    def of(self, thread: Value) -> Value:
        return thread.function.constant(self.address).word(thread * Seat.SIZE)

    def write_work(self, module: Module, isa: Isa, run_tasks: Function) -> Function:
        """work(thread): claim and run tasks, from its own seat and then from those in reach."""
        f = module.function("work", "void", "i64")
        (thread,) = f.arguments
        reach, threads = self.of(thread)[Seat.REACH], self.of(thread)[Seat.THREADS]
        with default_float_state(f, isa), f.loop(0, reach) as turn, f.repeat() as stop_if:
            seat = self.of((thread + turn) % threads)
            left = unclaimed(seat.atomic_load())
            stop_if(left <= 0)
            for field in (Seat.JOB, Seat.WORDS):
                _prefetch(seat[field])
            count = _claim(left, seat[Seat.GRAIN])
            found = seat.atomic("add", count)
            first, count = found & _LOW_HALF, f.smaller(count, unclaimed(found))
            stop_if(count <= 0)
            f.call("void", run_tasks, seat[Seat.JOB].pointer(), first, first + count)
            unfinished = seat.word(Seat.UNFINISHED).atomic("sub", count)
            stop_if(unfinished.equals(count))
        return f

    def deal(self, job: Value, work: Value, extra: Value, taken: Value) -> None:
        """The first seat gets `extra` tasks more than the others, less the first `taken`."""
        f, threads = job.function, job[Job.THREADS]
        with f.loop(0, threads) as turn:
            thread = threads - 1 - turn
            first, end = (_share_start(job, extra, thread + i) for i in (0, 1))
            seat, first = self.of(thread), f.select(thread.equals(0), taken, first)
            seat[Seat.UNFINISHED], seat[Seat.THREADS] = end - first, threads
            seat[Seat.JOB], seat[Seat.WORDS] = job.address(), job[Job.WORDS]
            seat[Seat.GRAIN] = _tasks_in(_WORK_PER_CLAIM, job, work)
            seat[Seat.REACH] = f.select(thread.equals(0) | (work >= LONG_JOB), threads, 1)
            _publish(seat, end << 32 | first)

    def deal_with_head_start(self, job: Value, work: Value) -> Value:
        """Gives how many tasks, from the first on, the caller has taken without a claim.

        An atomic claim would first wait until the seats' lines had come from the workers' cores.
        """
        f, extra = job.function, _tasks_in(_HEAD_START, job, work)
        own = _share_start(job, extra, f.constant(1))
        taken = _claim(own, _tasks_in(_WORK_PER_CLAIM, job, work))
        self.deal(job, work, extra, taken)
        return taken


def unclaimed(tasks: Value) -> Value:
    return (tasks >> 32) - (tasks & _LOW_HALF)


def _claim(left: Value, grain: Value) -> Value:
    """An atomic update waits for every earlier store, so each takes several tasks."""
    return left.function.smaller(left.function.larger((left + 3) >> 2, grain), left)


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
