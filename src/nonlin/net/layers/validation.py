"""Layers that measure a pass, on the host, and give no gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nonlin.net import metrics
from nonlin.net.devices import HostArray
from nonlin.net.errors import ConfigError, DataError
from nonlin.net.layers.objective import Objective
from nonlin.net.layers.registry import register_layer
from nonlin.net.signals import Frame


class Validation(Objective):
    """The base of the layers that measure a network without training it."""

    repeatable = True

    def wants_gradient(self) -> bool:
        return False

    def run_forward(self, frame: Frame) -> None:
        self.common_segments(frame.inputs)

    def column(self, frame: Frame, index: int) -> HostArray:
        """Return a copy of an input's ids, or of its last column."""
        values = frame.inputs[index].values
        if self.inputs[index].node.holds_ids:
            return np.array(values)
        return np.array(self.device.to_host(values)[:, -1], np.float64)

    def weights(self, frame: Frame) -> HostArray:
        return self.column(frame, -1) if self.weighted else np.ones(frame.inputs[0].rows)


@register_layer("classification-error")
class ClassificationError(Validation):
    """The share of rows whose best score is not the label's. A row with a NaN is wrong."""

    def build(self) -> int:
        self.expect(1, size=self.expect(0), ids=True)
        return 1

    def tally(self, frame: Frame) -> tuple[float, float]:
        scores, weights = self.device.to_host(frame.inputs[0].values), self.weights(frame)
        best = scores.argmax(axis=1)
        wrong = (best != frame.inputs[1].values) | np.isnan(scores[np.arange(len(best)), best])
        return float(weights @ wrong), float(weights.sum())

    def result(self, tallies: Sequence[Any], samples: int) -> float:
        wrong, total = map(sum, zip(*tallies, strict=True))
        return float(wrong / total) if total else float("nan")


@register_layer("brier-score")
class BrierScore(ClassificationError):
    """The mean squared distance of the probabilities from the label's one-hot vector.

    A few sure mistakes raise it far less than the cross-entropy, so it stops training less early.
    """

    def tally(self, frame: Frame) -> tuple[float, float]:
        errors = np.array(self.device.to_host(frame.inputs[0].values), np.float64)
        errors[np.arange(len(errors)), frame.inputs[1].values] -= 1
        weights = self.weights(frame)
        return float(weights @ np.einsum("ij,ij->i", errors, errors)), float(weights.sum())


@register_layer("auc-validation")
class AucValidation(Validation):
    """The area under the ROC curve, over all of the data."""

    labels, higher_is_better = "0 or 1", True

    def build(self) -> int:
        self.expect(0)
        self.expect_label(1)
        return 1

    def tally(self, frame: Frame) -> tuple[HostArray, ...]:
        return self.column(frame, 0), self.column(frame, 1) > 0, self.weights(frame)

    def result(self, tallies: Sequence[Any], samples: int) -> float:
        return metrics.auc(*map(np.concatenate, zip(*tallies, strict=True)))


@register_layer("pnpair-validation")
class PnpairValidation(Validation):
    """Concordant over discordant pairs, among rows with one query and unequal labels."""

    arity, higher_is_better = (3, 4), True

    def build(self) -> int:
        self.expect(0)
        self.expect_label(1)
        query = self.inputs[2].node
        if not query.holds_ids:
            self.expect(2, size=1)
        if getattr(query.options, "encoding", None) in ("categories", "words"):
            raise ConfigError("new queries would share one id: give them encoding = 'groups'")
        return 1

    def tally(self, frame: Frame) -> tuple[HostArray, ...]:
        scores, labels, queries = (self.column(frame, index) for index in range(3))
        exact_below = 2 / np.finfo(self.device.dtype).eps
        if queries.dtype.kind == "f" and (np.abs(queries) >= exact_below).any():
            raise DataError(f"{self.device.dtype} rounds its query ids: give them ids = true")
        return scores, labels, queries, self.weights(frame)

    def result(self, tallies: Sequence[Any], samples: int) -> float:
        return metrics.pair_ratio(*map(np.concatenate, zip(*tallies, strict=True)))
