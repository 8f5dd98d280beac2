"""Writes the thread pool, which runs a job's tasks on several threads.

Each thread has its own share of the tasks, so that repeated calls find their data in its cache,
and then steals from the others. The caller works too, and waits only for tasks in flight, so a
worker that wakes late, or never, costs nothing.

Threads are used once a call, or a burst of calls, has about 150 µs of work. Waking a worker is a
system call, and data that the caller has just touched is slow to move to another core.
"""

from enum import IntEnum

from nonlin.backends.cpu.runtime.abi import MAX_THREADS, SHARED_BYTES, PlanField
from nonlin.backends.cpu.runtime.objects import api, call, drop, integer
from nonlin.backends.cpu.runtime.os_calls import (
    SPIN_BEFORE_YIELDING,
    Affinity,
    now,
    pause,
    start_thread,
)
from nonlin.backends.cpu.runtime.tasks import (
    Job,
    default_float_state,
    run_columns,
    size_up,
    write_run_tasks,
)
from nonlin.backends.cpu.runtime.work_queue import LINE, LONG_JOB, Queue, WorkQueues, unclaimed
from nonlin.codegen.llvm.builder import Function, Module, Value, Variable, Word
from nonlin.codegen.llvm.isa import Isa

# An `omp_parallel` for a library whose thread count applies, but that has no threads to lend.
NO_OPENMP = 1

# Times in nanoseconds.
_WORK_PER_THREAD = 1_500  # less than this is not worth handing to a spinning worker
_WORK_PER_OPENMP_THREAD = 3_000
_WORK_TO_SHARE = 150_000
_FREE_GAP, _GAP_WEIGHT = 1_000, 4  # a longer gap between jobs cancels this many times its work
_SPIN = 100_000  # an idle worker then sleeps
_LOST_CORE, _CROWDED_FOR = 500_000, 100_000_000  # see `_has_idled_enough`

_OPENMP_GRAIN = 32768  # elements: PyTorch's operators leave any more in several cores' caches


class Pool(IntEnum):
    """The words of the pool's state."""

    THREADS = 0  # the most that a job may use, including the caller
    OPENMP_COUNT = 1  # these two are described by `loader.accept_openmp`
    OPENMP_NUMBER = 2
    TAKEN = LINE  # the pool runs one job at a time, and other callers work alone
    STARTED = TAKEN + 1  # the number of workers
    LAST_JOB_END = TAKEN + 2  # these two only guide the choice of threads, so races do no harm
    RECENT_WORK = TAKEN + 3
    QUEUES = 2 * LINE  # a `Queue` for each thread
    SIZE = QUEUES + MAX_THREADS * Queue.SIZE


