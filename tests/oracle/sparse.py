"""sparsemax and 1.5-entmax in a wider type, by bisection, with the error that is promised."""

import numpy as np

from tests.oracle.bounds import widen
from tests.oracle.rows import RowExpectation

POWERS = {"sparsemax": 1, "entmax15": 2}
ULPS = {"sparsemax": 8, "entmax15": 16}  # of the row's largest probability


@np.errstate(all="ignore")
def sparse_softmax(name, x, axis=-1, where=True, scale=1.0):
    """Solve Σ max(z - τ, 0)^power = 1 for rows that hold finite numbers or -inf."""
    power, z = POWERS[name], np.where(where, widen(x) * scale, -np.inf)
    z = np.where(z == -np.inf, z, z - z.max(axis, keepdims=True, initial=-np.inf)) / power
    low, high = -1, 0
    for _ in range(85):
        middle = (low + high) / z.dtype.type(2)
        heavy = (np.maximum(z - middle, 0) ** power).sum(axis, keepdims=True) > 1
        low, high = np.where(heavy, middle, low), np.where(heavy, high, middle)
    y = np.maximum(z - high, 0) ** power
    return RowExpectation(y, ULPS[name], np.broadcast_to(y.max(axis, keepdims=True), y.shape))


def sparse_from_output(name, y, dy, axis=-1, scale=1.0):
    """The gradient, within 16 ULP of the terms that make it."""
    slope, dy = np.where(y > 0, widen(y) ** (1 - 1 / POWERS[name]), 0), widen(dy) * scale
    total = np.maximum(slope.sum(axis, keepdims=True), 1)
    mean, size = ((slope * v).sum(axis, keepdims=True) / total for v in (dy, abs(dy)))
    return RowExpectation(slope * (dy - mean), 16, slope * (abs(dy) + size))
