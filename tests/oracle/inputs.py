"""Seeded inputs and parameter values that reach every branch, tail and table entry."""

from functools import cache

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

DTYPES = [np.dtype(dtype) for dtype in (np.float16, bfloat16, np.float32, np.float64)]
# The oracle can judge float64 only where long double is wider, as on Linux.
JUDGED_DTYPES = DTYPES if np.finfo(np.longdouble).nmant >= 63 else DTYPES[:-1]
WIDE, SINGLE = DTYPES[2:], DTYPES[2:3]
HALF_LINE = {"log", "log1mexp", "sqrt"}  # defined for x ≥ 0 only

# Kinks, roots of slopes, and where exp, its square and the normal tail leave each type's range.
LANDMARKS = [0, 0.25, 0.5, np.log(2), 0.7517915, 1, 1.1924312, 1.2784645, 1.5, 2, 2.5, 3, 6, 24]
LANDMARKS += [9.010914, 13.2, 17, 37.6, 43.7, 44.4, 87.33655, 88.72284, 90, 103.97208, 354.9]
LANDMARKS += [708.3964185322641, 709.782712893384, 712, 745.1332191019411]

# All exact in float32, so that no test depends on how a parameter is rounded.
OTHER_PARAMETERS = {
    "brelu": [{"max_val": 2.5}],
    "celu": [{"alpha": 0.3125}, {"alpha": 6.5}],
    "elu": [{"alpha": 0.3125}, {"alpha": -2.5}],
    "hardshrink": [{"lambd": 1.5}],
    "hardsigmoid": [{"alpha": 0.25, "beta": 0.375}],
    "hardtanh": [{"min_val": -2.5, "max_val": 0.25}],
    "jump_relu": [{"threshold": 1.5, "bandwidth": 0.125}],
    "leaky_relu": [{"negative_slope": 0.1875}, {"negative_slope": -3.0}, {"negative_slope": 0.0}],
    "linear": [{"a": -0.75, "b": 1.25}],
    "selu": [{"alpha": 1.25, "scale": 3.5}],
    "silu": [{"beta": 1.6875}, {"beta": 0.09375}, {"beta": -3.0}],
    "softplus": [{"beta": 5.0}, {"beta": 0.09375}],
    "softshrink": [{"lambd": 1.5}],
    "squareplus": [{"b": 0.3125}, {"b": 100.0}],
    "stanh": [{"a": 2.5, "b": 0.3125}, {"a": -0.75, "b": 3.0}],
    "star_relu": [{"scale": 0.25, "shift": 1.5}],
    "threshold": [{"threshold": -1.5, "value": 2.5}],
    "xielu": [{"alpha_p": 0.25, "alpha_n": 0.375, "beta": 1.5}],
}


def judged(dtypes=DTYPES, *, quick=DTYPES):
    """Parametrise a test by `dtype`. Where the oracle cannot judge float64, it is skipped visibly.

    The cases of any dtype that is not in `quick` are marked slow.
    """
    unjudged = pytest.mark.skip(reason="the oracle needs a long double that is wider than float64")
    cases = [
        pytest.param(
            dtype,
            id=str(dtype),
            marks=[unjudged] * (dtype not in JUDGED_DTYPES)
            + [pytest.mark.slow] * (dtype not in quick),
        )
        for dtype in dtypes
    ]
    return pytest.mark.parametrize("dtype", cases)


def landmarks(dtype):
    """Both signs of each landmark and of the type's extremes, with their neighbours, and NaN."""
    info = finfo(dtype)
    extremes = [info.smallest_normal, np.sqrt(info.smallest_normal), np.sqrt(info.max), info.max]
    bits = np.array(LANDMARKS + extremes, dtype).view(f"i{np.dtype(dtype).itemsize}")
    near = np.maximum(bits[:, None] + np.arange(-2, 3, dtype=bits.dtype), 0).ravel().view(dtype)
    near = near[np.isfinite(near)]
    return np.concatenate([near, -near, np.array([np.inf, -np.inf, np.nan], dtype)])


def scattered(dtype, count, seed=0):
    """Finite numbers: any bit pattern, every scale that matters, the bend and the tails."""
    rng, n = np.random.default_rng(seed), count // 8
    patterns = np.frombuffer(rng.bytes(n * np.dtype(dtype).itemsize), dtype)
    scales = rng.choice([-1, 1], 2 * n) * 2 ** rng.uniform(-finfo(dtype).nmant - 6, 10, 2 * n)
    reach = 1.2 * np.log(float(finfo(dtype).max))
    spans = [rng.uniform(-end, end, n) for end in (2, 5, 15, 40, reach)]
    return np.concatenate([patterns[np.isfinite(patterns)], scales, *spans], dtype=dtype)


@cache
def dense(dtype, count=None):
    """Every value of a 16-bit type; for the others, the landmarks and `count` more."""
    if np.dtype(dtype).itemsize == 2:
        x = np.arange(2**16, dtype=np.uint16).view(dtype)
    else:
        count = count or (2**16 if dtype == np.float32 else 2**13)
        x = np.concatenate([landmarks(dtype), scattered(dtype, count)])
    x.flags.writeable = False
    return x


def differentiable(name, x):
    """The inputs at which a slope means something."""
    return x[x.view(f"i{x.itemsize}") >= 0] if name in HALF_LINE else x
