"""The softmax family in a wider type, each result with the error that is promised for it."""

from dataclasses import dataclass

import numpy as np
from ml_dtypes import finfo

from tests.oracle.bounds import HALF_ULPS, ulp, widen


@dataclass(frozen=True)
class RowExpectation:
    """`truth`, give or take `ulps` in ULPs of `size`."""

    truth: np.ndarray
    ulps: np.ndarray
    size: np.ndarray

    @np.errstate(all="ignore")
    def check(self, got, note=""):
        got = np.asarray(got)
        assert got.shape == np.shape(self.truth), note
        half, info = got.itemsize == 2, finfo(got.dtype)
        allowed = self.ulps * ulp(np.asarray(self.size), np.float32 if half else got.dtype)
        allowed = allowed + half * HALF_ULPS * ulp(np.asarray(self.truth), got.dtype)
        if got.dtype != np.float16:
            allowed = np.maximum(allowed, float(info.smallest_normal))
        wide = widen(got)
        same = (wide == self.truth) | (np.isnan(wide) & np.isnan(self.truth))
        same |= np.isinf(wide) & (np.sign(wide) * self.truth > float(info.max))
        wrong = ~(same | ((abs(wide - self.truth) <= allowed) & np.isfinite(self.truth)))
        if wrong.any():
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            raise AssertionError(
                f"{note} {got.dtype}: {wrong.sum()} of {got.size} are wrong; {tuple(map(int, at))} "
                f"is {got[at]!s}, not {self.truth[at]!s} ± {allowed[at]:.3g}"
            )


class Rows:
    """The rows of `scale * x` along `axis`, which hold finite numbers or -inf."""

    @np.errstate(all="ignore")
    def __init__(self, x, axis=-1, where=None, scale=1.0):
        self.axis, self.scale = axis, scale
        self.counts = np.broadcast_to(True if where is None else where, x.shape)
        z = np.where(self.counts, widen(x) * scale, -np.inf)
        self.top = self._max(z)
        lag = np.where(z == -np.inf, -np.inf, z - self.top)
        on_top, self.alive = lag == 0, self.top > -np.inf
        ties = self._sum(on_top)
        rest = self._sum(np.where(on_top, 0, np.exp(lag))) + np.maximum(ties - 1, 0)
        self.log_total = np.log1p(rest)
        self.log_y, self.y = lag - self.log_total, np.exp(lag) / (1 + rest)
        lead = np.where(ties > 1, 0, -self._max(np.where(on_top, -np.inf, lag)))
        self.ulps = 16 + 2 * np.nan_to_num(np.where(on_top, lead, -lag), posinf=0)

    def _sum(self, values):
        return np.sum(values, self.axis, keepdims=True)

    def _max(self, values):
        return np.max(values, self.axis, keepdims=True, initial=-np.inf)

    def softmax(self):
        return RowExpectation(self.y, self.ulps, self.y)

    def log_softmax(self):
        return RowExpectation(self.log_y, self.ulps, self.log_y)

    def logsumexp(self):
        """With the axes kept."""
        truth = self.top + self.log_total
        return RowExpectation(truth, 16, np.maximum(abs(truth), abs(self.top)))

    def softmax_backward(self, dy):
        return softmax_from_output(self.y, dy, self.axis, self.scale, self.ulps)

    def log_softmax_backward(self, dy):
        return self.log_softmax_from_output(self.log_y, dy, self.ulps)

    def log_softmax_from_output(self, log_y, dy, ulps=16):
        """No bound is promised. This one is softmax's, in ULPs of the terms."""
        y, dy = np.exp(log_y), np.where(self.counts & self.alive, widen(dy), 0) * self.scale
        return RowExpectation(dy - y * self._sum(dy), ulps, abs(dy) + y * self._sum(abs(dy)))

    def logsumexp_backward(self, dy):
        truth = self.y * widen(dy) * self.scale
        return RowExpectation(truth, self.ulps, truth)


def softmax_from_output(y, dy, axis, scale=1.0, ulps=16):
    """`y` is already wide."""
    dy = widen(dy) * scale
    mean, size = (np.sum(y * v, axis, keepdims=True) for v in (dy, abs(dy)))
    return RowExpectation(y * (dy - mean), ulps, y * (abs(dy) + size))
