"""Python threads share the pool, the allocator and the caches, with or without the GIL."""

import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
import threadpoolctl

import nonlin as nl
from tests.support.processes import threads

WORKERS = 4


def in_threads(work):
    start, interval = Barrier(WORKERS), sys.getswitchinterval()

    def run(number):
        start.wait(60)
        return work(number)

    sys.setswitchinterval(1e-5)
    try:
        with threads(2), ThreadPoolExecutor(WORKERS) as pool:
            return list(pool.map(run, range(WORKERS)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(("size", "calls"), [(64, 3000), (10_000, 3000), (300_000, 300)])
def test_each_thread_gets_its_own_results(size, calls):
    """The sizes take NumPy's memory, recycled memory, and the pool as well."""

    def count_wrong(number):
        x = np.full(size, number + 1, np.float32)
        return sum(not (nl.relu(x) == x).all() for _ in range(calls))

    assert in_threads(count_wrong) == [0] * WORKERS


def test_results_are_freed_by_other_threads_while_the_memory_is_released():
    handed_over = []

    def count_wrong(number):
        wrong = 0
        for i in range(1000):
            handed_over.append((i, nl.relu(np.full(8192 + 64 * (i % 90), i, np.float32))))
            value, y = handed_over.pop(0)
            wrong += not (y == value).all()
            if i % 100 == number:
                nl.release_memory()
        return wrong

    assert in_threads(count_wrong) == [0] * WORKERS
    nl.release_memory()
    assert nl.cached_memory() == 0


def test_cached_calls_are_evicted_while_other_threads_replay_them():
    def count_wrong(number):
        wrong = 0
        for i in range(1500):
            x, slope = np.full(2 * (i // 3 % 600 + 300 * number) + 4, -1.0)[::2], 1.0 + i % 7
            wrong += not (nl.leaky_relu(x, slope) == -slope).all()
        return wrong

    assert in_threads(count_wrong) == [0] * WORKERS


def test_threadpoolctl_limits_our_threads_unless_it_is_asked_for_blas():
    with threads(5):
        with threadpoolctl.threadpool_limits(1):
            assert nl.get_num_threads() == 1
        with threadpoolctl.threadpool_limits(1, user_api="blas"):
            assert nl.get_num_threads() == 5
