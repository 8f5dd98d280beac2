"""Threads, `fork`, signals, exit and the floating-point state. Most run in a new interpreter."""

import ctypes
import platform
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import nonlin as nl
from tests.support.layouts import assert_same_bits, normal
from tests.support.processes import needs_fork, on_linux, run_alone, threads


def test_import_and_a_call_load_no_framework():
    def script():
        import sys

        nl.gelu(np.ones(3)), nl.softmax([1, 2]), nl.dropout([1])
        print(*{name.partition(".")[0] for name in sys.modules})

    heavy = (
        "cuda cupy dask jax matplotlib ml_dtypes pandas pydantic scipy sklearn torch wgpu xarray"
    )
    assert not set(heavy.split()) & set(run_alone(script).split())


def test_the_default_thread_count():
    def script():
        from nonlin import system

        print(nl.get_num_threads(), system.usable_cpus())

    assert run_alone(script, OMP_NUM_THREADS="5").split()[0] == "5"
    assert len(set(run_alone(script, OMP_NUM_THREADS="").split())) == 1


def test_an_unknown_instruction_set_is_named():
    def script():
        try:
            nl.relu(1.0)
        except ValueError as error:
            print(error)

    assert "NONLIN_ISA must be avx512 or avx2 or baseline" in run_alone(script, NONLIN_ISA="sse")


@on_linux
def test_a_process_without_executable_memory_gets_an_error():
    def script():
        import ctypes

        if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE, from Linux 6.3
            return
        try:
            nl.gelu(np.ones(3))
        except PermissionError as error:
            print(error)
        else:
            print("it ran")

    if not (printed := run_alone(script)):
        pytest.skip("this kernel cannot deny executable memory")
    assert "denied executable memory" in printed


def test_threadpoolctl_is_optional():
    code = "import sys; sys.modules['threadpoolctl'] = None; import nonlin; print(nonlin.relu(2.0))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2.0\n"


def test_eight_threads_call_and_compile_at_once():
    def script():
        import gc
        import sys
        from concurrent.futures import ThreadPoolExecutor
        from threading import Barrier

        sys.setswitchinterval(1e-6)
        nl.set_num_threads(3)
        x, start = np.linspace(-4, 4, 100_000), Barrier(8)
        weights = np.exp(x)

        def work(i):
            start.wait(60)
            np.testing.assert_array_equal(nl.leaky_relu(x), np.where(x > 0, x, 0.01 * x))
            for _ in range(100):  # these share nodes that no built-in keeps alive
                own = nl.activation(lambda value, gain=2.0: gain * value + i)
            gc.collect()
            for _ in range(10):
                np.testing.assert_array_equal(own(x), 2 * x + i)
                np.testing.assert_array_equal(nl.leaky_relu(x), np.where(x > 0, x, 0.01 * x))
                np.testing.assert_allclose(nl.softmax(x), weights / weights.sum(), rtol=1e-13)
            return i

        with ThreadPoolExecutor(8) as pool:
            print(*pool.map(work, range(8)))

    assert run_alone(script) == "0 1 2 3 4 5 6 7\n"


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_a_pool_of_processes_after_a_threaded_call(method):
    def script(method):
        import multiprocessing

        nl.set_num_threads(2)
        x = np.linspace(-4, 4, 10**6, dtype=np.float32)
        y, own = nl.gelu(x), nl.activation(lambda x: nl.mish(x) + 1)
        with multiprocessing.get_context(method).Pool(2) as pool:
            same, new = pool.map(nl.gelu, [x, x]), pool.apply(own, [x])
        print(all(np.array_equal(z, y) for z in same), np.array_equal(new, own(x)))

    assert run_alone(script, method, PYTHONWARNINGS="ignore::DeprecationWarning") == "True True\n"


