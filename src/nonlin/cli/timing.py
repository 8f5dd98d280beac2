"""Times rival libraries fairly: they take turns, each after the others' threads have gone idle."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, inf
from statistics import median
from typing import TypeAlias

TURN = 0.005  # seconds of calls in one turn
SETTLING = 0.02  # seconds for the scheduler to move a worker that wakes on the caller's core
OUTCLASSED = 3  # after two turns, a rival this many times slower than the best is dropped

Call: TypeAlias = Callable[[], object]
Measure: TypeAlias = Callable[[Call, int], float]  # the seconds for one call, given a count


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    call: Call
    prepare: Call = lambda: None  # before each turn, to choose a thread count
    threaded: bool = True
    competes: bool = True  # if not, it is only shown for comparison


def wait_until_idle(window: float = 0.005, patience: int = 100) -> None:
    """Sleep until no thread of this process is using a core."""
    for _ in range(patience):
        used = time.process_time()
        time.sleep(window)
        if time.process_time() - used < window / 5:
            return


def back_to_back(call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def take_turn(contender: Contender, measure: Measure) -> float:
    contender.prepare()
    wait_until_idle()
    warm, fastest = time.perf_counter() + (SETTLING if contender.threaded else TURN / 2), inf
    while time.perf_counter() < warm or fastest == inf:
        fastest = min(fastest, back_to_back(contender.call, 1))
    return measure(contender.call, ceil(TURN / fastest))


def race(
    ours: Contender, rivals: Sequence[Contender], rounds: int, measure: Measure = back_to_back
) -> dict[str, float]:
    """Return each contender's median time for one call, in seconds."""
    times: dict[Contender, list[float]] = {contender: [] for contender in (ours, *rivals)}
    for done in range(1, rounds + 1):
        for contender in (ours, *rivals):
            times[contender].append(take_turn(contender, measure))
        if done >= 2:
            best = min((min(times[rival]) for rival in rivals if rival.competes), default=inf)
            rivals = [rival for rival in rivals if min(times[rival]) < OUTCLASSED * best]
    return {contender.name: median(samples) for contender, samples in times.items()}
