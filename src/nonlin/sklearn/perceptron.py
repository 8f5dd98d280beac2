"""What the classifier and the regressor share: their options, their network and its fitting."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self, SupportsIndex

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from nonlin import net, pickling
from nonlin.net.data.batches import Dataset
from nonlin.net.devices import HostArray
from nonlin.net.optimizers import OptimizerState
from nonlin.net.train import lbfgs
from nonlin.sklearn.weights import Design, Weights, matrices

_FLOATS = (np.float64, np.float32)
_SLOWEST_RATE = 1e-6  # of the adaptive schedule


class _Job(NamedTuple):
    """What each epoch of one call needs."""

    network: net.Network
    data: Dataset
    batch_size: int
    decay: float


@dataclass(eq=False, repr=False)
class Perceptron(BaseEstimator):
    """The base of the two estimators. Its fields are their common parameters."""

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

    _slowing = 1.0  # the share of `learning_rate_init` that the schedule has come down to
    _seed = None  # the network's, and the `random_state` that it came from
    _weights = Weights()  # an unfitted estimator's, which stays empty

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._weights)

    @property
    def coefs_(self) -> list[HostArray]:
        """Each layer's weights. The list, its entries and their values can all be changed."""
        return self._weights.get("coefs_")

    @coefs_.setter
    def coefs_(self, values: list[HostArray]) -> None:
        self.__dict__.setdefault("_weights", Weights()).set("coefs_", values)

    @property
    def intercepts_(self) -> list[HostArray]:
        """Each layer's biases, which can be changed like `coefs_`."""
        return self._weights.get("intercepts_")

    @intercepts_.setter
    def intercepts_(self, values: list[HostArray]) -> None:
        self.__dict__.setdefault("_weights", Weights()).set("intercepts_", values)

    @property
    def network_(self) -> net.Network:
        """The fitted network. It shares its weights with `coefs_` and `intercepts_`."""
        check_is_fitted(self)
        return self._weights.network(self._design())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train until the loss, or with `early_stopping` the held-out score, stops improving."""
        feed = self._start(X, y, sample_weight, not (self.warm_start and self._weights))
        network = self.network_
        network.trainer.state.optimizer, self._slowing = OptimizerState(), 1.0
        finished = self._minimize(feed) if self.solver == "lbfgs" else self._descend(feed)
        network.clear_state()
        network.trainer.check_finite()
        if not finished:
            message = f"{self.solver} has not converged after {self.n_iter_} iterations"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes, `network_` and the rate reached: the same keys in any release."""
        state = dict(super().__getstate__())
        for key in ("_weights", "_slowing", "_seed"):
            state.pop(key, None)
        if self._weights:
            state |= {"network_": self.network_, "_rate": self.learning_rate_init * self._slowing}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        network, rate = state.pop("network_", None), state.pop("_rate", None)
        super().__setstate__(state)
        if network:
            self._slowing, self._seed = rate / self.learning_rate_init, self._noted(network.seed)
            self._weights = Weights()
            self._weights.adopt(network, self._design())

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if type(self).__module__.startswith("nonlin."):
            return *pickling.recipe(type(self).__name__), self.__getstate__()
        return super().__reduce_ex__(protocol)

    def _design(self) -> Design:
        """Describe the network. Its seed is drawn again if `random_state` is a new number."""
        if self._seed is None or self._seed != self._noted(self._seed[0]):
            self._seed = self._noted(check_random_state(self.random_state).randint(2**31))
        return Design(self.activation, float(self.dropout), self.out_activation_, self._seed[0])

    def _noted(self, seed: int) -> tuple[int, Any]:
        return seed, self.random_state if isinstance(self.random_state, Integral) else None

    def _is_stochastic(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit needs solver 'adam' or 'sgd'")
        return True

    def _fit_once(self, X: Any, y: Any, sample_weight: Any, **extra: Any) -> Self:
        if self.early_stopping:
            raise ValueError("partial_fit cannot hold rows out: set early_stopping=False")
        job = self._job(self._start(X, y, sample_weight, not self._weights, **extra))
        with _interruptible():
            self._epoch(job)
        job.network.trainer.check_finite()
        self.best_loss_: float | None = min(self.loss_curve_, default=math.inf)
        return self

    def _start(self, X: Any, y: Any, weights: Any, fresh: bool, **extra: Any) -> dict[str, Any]:
        """Check the options and the data, and return the data as a feed."""
        self._validate_params()
        if self.dropout and self.solver == "lbfgs":
            raise ValueError("dropout needs solver 'adam' or 'sgd'")
        sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
            raise ValueError(f"hidden_layer_sizes must be > 0, got {sizes}")
        if fresh:  # a fit that fails must not leave the old weights beside new attributes
            self._weights = Weights()
        elif sizes != (fitted := [np.shape(coef)[-1] for coef in self.coefs_[:-1]]):
            raise ValueError(
                f"hidden_layer_sizes is {sizes}, but the weights to go on from have {fitted}: "
                "fit afresh, with warm_start=False"
            )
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
            random, weights = check_random_state(self.random_state), Weights()
            gain = 2 if self.activation == "logistic" else 6
            weights.draw([X.shape[1], *sizes, self.n_outputs_], gain, random, X.dtype)
            self._seed, self._slowing = self._noted(random.randint(2**31)), 1.0
            weights.network(self._design())
            self._weights = weights
        if fresh or not hasattr(self, "t_"):
            self.n_layers_, self.n_iter_, self.t_ = len(sizes) + 2, 0, 0
            self.loss_curve_: list[float] = []
            self.validation_scores_: list[float] | None = None
        return feed

    def _job(self, feed: dict[str, Any]) -> _Job:
        """Prepare the data and the optimiser. A batch's loss is a mean over the rows' weights."""
        network, mean, rows = self.network_, feed["weight"].mean(), len(feed["weight"])
        data = network.prepare({**feed, "weight": feed["weight"] / mean})
        wanted = 200 if self.batch_size == "auto" else self.batch_size
        batch = rows if self.solver == "lbfgs" else min(wanted, rows)
        decay = float(self.alpha / (batch * mean))
        network.trainer.state.optimizer.use(self._optimizer_at(self.learning_rate_init, decay))
        return _Job(network, data, batch, decay)

    def _optimizer_at(self, rate: float, decay: float) -> net.SGD | net.Adam:
        if self.solver == "sgd":
            return net.SGD(rate, self.momentum, bool(self.nesterovs_momentum), decay)
        return net.Adam(rate, self.beta_1, self.beta_2, self.epsilon, decay, False)

    def _minimize(self, feed: dict[str, Any]) -> bool:
        network, data, _, decay = self._job(feed)
        limits = {"maxiter": self.max_iter, "maxfun": self.max_fun, "gtol": self.tol}
        self.n_iter_ = 0
        result = lbfgs.minimize(network.trainer, data, decay, self._count_iteration, **limits)
        self.n_iter_, self.loss_ = min(result.nit, self.max_iter), float(result.fun)
        return bool(result.success)

    def _descend(self, feed: dict[str, Any]) -> bool:
        """Run epochs until the score stalls. Returns False if `max_iter` came first."""
        feed, held_out = self._split(feed) if self.early_stopping else (feed, None)
        job = self._job(feed)
        parameters = job.network.parameters.values() if held_out else ()
        scores = (getattr(self, "validation_scores_", None) or []) if held_out else []
        best, kept, stalled, finished = -math.inf, [p.snapshot() for p in parameters], 0, True
        self.n_iter_, score = 0, 0.0
        with _interruptible():
            while self.n_iter_ < self.max_iter and not math.isnan(score):
                scores.append(score := self._scored_epoch(job, held_out))
                stalled = stalled + 1 if score < best + self.tol else 0
                if score > best:
                    best, kept = score, [p.snapshot() for p in parameters]
                if stalled > self.n_iter_no_change:
                    if not self._slow_down():
                        break
                    stalled = 0
            else:
                finished = False
        for parameter, value in zip(parameters, kept, strict=True):
            parameter.value = value
        self.validation_scores_ = scores if held_out else None
        self.best_validation_score_ = best if held_out else None
        self.best_loss_ = None if held_out else min(self.loss_curve_, default=math.inf)
        return finished

    def _scored_epoch(self, job: _Job, held_out: dict[str, Any] | None) -> float:
        """Train for an epoch, and return a score that is better if higher.

        With held-out rows a diverged run scores NaN, since there is a best epoch to go back to.
        """
        if held_out is None:
            self._epoch(job)
            return -self.loss_
        try:
            self._epoch(job)
        except net.DivergedError:
            self._count_iteration(math.nan)
            self.loss_curve_.append(math.nan)
            return math.nan
        outputs = job.network.predict({"x": held_out["x"]}, "output")
        if not np.isfinite(outputs).all():
            return math.nan
        measure = metrics.accuracy_score if is_classifier(self) else metrics.r2_score
        with np.errstate(over="ignore"):
            score = measure(held_out["y"], self._decided(outputs), sample_weight=held_out["weight"])
        if self.verbose:
            print(f"Validation score: {score:f}")
        return float(score)

    def _epoch(self, job: _Job) -> None:
        network, data, batch_size, decay = job
        if self.solver == "sgd" and self.learning_rate != "constant":
            rate = self.learning_rate_init * self._slowing
            network.trainer.state.optimizer.use(self._optimizer_at(rate, decay))
        epoch = network.trainer.epoch(data, batch_size, self.shuffle, None)
        # BLAS would wake its own threads for a long dot product, and they would spin on our cores.
        squares = sum(float(np.einsum("ij,ij", p.array, p.array)) for p in matrices(network))
        averaged = self.n_outputs_ if self.out_activation_ == "identity" else 1
        self._count_iteration(epoch.train["cost"] / averaged + decay * squares / 2)
        self.loss_curve_.append(self.loss_)
        self.t_ += data.samples
        if self.solver == "sgd" and self.learning_rate == "invscaling":
            self._slowing = (self.t_ + 1) ** -self.power_t

    def _count_iteration(self, loss: float) -> None:
        self.n_iter_, self.loss_ = self.n_iter_ + 1, loss
        if self.verbose:
            print(f"Iteration {self.n_iter_}, loss = {loss:.8f}")

    def _slow_down(self) -> bool:
        """Lower the learning rate if the schedule allows it, and return whether it did."""
        adaptive = self.solver == "sgd" and self.learning_rate == "adaptive"
        slows = adaptive and self.learning_rate_init * self._slowing > _SLOWEST_RATE
        self._slowing /= 5 if slows else 1
        return bool(slows)

    def _split(self, feed: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Hold out some rows, in the classes' proportions if there are enough of them.

        The only row of a class stays in training.
        """
        y, rows, strata = feed["y"], np.arange(len(feed["y"])), None
        count = math.ceil(self.validation_fraction * len(y))
        if count < 2:
            raise ValueError("the validation set is too small: raise validation_fraction")
        if is_classifier(self) and y.ndim == 1:
            sizes = np.bincount(y)
            common, classes = np.flatnonzero(sizes[y] > 1), np.count_nonzero(sizes > 1)
            rows = common if len(common) > count else rows
            strata = y[rows] if classes <= count <= len(common) - classes and classes else None
        seed = self.network_.seed
        held = train_test_split(rows, test_size=count, random_state=seed, stratify=strata)[1]
        trained = np.setdiff1d(np.arange(len(y)), held)
        return {k: x[trained] for k, x in feed.items()}, {k: x[held] for k, x in feed.items()}

    def _outputs(self, X: Any) -> HostArray:
        network = self.network_
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=_FLOATS)
        return network.predict({"x": X}, "output")  # type: ignore[no-any-return]

    def _decided(self, outputs: HostArray) -> HostArray:
        """Turn the network's outputs into the form in which `_target` gives the targets."""
        if self.out_activation_ == "softmax":
            return np.asarray(outputs.argmax(axis=1))
        outputs = outputs[:, 0] if self.n_outputs_ == 1 else outputs
        return (outputs > 0.5).astype(int) if self.out_activation_ == "logistic" else outputs


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ctrl-C ends the training and leaves a usable model, as in scikit-learn."""
    try:
        yield
    except KeyboardInterrupt:
        warnings.warn("training was interrupted by the user", stacklevel=5)