@needs_fork
def test_fork_while_other_threads_call_and_compile():
    def script():
        import os
        import signal
        import threading
        import time

        nl.set_num_threads(2)
        x, done = np.linspace(-4, 4, 10**6, dtype=np.float32), threading.Event()
        y = nl.gelu(x)

        def repeat(call):
            while not done.is_set():
                call()

        calls = [lambda: nl.gelu(x), lambda: nl.activation(lambda v: v + 1)(1.0)]
        others = [threading.Thread(target=repeat, args=[call]) for call in calls]
        for other in others:
            other.start()
        for _ in range(8):
            time.sleep(0.007)
            if not (child := os.fork()):
                signal.alarm(100)
                os._exit(not (np.array_equal(nl.gelu(x), y) and nl.square(3.0) == 9))
            print(os.waitpid(child, 0)[1], end="")
        done.set()

    assert run_alone(script, PYTHONWARNINGS="ignore::DeprecationWarning") == "0" * 8


def test_exit_with_workers_alive_results_held_and_a_call_under_way():
    def script():
        import atexit
        import threading

        def forever():
            while True:
                nl.gelu(x)

        nl.set_num_threads(4)
        x = np.ones(10**6, np.float32)
        np.held = nl.gelu(x)
        atexit.register(lambda: print(nl.relu(x)[-1]))
        threading.Thread(target=forever, daemon=True).start()

    assert run_alone(script) == "1.0\n"


@pytest.mark.skipif(sys.platform == "win32", reason="os.kill cannot press Ctrl-C there")
def test_ctrl_c_interrupts_calls_and_compilations_and_leaves_them_working():
    def script():
        import os
        import signal
        import sys
        import threading

        def press(delay):
            threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()

        def unraisable(report):  # Python drops an interrupt that lands in a finaliser
            press(0.05) if report.exc_type is KeyboardInterrupt else sys.__unraisablehook__(report)

        sys.unraisablehook = unraisable
        signal.signal(signal.SIGINT, signal.default_int_handler)
        nl.set_num_threads(2)
        x = np.ones(10**6, np.float32)
        for delay, name in zip(
            (0.01, 0.03, 0.01, 0.2), ("gelu", "gelu", "mish", "mish"), strict=True
        ):
            try:
                press(delay)
                while True:
                    nl.get(name)(x)
            except KeyboardInterrupt:
                pass
        print(f"{nl.gelu(x).min():.4f} {nl.mish(x).max():.4f}")

    assert run_alone(script) == "0.8413 0.8651\n"


def test_the_traceback_of_an_interrupted_compilation_can_be_collected():
    def script():
        import gc

        import llvmlite.binding as llvm

        def interrupt(*_):
            raise KeyboardInterrupt

        nl.relu(1.0)
        llvm.create_mcjit_compiler = interrupt
        try:
            nl.tanh(1.0)
        except KeyboardInterrupt as error:
            error.cycle = error  # as when a notebook keeps it
        gc.collect()
        print("alive")

    assert run_alone(script) == "alive\n"


