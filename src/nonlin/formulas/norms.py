"""The norms, written in the same NumPy that a user's row formula is.

Each first brings its row to a size near 1, so that no square overflows or underflows. The result
does not depend on that scale, so no gradient flows through it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nonlin.expr.formula import Requirement, formula
from nonlin.expr.ops import stop_gradient

_EPS = Requirement("eps ≥ 0", lambda eps: eps >= 0)


def _largest(x: Any) -> Any:
    return np.nanmax(x, axis=-1, keepdims=True, initial=-np.inf)


def _mean(x: Any) -> Any:
    return np.mean(x, axis=-1, keepdims=True)


def _reciprocal(size: Any, least: Any) -> Any:
    """The factor that brings a row of this size near 1. It stays finite for a subnormal row."""
    scale = 1 / np.maximum(size, least)
    finite: Any = np.where(scale < np.inf, scale, 2.0**126)
    return stop_gradient(finite)


@formula(requires=_EPS)
def layer_norm(x: Any, weight: Any = 1.0, bias: Any = 0.0, eps: Any = 1e-5) -> Any:
    """Layer normalisation: weight·(x − mean) / √(variance + eps) + bias, along an axis.

    The variance is the mean square of x − mean. `weight` and `bias` broadcast against `x`, and are
    usually vectors with an entry for each column. A row that holds a NaN or an infinity gives NaN.

        y = nl.layer_norm(x, weight, bias)
        dx, dweight = nl.layer_norm.backward(x, dy, weight, bias, wrt=("x", "weight"))
    """
    # The second pass measures the row from the first one's rough mean, so its variance does not
    # cancel. Halving keeps every difference finite.
    high, low = 0.5 * _largest(x), -0.5 * _largest(-x)
    rough = np.sum(x * (0.5 / x.shape[-1]), axis=-1, keepdims=True)
    scale = _reciprocal(high - low, 0.5 * np.sqrt(eps))
    u = (0.5 * x - stop_gradient(np.clip(rough, low, high))) * scale
    mean, square = _mean(u), _mean(u * u)
    gain = 1 / np.sqrt(square - mean * mean + eps * scale * (0.25 * scale))
    return (u * gain - mean * gain) * weight + bias


@formula(requires=_EPS)
def rms_norm(x: Any, weight: Any = 1.0, eps: Any = 1e-6) -> Any:
    """Root-mean-square normalisation: weight·x / √(mean(x²) + eps), along an axis.

    `weight` broadcasts against `x`, and is usually a vector with an entry for each column. A row
    that holds a NaN or an infinity gives NaN.

        y = nl.rms_norm(x, weight)
        dx, dweight = nl.rms_norm.backward(x, dy, weight, wrt=("x", "weight"))
    """
    scale = _reciprocal(_largest(abs(x)), np.sqrt(eps))
    u = x * scale
    return u * (1 / np.sqrt(_mean(u * u) + eps * scale * scale)) * weight


@formula(requires=_EPS)
def l2_normalize(x: Any, eps: Any = 1e-12) -> Any:
    """Scaling to unit length: x / max(‖x‖₂, eps), along an axis.

    A row of zeros stays zero. A row that holds a NaN or an infinity gives NaN.

        cosines = nl.l2_normalize(queries) @ nl.l2_normalize(keys).T
    """
    scale = _reciprocal(_largest(abs(x)), eps)
    u = x * scale
    length = np.sqrt(np.sum(u * u, axis=-1, keepdims=True))
    return u * (1 / np.where(length < eps * scale, eps * scale, length))


NORMS = (layer_norm, rms_norm, l2_normalize)
