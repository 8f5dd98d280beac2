"""The promised error bounds, and a checker that holds any array of results to them."""

from dataclasses import dataclass

import numpy as np
from ml_dtypes import finfo

from nonlin.bounds import SLOPE, Bound, of_value
from nonlin.bounds import VALUE as VALUE

HALF_ULPS = 0.6  # what a 16-bit result may add, in its own ULPs, to the float32 bound
HIGHER = Bound(256, 64)  # not a promise: a rule that cancels misses it by orders of magnitude


def promised(name, order=0, at_defaults=True):
    if order:
        return SLOPE if order == 1 else HIGHER
    return of_value(name, at_defaults)


def widen(x):
    """x in the type that its oracle works in."""
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return x.astype(np.longdouble if x.dtype == np.float64 else np.float64)


def ulp(values, dtype):
    """The spacing of `dtype` at these values, which may lie outside its range."""
    info = finfo(dtype)
    size = np.clip(np.abs(values), float(info.smallest_normal), float(info.max))
    binade = size.astype(np.float64, copy=False).view(np.uint64) & np.uint64(0x7FF << 52)
    return binade.view(np.float64) * float(info.eps)


@dataclass(frozen=True)
class Measurement:
    """The largest error in ULPs and the largest share of the bound, each with its input."""

    ulps: float
    ulps_at: float
    share: float
    share_at: float
    misses: int

    @classmethod
    def worst(cls, parts):
        """Several measurements as one."""
        parts = [cls(0, 0, 0, 0, 0), *parts]
        a, b = max(parts, key=lambda m: m.ulps), max(parts, key=lambda m: m.share)
        return cls(a.ulps, a.ulps_at, b.share, b.share_at, sum(m.misses for m in parts))


class Expectation:
    """The true results of `factor * oracle(x)`, to measure any number of candidates against.

    `jumps` says that the oracle may be discontinuous, as a slope is at a kink. A jump earns no
    allowance, so s is then taken on the calmer side of each input.
    """

    @np.errstate(all="ignore")
    def __init__(self, oracle, x, bound, *, factor=None, jumps=False):
        self.oracle, self.x, self.bound, self.jumps = oracle, x, bound, jumps
        self.compute_dtype = np.float32 if x.itemsize == 2 else x.dtype
        self.factor = None if factor is None else widen(factor)
        self.truth = self._evaluate(widen(x), ...)
        self.ulp = ulp(self.truth, x.dtype)
        if x.itemsize == 2:
            self.allowed = HALF_ULPS * self.ulp + bound.ulps * ulp(self.truth, np.float32)
        else:
            self.allowed = bound.ulps * self.ulp

    def _evaluate(self, x, index):
        return self.oracle(x) if self.factor is None else self.oracle(x) * self.factor[index]

    def _shift(self, index):
        x = widen(self.x[index])
        step = ulp(x, self.compute_dtype)
        moves = [abs(self._evaluate(x + side, index) - self.truth[index]) for side in (-step, step)]
        moves = np.where(np.isfinite(moves), moves, np.nan)
        return np.nan_to_num((np.fmin if self.jumps else np.fmax)(*moves))

    @np.errstate(all="ignore")
    def errors(self, got):
        """Absolute errors. A NaN or an infinity is either right or infinitely wrong."""
        got, truth, info = got.astype(self.truth.dtype), self.truth, finfo(self.x.dtype)
        errors = np.abs(got - truth)
        if not (finite := np.isfinite(errors)).all():
            overflows = np.isinf(got) & (np.sign(got) * truth > float(info.max))
            right = overflows | (np.isnan(got) & np.isnan(truth))
            errors = np.where(finite, errors, np.where(right, 0, np.inf))
        if self.x.dtype != np.float16:
            errors *= errors >= float(info.smallest_normal)
        return errors

    @np.errstate(all="ignore")
    def measure(self, got):
        """Shares below a quarter are upper estimates: s is only worked out where it can matter."""
        assert got.shape == self.x.shape
        errors = self.errors(got)
        ulps, shares = _ratio(errors, self.ulp), _ratio(errors, self.allowed)
        if self.bound.shifts and (close := np.flatnonzero(shares > 0.25)).size:
            allowed = self.allowed[close] + self.bound.shifts * self._shift(close)
            shares[close] = _ratio(errors[close], allowed)
        i, j = ulps.argmax(), shares.argmax()
        worst = map(float, (ulps[i], self.x[i], shares[j], self.x[j]))
        return Measurement(*worst, misses=int(np.count_nonzero(shares > 1)))

    def complaint(self, got):
        """What is wrong with these results, or None."""
        found = self.measure(got)
        if not found.misses:
            return None
        i = np.flatnonzero(np.isclose(widen(self.x), found.share_at, 0, 0, equal_nan=True))[0]
        return (
            f"{self.x.dtype}: {found.misses} of {got.size} miss {self.bound}, at worst "
            f"{found.share:.3g} times: x={self.x[i]!s} gives {got[i]!s}, not {self.truth[i]!s}"
        )

    def check(self, got):
        assert got.dtype == self.x.dtype
        complaint = self.complaint(got)
        assert complaint is None, complaint


def _ratio(errors, unit):
    """errors / unit, where 0/0 is 0, and any error where the truth is NaN is infinite."""
    ratio = errors / unit
    if (undefined := np.isnan(ratio)).any():
        ratio[undefined] = np.where(errors[undefined] > 0, np.inf, 0)
    return ratio
