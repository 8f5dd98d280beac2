"""Deals a job's tasks to the threads' work queues, from which the threads claim them.

A cache line takes as long to change cores as thousands of elements take to compute. So all that a
worker polls, claims and reports lies in one line, and in a short job it reads no other queue.
"""

from dataclasses import dataclass
from enum import IntEnum

from nonlin.backends.cpu.runtime.tasks import Job, default_float_state
from nonlin.codegen.llvm.builder import Function, Module, Value
from nonlin.codegen.llvm.isa import Isa

# Times in nanoseconds.
LONG_JOB = 20_000  # a job this long releases the GIL, and its workers steal
_HEAD_START = 750  # how much earlier than a worker the caller starts
_WORK_PER_CLAIM = 4_000  # at least

LINE = 16  # words; threads that write to one cache line slow each other
_LOW_HALF = 2**32 - 1


class Queue(IntEnum):
    """The words of a thread's queue. A thread may read the job only while it holds a task."""

    TASKS = 0  # the share's end in the high half, and its first unclaimed task in the low half
    UNFINISHED = 1
    JOB = 2
    WORDS = 3  # the job's, to prefetch
    GRAIN = 4  # the fewest tasks to claim
    REACH = 5  # how many queues the thread visits, its own first
    THREADS = 6
    ASLEEP = LINE
    LOCK = ASLEEP + 1  # a sleeping worker waits on this
    AFFINITY = LOCK + 1  # the words of an `os_calls.Affinity`
    SIZE = 3 * LINE


@dataclass(frozen=True)
class WorkQueues:
    """The queues of all threads, which lie one after another from `address`."""

    address: int

    def of(self, thread: Value) -> Value:
        return thread.function.constant(self.address).word(thread * Queue.SIZE)

    def write_work(self, module: Module, isa: Isa, run_tasks: Function) -> Function:
        """Write `work(thread)`, which runs tasks from its own queue and then steals others."""
        f = module.function("work", "void", "i64")
        (thread,) = f.arguments
        reach, threads = self.of(thread)[Queue.REACH], self.of(thread)[Queue.THREADS]
        with default_float_state(f, isa), f.loop(0, reach) as turn, f.repeat() as stop_if:
            queue = self.of((thread + turn) % threads)
            left = unclaimed(queue.atomic_load())
            stop_if(left <= 0)
            for field in (Queue.JOB, Queue.WORDS):
                _prefetch(queue[field])
            count = _claim(left, queue[Queue.GRAIN])
            found = queue.atomic("add", count)
            first, count = found & _LOW_HALF, f.smaller(count, unclaimed(found))
            stop_if(count <= 0)
            f.call("void", run_tasks, queue[Queue.JOB].pointer(), first, first + count)
            unfinished = queue.word(Queue.UNFINISHED).atomic("sub", count)
            stop_if(unfinished.equals(count))
        return f

    def deal(self, job: Value, work: Value, extra: Value, taken: Value) -> None:
        """Fill the queues. The first gets `extra` more tasks, of which `taken` are gone."""
        f, threads = job.function, job[Job.THREADS]
        with f.loop(0, threads) as turn:
            thread = threads - 1 - turn
            first, end = (_share_start(job, extra, thread + i) for i in (0, 1))
            queue, first = self.of(thread), f.select(thread.equals(0), taken, first)
            queue[Queue.UNFINISHED], queue[Queue.THREADS] = end - first, threads
            queue[Queue.JOB], queue[Queue.WORDS] = job.address(), job[Job.WORDS]
            queue[Queue.GRAIN] = _tasks_in(_WORK_PER_CLAIM, job, work)
            queue[Queue.REACH] = f.select(thread.equals(0) | (work >= LONG_JOB), threads, 1)
            queue.publish(end << 32 | first)

    def deal_with_head_start(self, job: Value, work: Value) -> Value:
        """Fill the queues, and return how many of the first tasks the caller keeps unclaimed.

        An atomic claim would first wait until the queues' lines had come from the workers' cores.
        """
        f, extra = job.function, _tasks_in(_HEAD_START, job, work)
        own = _share_start(job, extra, f.constant(1))
        taken = _claim(own, _tasks_in(_WORK_PER_CLAIM, job, work))
        self.deal(job, work, extra, taken)
        return taken


def unclaimed(tasks: Value) -> Value:
    return (tasks >> 32) - (tasks & _LOW_HALF)


def _claim(left: Value, grain: Value) -> Value:
    """Choose how many tasks to claim: several, since an atomic update waits for earlier stores."""
    return left.function.smaller(left.function.larger((left + 3) >> 2, grain), left)


def _tasks_in(nanoseconds: int, job: Value, work: Value) -> Value:
    return job[Job.TASKS] * nanoseconds // work


def _share_start(job: Value, extra: Value, thread: Value) -> Value:
    return extra + thread * (job[Job.TASKS] - extra) // job[Job.THREADS]


def _prefetch(address: Value) -> None:
    flags = (address.function.constant(flag, "i32") for flag in (0, 3, 1))
    address.function.call("void", "prefetch.p0", address.pointer(), *flags)