@on_linux
def test_memory_error_is_raised_and_survived_and_the_cache_gives_way_first():
    def script():
        import mmap
        import resource
        from pathlib import Path

        nl.set_num_threads(1)
        x = np.zeros(2**26, np.float32)
        nl.relu(x[:99]), nl.softmax(x[:99])
        used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + x.nbytes // 2, resource.RLIM_INFINITY))
        for call in (nl.relu, nl.softmax, lambda x: nl.relu(np.broadcast_to(x[0], 2**50))):
            try:
                call(x)
            except MemoryError:
                print("refused")
        nl.relu(x[: x.size // 4])
        print(nl.relu(x[: x.size // 3]).any())

    assert run_alone(script).split() == ["refused"] * 3 + ["False"]


@pytest.mark.skipif(sys.platform != "linux", reason="uses the constants of Linux's fenv.h")
@pytest.mark.parametrize("size", [100, 10**6])
def test_the_floating_point_state_is_ignored_and_left_as_found(size):
    libm = ctypes.CDLL(None)
    upward, every_flag = {"x86_64": (0x800, 0x3D), "aarch64": (0x400000, 0x1F)}[platform.machine()]
    x = normal(size, scale=60)
    expected, step = nl.exponential(x), np.float32(1e-10)
    try:
        libm.fesetround(upward)
        libm.feclearexcept(every_flag)
        got = nl.exponential(x)
        flags, still_upward = libm.fetestexcept(every_flag), 1 + step > 1
    finally:
        libm.fesetround(0)
    assert_same_bits(got, expected)
    assert (flags, still_upward) == (0, True)


def test_no_call_warns_of_a_right_answer():
    x = np.resize(np.float32([np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-45, 0]), (300, 70))
    with np.errstate(all="raise"):
        for function in (nl.exponential, nl.log, nl.softmax, nl.logsumexp, nl.glu, nl.dropout):
            assert np.isnan(function(x)).any()
        assert np.isnan(nl.leaky_relu.backward(x, x, wrt="negative_slope"))
        assert nl.stats(x).nans == 3000


def test_a_large_call_releases_the_gil():
    """With a long switch interval, the other thread can only run if a call lets go."""
    x, go, ran = normal(10**6), threading.Lock(), []
    nl.gelu(x, out=x)
    go.acquire()
    other, interval = (
        threading.Thread(target=lambda: ran.append(go.acquire())),
        sys.getswitchinterval(),
    )
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.release()
        deadline = time.monotonic() + 20
        with threads(1):
            while not ran and time.monotonic() < deadline:
                nl.gelu(x, out=x)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


@on_linux
def test_workers_start_when_needed_and_then_sleep():
    def script():
        import time
        from pathlib import Path

        def state(worker):
            return (worker / "stat").read_text().rpartition(") ")[2][0]

        nl.set_num_threads(3)
        x, tasks = np.ones(10**7, np.float32), Path("/proc/self/task")
        nl.gelu(x[:100])
        before = set(tasks.iterdir())
        nl.gelu(x, out=x)
        for worker in set(tasks.iterdir()) - before:
            deadline = time.monotonic() + 20  # on a busy machine it may wait long for a core
            while state(worker) != "S" and time.monotonic() < deadline:
                time.sleep(0.01)
            time.sleep(0.05)
            print(state(worker))

    assert run_alone(script).split() == ["S", "S"]


@on_linux
def test_a_worker_stays_where_it_was_pinned_in_its_sleep():
    def script():
        import os
        import time
        from pathlib import Path

        nl.set_num_threads(2)
        x, one_core = np.ones(10**7, np.float32), {min(os.sched_getaffinity(0))}
        nl.gelu(x, out=x)
        time.sleep(0.1)
        threads = [int(task.name) for task in Path("/proc/self/task").iterdir()]
        for thread in threads:
            os.sched_setaffinity(thread, one_core)
        nl.gelu(x, out=x)
        time.sleep(0.1)
        print(*(os.sched_getaffinity(thread) == one_core for thread in threads))

    assert run_alone(script) == "True True\n"


def test_the_stated_stack_is_enough_and_workers_have_their_own():
    def script():
        import threading

        def greedy():
            print(scaled(x, a=crossed, b=crossed, c=crossed).max(), nl.softmax(x, None).min() > 0)

        scaled = nl.activation(lambda x, a=1.0, b=1.0, c=1.0: x * a + b * c)
        x, crossed = np.ones((2000, 2000), np.float32), np.ones((2000, 2000)).T
        nl.set_num_threads(2)
        threading.stack_size(2**17)
        short = np.ones(8192, np.float32)
        for _ in range(5000):  # these hold the GIL when they start the worker
            nl.gelu(short)
        greedy()
        threading.stack_size(2**19)
        threading.Thread(target=greedy).start()

    assert run_alone(script) == "2.0 True\n" * 2
