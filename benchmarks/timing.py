"""Fair timing: contenders take turns, nobody's workers spin into another's turn, medians decide."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, inf
from statistics import median

import numpy as np

TURN = 0.005  # seconds of calls in one turn
SETTLING = 0.02  # a worker may wake on the caller's core, and the scheduler takes this to move it
OUTCLASSED = 3  # a rival this many times slower than the best one, twice, gets no more turns
MATRIX = np.ones((256, 256), np.float32)  # large enough to wake the BLAS workers


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    call: Callable[[], object]
    prepare: Callable[[], object] = lambda: None  # before each turn, to choose a thread count
    threaded: bool = True
    competes: bool = True  # or it is only shown, as a yardstick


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


def results_kept(call, count, layers=8):
    """Several results stay alive and are dropped together, as in a training step."""

    def step():
        return [call() for _ in range(layers)]

    step()
    return back_to_back(step, ceil(count / layers)) / layers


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
    warm, fastest = time.perf_counter() + (SETTLING if contender.threaded else TURN / 2), inf
    while time.perf_counter() < warm or fastest == inf:
        fastest = min(fastest, back_to_back(contender.call, 1))
    return MODES[mode](contender.call, ceil(TURN / fastest))


def race(ours, rivals, rounds, mode):
    """Each contender's median time for one call, in seconds."""
    times = {contender: [] for contender in (ours, *rivals)}
    for done in range(1, rounds + 1):
        for contender in (ours, *rivals):
            times[contender].append(take_turn(contender, mode))
        if done >= 2:
            best = min(min(times[rival]) for rival in rivals if rival.competes)
            rivals = [rival for rival in rivals if min(times[rival]) < OUTCLASSED * best]
    return {contender.name: median(samples) for contender, samples in times.items()}
