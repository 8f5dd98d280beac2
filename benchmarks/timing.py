"""Fair timing: contenders take turns, nobody's workers spin into another's turn, medians decide."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import numpy as np

TURN = 0.005  # seconds of calls in one turn
OUTCLASSED = 3  # a rival this many times slower than the best rival gets no more turns
MATRIX = np.ones((256, 256), np.float32)  # large enough to wake the BLAS workers


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    call: Callable[[], object]
    prepare: Callable[[], object] = lambda: None  # before each turn, to choose a thread count


def wait_until_idle(window=0.005, patience=100):
    """Sleep until no thread of this process is using a core."""
    for _ in range(patience):
        used = time.process_time()
        time.sleep(window)
        if time.process_time() - used < window / 5:
            return


def back_to_back(call, count):
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def results_kept(call, count):
    """Results stay alive through the turn, as activations do until the backward pass."""
    kept = deque()
    return back_to_back(lambda: kept.append(call()), max(count, 4))


def after_matmul(call, count):
    """Each call follows a NumPy matmul, whose workers are still spinning."""
    times = []
    for _ in range(min(max(count, 3), 30)):
        MATRIX @ MATRIX
        times.append(back_to_back(call, 1))
    return median(times)


MODES = {"back-to-back": back_to_back, "kept": results_kept, "after-matmul": after_matmul}


def take_turn(contender, mode):
    contender.prepare()
    wait_until_idle()
    warm_up, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < TURN / 2 or not warm_up:
        contender.call()
        warm_up += 1
    return MODES[mode](contender.call, max(1, round(warm_up * TURN / elapsed)))


def race(ours, rivals, rounds, mode):
    """Each contender's median time for one call, in seconds."""
    times = {contender: [] for contender in (ours, *rivals)}
    for _ in range(rounds):
        for contender in (ours, *rivals):
            times[contender].append(take_turn(contender, mode))
        best = min(min(times[rival]) for rival in rivals)
        rivals = [rival for rival in rivals if min(times[rival]) < OUTCLASSED * best]
    return {contender.name: median(samples) for contender, samples in times.items()}
