"""The norms and cross-entropy in a wider type, each result with its promised error."""

import numpy as np

from tests.oracle.bounds import widen
from tests.oracle.rows import RowExpectation, Rows

VALUE_ULPS, GRADIENT_ULPS = 8, 16


class Norm:
    """`layer_norm`, `rms_norm` or `l2_normalize` of finite rows along `axis`."""

    def __init__(self, name, x, eps, axis=-1):
        self.axis, self.centres = axis, name == "layer_norm"
        x = widen(x)
        if self.centres:
            x = x - self._mean(x)
            x = x - self._mean(x)
        if name == "l2_normalize":
            length = np.sqrt(np.sum(x * x, axis, keepdims=True))
            self.divisor, self.count = np.maximum(length, eps), (length >= eps) * x.shape[axis]
        else:
            self.divisor, self.count = np.sqrt(self._mean(x * x) + eps), 1
        self.normed = x / self.divisor
        self.size = np.maximum(abs(self.normed), 1) if self.centres else abs(self.normed)

    def _mean(self, values):
        return np.mean(values, self.axis, keepdims=True)

    def value(self, weight=1.0, bias=0.0):
        size = self.size * abs(weight) + abs(bias)
        return RowExpectation(self.normed * weight + bias, VALUE_ULPS, size)

    def gradient(self, dy, weight=1.0):
        """Its bound is in ULPs of the terms that it is the difference of."""
        g = widen(dy) * weight
        truth = g - self.centres * self._mean(g)
        truth -= self.normed * self._mean(g * self.normed) * self.count
        size = abs(g) + self.centres * self._mean(abs(g))
        size += self.size * self._mean(abs(g) * self.size) * self.count
        return RowExpectation(truth / self.divisor, GRADIENT_ULPS, size / self.divisor)

    def weight_gradient(self, dy, axes):
        dy = widen(dy)
        size = (abs(dy) * self.size).sum(axes)
        return RowExpectation((dy * self.normed).sum(axes), GRADIENT_ULPS, size)


class CrossEntropy:
    """The loss of each row of finite logits, with the classes along the last axis."""

    def __init__(self, logits, labels, smoothing=0.0):
        self.rows, self.smoothing = Rows(logits), smoothing
        self.is_label = np.arange(logits.shape[-1]) == labels[..., None]
        self.counts = self.is_label.any(-1)

    def value(self):
        log_y, rows = self.rows.log_y, self.rows
        loss = -(1 - self.smoothing) * (log_y * self.is_label).sum(-1)
        loss = (loss - self.smoothing * log_y.mean(-1)) * self.counts
        return RowExpectation(loss, (rows.ulps * self.is_label).sum(-1), loss)

    def gradient(self, dy):
        y, dy = self.rows.y, (widen(dy) * self.counts)[..., None]
        others = y * ~self.is_label
        plain = np.where(self.is_label, -others.sum(-1, keepdims=True), y)
        shift = self.smoothing * (self.is_label - 1 / y.shape[-1])
        worst = (self.rows.ulps * others).sum(-1, keepdims=True) / np.where(plain, abs(plain), 1)
        ulps = np.where(self.is_label, np.maximum(worst, 16), self.rows.ulps)
        return RowExpectation((plain + shift) * dy, ulps, (abs(plain) + abs(shift)) * abs(dy))
