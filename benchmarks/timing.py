"""The ways to time a call, for the race that `nonlin bench` runs too."""

from math import ceil
from statistics import median

import numpy as np

from nonlin.cli.timing import Contender as Contender
from nonlin.cli.timing import back_to_back
from nonlin.cli.timing import race as race
from nonlin.cli.timing import wait_until_idle as wait_until_idle

MATRIX = np.ones((256, 256), np.float32)  # large enough to wake the BLAS workers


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