class PoolWriter:
    """Writes `execute(plan, words, columns, omp_parallel)`, for a caller that is a Python thread.

    `omp_parallel` is 0 for our own threads, `NO_OPENMP`, or the address of a `GOMP_parallel`
    whose threads then stand in for ours.
    """

    def __init__(self, module: Module, isa: Isa, state: int) -> None:
        self._module, self._isa, self._state = module, isa, state
        self._run_tasks = write_run_tasks(module)
        self._queues = WorkQueues(state + 8 * Pool.QUEUES)
        self._work = self._queues.write_work(module, isa, self._run_tasks)
        self._worker = self._write_worker()
        self._openmp_worker = self._write_openmp_worker()
        self.execute = self._write_execute(self._write_pass())

    def _at(self, f: Function, field: Word) -> Value:
        return f.constant(self._state).word(field)

    def _write_worker(self) -> Function:
        f = self._module.function("worker", "void", "i64")
        (thread,) = f.arguments
        queue, idle_since = self._queues.of(thread), f.variable(now(f))
        affinity = Affinity(queue.word(Queue.AFFINITY))
        affinity.note_thread()
        crowded_until = f.variable(0)
        with f.repeat():
            with f.when(unclaimed(queue.atomic_load()) > 0):
                f.call("void", self._work, thread)
                idle_since.value = now(f)
            with f.when(self._has_idled_enough(idle_since.value, crowded_until)):
                asleep = queue.word(Queue.ASLEEP)
                asleep.atomic("xchg", 1)
                # Whoever clears the flag first decides: we stay up, or a caller releases the lock.
                must_wait = f.variable(1)
                with f.when(unclaimed(queue.atomic_load()) > 0):
                    must_wait.value = asleep.atomic("xchg", 0) ^ 1
                with f.when(must_wait.value.differs(0)):
                    api(f, "PyThread_acquire_lock", queue[Queue.LOCK], 1, returns="i32")
                    affinity.restore()
                    idle_since.value = now(f)
        return f

    def _has_idled_enough(self, since: Value, crowded_until: Variable) -> Value:
        """Emit one turn of an idle worker's wait. Return whether it should now go to sleep.

        BLAS and OpenMP workers spin for milliseconds after their own work. A worker that yields to
        one loses its core for a whole time slice, and calls get one thread meanwhile. But a worker
        that is woken from sleep takes the core at once. So after one such loss, it stops yielding.
        """
        f, start = since.function, now(since.function)
        is_crowded = start < crowded_until.value
        tired = start - since > f.select(is_crowded, SPIN_BEFORE_YIELDING, _SPIN)
        with f.when(tired ^ 1):
            pause(f, self._isa, since)
            with f.when(now(f) - start > _LOST_CORE):
                crowded_until.value = start + _CROWDED_FOR
        return tired

    def _write_openmp_worker(self) -> Function:
        """A borrowed thread goes by its OpenMP number, so that it gets the same share each time."""
        f = self._module.function("openmp_worker", "void", "ptr")
        (job,) = f.arguments
        number = f.call("i32", self._at(f, Pool.OPENMP_NUMBER)[0]).cast("zext", "i64")
        with f.when(number < job[Job.THREADS]):  # the team may be larger than the job needs
            f.call("void", self._work, number)
        return f

    def _write_execute(self, one_pass: Function) -> Function:
        f = self._module.function("execute", "void", "i64", "ptr", "i64", "i64")
        several = f.arguments[0][PlanField.PASSES] > 1
        chosen = (f.reference(each).address() for each in (self._write_passes(one_pass), one_pass))
        f.call("void", f.select(several, *chosen), *f.arguments)
        return f

    def _write_passes(self, one_pass: Function) -> Function:
        """This is a function of its own, so that plans with one pass do not get its large frame."""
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
        with f.when(columns.equals(0)):  # an empty tensor has no memory for a kernel to read
            f.leave()
        job = f.allocate("i64", Job.SIZE)
        job[Job.PLAN], job[Job.WORDS], job[Job.COLUMNS] = plan, words.address(), columns
        borrows = (omp_parallel > NO_OPENMP) & self._at(f, Pool.OPENMP_NUMBER)[0].differs(0)
        brief = columns * plan[PlanField.PICOSECONDS] < 2 * _WORK_PER_THREAD << 10
        brief &= (borrows ^ 1) | (columns <= _OPENMP_GRAIN)
        with f.when(brief & plan[PlanField.LINEAR].differs(0)):
            job[Job.STREAMING] = 0
            with default_float_state(f, self._isa):
                run_columns(job, 0, columns)
            f.leave()

        work, interpreter = size_up(job), f.variable(0)
        job[Job.THREADS] = threads = self._threads_for(job, work, omp_parallel, borrows)
        taken, own_pool = self._at(f, Pool.TAKEN), (threads > 1) & (borrows ^ 1)
        shared = f.variable(threads > 1)
        with f.when(own_pool):
            shared.value = self._add_recent(work) >= _WORK_TO_SHARE
        with f.when(shared.value):
            shared.value = taken.atomic("xchg", 1).equals(0)
        with f.when(work >= LONG_JOB):
            interpreter.value = api(f, "PyEval_SaveThread")
        with f.when(shared.value & own_pool):
            self._share(job, work)
        with f.when(shared.value & borrows):
            self._borrow(job, work, omp_parallel)
        with f.when(shared.value ^ 1), default_float_state(f, self._isa):
            f.call("void", self._run_tasks, job, 0, job[Job.TASKS])
        with f.when(shared.value):
            taken.publish(0)
        with f.when(interpreter.value.differs(0)):
            api(f, "PyEval_RestoreThread", interpreter.value, returns="void")
        with f.when(own_pool):
            self._at(f, Pool.LAST_JOB_END)[0] = now(f)
        return f

    def _threads_for(self, job: Value, work: Value, omp_parallel: Value, borrows: Value) -> Value:
        """Choose how many threads the job could use.

        PyTorch applies its thread count to a new Python thread only when that thread first asks
        for it. Until then, OpenMP would start a team of its default size.
        """
        f = job.function
        as_pytorch = (job[Job.ELEMENTS] + (_OPENMP_GRAIN - 1)) // _OPENMP_GRAIN
        borrowed = f.larger(work // _WORK_PER_OPENMP_THREAD, as_pytorch)
        wanted = f.select(borrows, borrowed, work // _WORK_PER_THREAD)
        allowed = f.smaller(self._at(f, Pool.THREADS)[0], job[Job.TASKS])
        threads = f.variable(f.smaller(allowed, wanted))
        with f.when((threads.value > 1) & omp_parallel.differs(0)):
            count = call(self._at(f, Pool.OPENMP_COUNT)[0])
            threads.value = f.smaller(threads.value, integer(count))
            drop(count)
        return threads.value

    def _add_recent(self, work: Value) -> Value:
        """Return the work of this job and of the burst that led up to it."""
        f = work.function
        recent, last_end = self._at(f, Pool.RECENT_WORK), self._at(f, Pool.LAST_JOB_END)
        gap = f.larger(now(f) - last_end[0] - _FREE_GAP, 0)
        pending = f.larger(recent[0] - gap * _GAP_WEIGHT, 0) + work
        recent[0] = f.smaller(pending, 2 * _WORK_TO_SHARE)
        return pending

    def _borrow(self, job: Value, work: Value, omp_parallel: Value) -> None:
        f = job.function
        self._queues.deal(job, work, f.constant(0), f.constant(0))
        # A team size of 0 keeps the team as it is. Any other could stop or start threads.
        f.call("void", omp_parallel, f.reference(self._openmp_worker), job, 0, 0)
        self._wait(job)  # a worker of ours that was still awake may have joined in

    def _share(self, job: Value, work: Value) -> None:
        f, threads = job.function, job[Job.THREADS]
        taken = self._queues.deal_with_head_start(job, work)
        self._wake(f, threads)
        with default_float_state(f, self._isa):
            f.call("void", self._run_tasks, job, 0, taken)
        f.call("void", self._work, 0)
        self._wait(job)

    def _wait(self, job: Value) -> None:
        f, since = job.function, now(job.function)
        with f.loop(0, job[Job.THREADS]) as thread, f.repeat() as stop_if:
            stop_if(self._queues.of(thread).word(Queue.UNFINISHED).atomic_load().equals(0))
            pause(f, self._isa, since)

    def _wake(self, f: Function, threads: Value) -> None:
        """Start the workers that do not exist yet, and wake those that sleep."""
        started = self._at(f, Pool.STARTED)
        with f.loop(1, threads) as thread:
            queue = self._queues.of(thread)
            with f.when(thread > started[0]):
                queue[Queue.LOCK] = lock = api(f, "PyThread_allocate_lock")
                with f.when(lock.differs(0)):
                    api(f, "PyThread_acquire_lock", lock, 0, returns="i32")
                    start_thread(f, self._worker, thread)
                started[0] = thread
            asleep = queue.word(Queue.ASLEEP)
            with f.when(asleep.atomic_load().equals(1)), f.when(asleep.atomic("xchg", 0).equals(1)):
                Affinity(queue.word(Queue.AFFINITY)).exclude_this_core()
                api(f, "PyThread_release_lock", queue[Queue.LOCK], returns="void")
