"""The error function and its kin for float64 (SciPy's) and for long double, which SciPy lacks."""

import numpy as np
from scipy import special

SERIES_END = 1.25


def pi_like(x):
    return np.arccos(x.dtype.type(-1))


def gaussian(x, rate):
    """exp(−rate·x²) for a power of two `rate`, with x split so that its square is not rounded."""
    x = np.clip(x, -200, 200)
    high = x.astype(np.float32).astype(x.dtype)
    return np.exp(-rate * high * high) * np.exp(-rate * (x - high) * (x + high))


def _erf_by_series(z):
    total = np.ones_like(z)
    for odd in range(71, 1, -2):
        total = 1 + total * 2 * z * z / odd
    return 2 / np.sqrt(pi_like(z)) * z * total * np.exp(-z * z)


def _erfc_of_positive(z, exp_of_minus_square):
    fraction = z
    for k in range(220, 0, -1):  # Laplace's continued fraction
        fraction = z + k / 2 / fraction
    tail = exp_of_minus_square / (np.sqrt(pi_like(z)) * fraction)
    return np.where(z < SERIES_END, 1 - _erf_by_series(np.minimum(z, SERIES_END)), tail)


def erfc(x):
    if x.dtype == np.float64:
        return special.erfc(x)
    tail = _erfc_of_positive(np.abs(x), gaussian(x, 1))
    return np.where(x < 0, 2 - tail, tail)


def erf(x):
    if x.dtype == np.float64:
        return special.erf(x)
    return np.where(np.abs(x) < SERIES_END, _erf_by_series(x), 1 - erfc(x))


def ndtr(x):
    if x.dtype == np.float64:
        return special.ndtr(x)
    tail = _erfc_of_positive(np.abs(x) / np.sqrt(x.dtype.type(2)), gaussian(x, 0.5)) / 2
    return np.where(x < 0, tail, 1 - tail)


def density(x):
    return gaussian(x, 0.5) / np.sqrt(2 * pi_like(x))
