"""What the classifier and the regressor share: their options, their network and its fitting."""

from __future__ import annotations

import warnings
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from nonlin import net
from nonlin.net.devices import HostArray
from nonlin.net.train import lbfgs

_FLOATS = (np.float64, np.float32)

# By scikit-learn's name for the output's activation: ours, the cost, and its coefficient.
_OUTPUTS = {
    "softmax": ("softmax", "multi-class-cross-entropy", 1.0),
    "logistic": ("sigmoid", "binary-cross-entropy", 1.0),
    "identity": ("linear", "square_error", 0.5),
    "exp": ("exponential", "poisson-cost", 1.0),
}


@dataclass(eq=False, repr=False)
class Perceptron(BaseEstimator):
    hidden_layer_sizes: Any = (100,)
    activation: Any = "relu"
    _: KW_ONLY
    dropout: float = 0.0
    solver: str = "adam"
    alpha: float = 1e-4
    batch_size: Any = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 1e-3
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: int = 10
    max_fun: int = 15000

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def coefs_(self) -> list[HostArray]:
        return [p.value for p in self.network_.parameters.values() if p.decay]

    @property
    def intercepts_(self) -> list[HostArray]:
        return [p.value for p in self.network_.parameters.values() if not p.decay]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train until the loss, or with `early_stopping` the held-out score, stops improving."""
        feed = self._start(X, y, sample_weight, not (self.warm_start and hasattr(self, "network_")))
        finished = self._minimize(feed) if self.solver == "lbfgs" else self._descend(feed)
        self.network_.clear_state()
        if not finished:
            message = f"{self.solver} has not converged after {self.n_iter_} iterations"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _fit_once(self, X: Any, y: Any, sample_weight: Any, **extra: Any) -> Self:
        if self.solver == "lbfgs" or self.early_stopping:
            raise ValueError("partial_fit needs solver 'adam' or 'sgd', and no early_stopping")
        feed = self._start(X, y, sample_weight, not hasattr(self, "network_"), **extra)
        self._epoch(*self._prepared(feed))
        self.best_loss_: float | None = min(self.loss_curve_)
        return self

    def _start(self, X: Any, y: Any, weights: Any, fresh: bool, **extra: Any) -> dict[str, Any]:
        self._validate_params()
        if self.dropout and self.solver == "lbfgs":
            raise ValueError("dropout needs solver 'adam' or 'sgd'")
        X, y = validate_data(
            self, X, y, reset=fresh, accept_sparse="csr", multi_output=True, dtype=_FLOATS
        )
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        feed = {"x": X, "y": self._target(y, fresh, **extra)}
        feed["weight"] = _check_sample_weight(weights, X, ensure_non_negative=True)
        if not feed["weight"].any():
            raise ValueError("sample_weight must not be all zero")
        if fresh:
            seed = check_random_state(self.random_state).randint(2**31)
            self.network_: net.Network = net.Network(self._graph(), seed, X.dtype)
            self.n_layers_, self.n_iter_, self.t_ = len(self.coefs_) + 1, 0, 0
            self.loss_curve_: list[float] = []
            self._rate = self.learning_rate_init
        return feed

    def _graph(self) -> net.Graph:
        sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
            raise ValueError(f"hidden_layer_sizes must be > 0, got {sizes}")
        graph = net.Graph()
        x = graph.data("x", size=self.n_features_in_)
        activation = "sigmoid" if self.activation == "logistic" else self.activation
        for i, size in enumerate(sizes):
            x = graph.fc(f"hidden{i}", x, size=size, activation=activation, drop_rate=self.dropout)
        output, cost, coeff = _OUTPUTS[self.out_activation_]
        graph.fc("output", x, size=self.n_outputs_, activation=output)
        graph.data("y", size=self.n_outputs_, ids=output == "softmax")
        read = {"layer": "output", "output": "pre_activation" if "poisson" in cost else "output"}
        graph.add(cost, "cost", read, "y", graph.data("weight", size=1), coeff=coeff)
        for name in [*(f"hidden{i}" for i in range(len(sizes))), "output"]:
            graph.parameter(f"{name}.bias", decay=False)
        return graph

    def _prepared(self, feed: dict[str, Any]) -> tuple[Any, int, float]:
        """The data, the batch size and the decay. A batch's loss is a mean over its weight."""
        mean, rows = feed["weight"].mean(), len(feed["weight"])
        data = self.network_.prepare({**feed, "weight": feed["weight"] / mean})
        wanted = 200 if self.batch_size == "auto" else self.batch_size
        batch = rows if self.solver == "lbfgs" else min(wanted, rows)
        return data, batch, float(self.alpha / (batch * mean))

    def _minimize(self, feed: dict[str, Any]) -> bool:
        data, _, decay = self._prepared(feed)
        limits = {"maxiter": self.max_iter, "maxfun": self.max_fun, "gtol": self.tol}
        result = lbfgs.minimize(self.network_.trainer, data, decay, **limits)
        self.n_iter_, self.loss_ = min(result.nit, self.max_iter), float(result.fun)
        return bool(result.success)

    def _descend(self, feed: dict[str, Any]) -> bool:
        feed, held_out = self._split(feed) if self.early_stopping else (feed, None)
        prepared, parameters = self._prepared(feed), self.network_.parameters.values()
        scores, best, kept, stalled, finished = [], -np.inf, [], 0, False
        self.n_iter_ = 0
        while self.n_iter_ < self.max_iter and not finished:
            self._epoch(*prepared)
            scores.append(self._held_out_score(held_out) if held_out else -self.loss_)
            stalled = stalled + 1 if scores[-1] < best + self.tol else 0
            if scores[-1] > best:
                best, kept = scores[-1], [p.snapshot() for p in parameters if held_out]
            if stalled > self.n_iter_no_change:
                stalled, finished = 0, not self._slow_down()
        for parameter, value in zip(parameters, kept, strict=False):
            parameter.value = value
        self.validation_scores_ = scores if held_out else None
        self.best_validation_score_ = best if held_out else None
        self.best_loss_ = None if held_out else -best
        return finished

    def _epoch(self, data: Any, batch: int, decay: float) -> None:
        optimizer: net.SGD | net.Adam
        if self.solver == "sgd":
            optimizer = net.SGD(self._rate, self.momentum, bool(self.nesterovs_momentum), decay)
        else:
            optimizer = net.Adam(self._rate, self.beta_1, self.beta_2, self.epsilon, decay, False)
        (epoch,) = self.network_.fit(data, 1, batch, optimizer, shuffle=self.shuffle)
        weights = [p.array.ravel() for p in self.network_.parameters.values() if p.decay]
        averaged = self.n_outputs_ if self.out_activation_ == "identity" else 1
        self.loss_ = epoch.train["cost"] / averaged + decay * sum(float(w @ w) for w in weights) / 2
        self.loss_curve_.append(self.loss_)
        self.n_iter_, self.t_ = self.n_iter_ + 1, self.t_ + data.samples
        if self.solver == "sgd" and self.learning_rate == "invscaling":
            self._rate = self.learning_rate_init / (self.t_ + 1) ** self.power_t
        if self.verbose:
            print(f"Iteration {self.n_iter_}, loss = {self.loss_:.8f}")

    def _slow_down(self) -> bool:
        slows = self.solver == "sgd" and self.learning_rate == "adaptive" and self._rate > 1e-6
        self._rate /= 5 if slows else 1
        return bool(slows)

    def _split(self, feed: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        parts = train_test_split(
            *feed.values(),
            test_size=self.validation_fraction,
            random_state=self.network_.seed,
            stratify=feed["y"] if is_classifier(self) and feed["y"].ndim == 1 else None,
        )
        if parts[1].shape[0] < 2:
            raise ValueError("the validation set is too small: raise validation_fraction")
        return dict(zip(feed, parts[::2], strict=True)), dict(zip(feed, parts[1::2], strict=True))

    def _held_out_score(self, feed: dict[str, Any]) -> float:
        outputs = self._decided(self.network_.predict(feed, "output"))
        score = metrics.accuracy_score if is_classifier(self) else metrics.r2_score
        return float(score(feed["y"], outputs, sample_weight=feed["weight"]))

    def _outputs(self, X: Any) -> HostArray:
        check_is_fitted(self, "network_")
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=_FLOATS)
        return self.network_.predict({"x": X}, "output")  # type: ignore[no-any-return]

    def _decided(self, outputs: HostArray) -> HostArray:
        """In the form that `_target` gives."""
        if self.out_activation_ == "softmax":
            return np.asarray(outputs.argmax(axis=1))
        outputs = outputs[:, 0] if self.n_outputs_ == 1 else outputs
        return (outputs > 0.5).astype(int) if self.out_activation_ == "logistic" else outputs
