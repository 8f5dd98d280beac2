"""The figures that people compare models by, in the target's units and beside a constant guess."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nonlin.net import metrics
from nonlin.net.data.batches import Dataset
from nonlin.net.devices import HostArray
from nonlin.net.layers.objective import Objective
from nonlin.net.model import Model
from nonlin.net.printing import aligned

_TITLES = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "auc": "AUC", "ndcg": "NDCG@10"}
_MOST_PRINTED_CLASSES = 20
_LEAST_PROBABILITY = 1e-15  # so that one sure mistake leaves the log loss finite


class Scores(dict[str, float]):
    """The figures of a model's task, by name. `print` shows them as a table.

    Regression has `rmse`, `mae` and `r2`; classification `accuracy`, `log_loss` and, with two
    classes, `auc`; ranking `ndcg`. `constant` has the same for the best guess that ignores the
    features. `confusion[i, j]` counts the rows of class `labels[i]` that were taken for
    `labels[j]`. `layers` is what `evaluate` gives.
    """

    def __init__(self) -> None:
        self.constant: dict[str, float] = {}
        self.layers: dict[str, float] = {}
        self.labels: list[str] = []
        self.confusion: HostArray | None = None

    def put(self, name: str, value: Any, constant: Any) -> None:
        self[name], self.constant[name] = float(value), float(constant)

    def __str__(self) -> str:
        rows = [["", "model", "constant guess"]]
        for name, value in self.items():
            title = _TITLES.get(name, name.replace("_", " "))
            rows.append([title, _rounded(value), _rounded(self.constant[name])])
        text = aligned(rows, right_from=1) if self else ""
        if self.confusion is None or len(self.labels) > _MOST_PRINTED_CLASSES:
            return text
        counts = zip(self.labels, self.confusion.tolist(), strict=True)
        rows = [["true \\ predicted", *self.labels], *([x, *map(str, row)] for x, row in counts)]
        return f"{text}\n\n{aligned(rows, right_from=1)}"


class Scorer:
    """Keeps a few numbers for each row, from the first objective that shows what the task is."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._kept: list[tuple[HostArray, ...]] = []
        self._finish: Callable[..., None] | None = None
        self._scores = Scores()

    def add(self, data: Dataset, objectives: Sequence[Objective]) -> None:
        for objective in sorted(objectives, key=lambda x: x.options.type != "pnpair-validation"):
            if self._add(data, objective):
                return

    def scores(self, layers: dict[str, float]) -> Scores:
        self._scores.layers = layers
        if self._finish:
            with np.errstate(all="ignore"):
                self._finish(self._scores, *map(np.concatenate, zip(*self._kept, strict=True)))
        return self._scores

    def _add(self, data: Dataset, objective: Objective) -> bool:
        kind, first = objective.options.type, objective.inputs[0]
        units = self._model.units(first.node.name) if first.output == "output" else None
        if first.output != "output" or not (kind in _KNOWN or units):
            return False
        output, label, *others = (self._rows(data, p) for p in objective.options.inputs)
        weights = others[-1][:, 0] if objective.weighted else np.ones(len(label), np.float32)
        if kind == "pnpair-validation":
            self._keep(_ranking, output[:, -1], label[:, -1], others[0][:, -1])
        elif kind == "multi-class-cross-entropy":
            self._add_classes(output, label[:, 0], weights, first.node.name)
        elif kind == "binary-cross-entropy":
            both = np.stack([1 - output.ravel(), output.ravel()], axis=1)
            truth = (label.ravel() >= 0.5).astype(int)
            self._add_classes(both, truth, weights.repeat(output.shape[1]), first.node.name)
        else:
            output = np.exp(output) if kind == "poisson-cost" else output
            self._keep(_regression, output, units.restored(label) if units else label, weights)
        return True

    def _rows(self, data: Dataset, port: Any) -> HostArray:
        if port.layer in data.whole:
            rows = data.whole[port.layer].values
        else:
            rows = self._model.predict(data, port.layer)
        return np.array(getattr(rows, "rows", rows)).reshape(len(getattr(rows, "rows", rows)), -1)

    def _add_classes(self, p: HostArray, truth: HostArray, weights: HostArray, layer: str) -> None:
        named = self._model.labels(layer) or [str(i) for i in range(p.shape[1])]
        self._scores.labels = named
        best, right = p[:, : len(named)].argmax(axis=1), p[np.arange(len(p)), truth]
        self._keep(
            _classification, truth, best, right, p[:, min(1, p.shape[1] - 1)].copy(), weights
        )

    def _keep(self, finish: Callable[..., None], *columns: HostArray) -> None:
        self._finish = finish
        self._kept.append(columns)


_KNOWN = {
    "square_error",
    "poisson-cost",
    "multi-class-cross-entropy",
    "binary-cross-entropy",
    "pnpair-validation",
}


def _regression(scores: Scores, output: HostArray, truth: HostArray, weights: HostArray) -> None:
    """The constant guess is the mean. With several targets, R² is the mean of theirs."""
    shares = weights / weights.sum(dtype=np.float64)
    errors, spread = np.subtract(output, truth, dtype=np.float64), truth - shares @ truth
    squared, variance = shares @ errors**2, shares @ spread**2
    scores.put("rmse", np.sqrt(squared.mean()), np.sqrt(variance.mean()))
    scores.put("mae", (shares @ abs(errors)).mean(), (shares @ abs(spread)).mean())
    scores.put("r2", 1 - (squared / variance).mean() if variance.all() else np.nan, 0)


def _classification(
    scores: Scores,
    truth: HostArray,
    best: HostArray,
    right: HostArray,
    positive: HostArray,
    weights: HostArray,
) -> None:
    """The constant guess gives each class its share of the rows."""
    count, shares = len(scores.labels), weights / weights.sum(dtype=np.float64)
    prior = np.bincount(truth, shares, count)
    losses = -np.log(np.maximum(right, _LEAST_PROBABILITY, dtype=np.float64))
    scores.put(
        "accuracy",
        np.average((best == truth) & ~np.isnan(right), weights=weights.astype(float)),
        prior.max(),
    )
    scores.put("log_loss", shares @ losses, -prior[prior > 0] @ np.log(prior[prior > 0]))
    if count == 2:
        scores.put("auc", metrics.auc(positive, truth == 1, shares), 0.5)
    if count <= 1000:
        scores.confusion = np.bincount(truth * count + best, minlength=count**2).reshape(count, -1)


def _ranking(scores: Scores, output: HostArray, grades: HostArray, queries: HostArray) -> None:
    """The constant guess ties all rows, which is worth as much as a random order."""
    figures = (metrics.ndcg(x, grades, queries) for x in (output, np.zeros(len(output))))
    scores.put("ndcg", *figures)


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
