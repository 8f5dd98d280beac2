"""How each estimator reads its targets and gives its predictions."""

from __future__ import annotations

from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import neural_network
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils._param_validation import Interval
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from nonlin.net.devices import HostArray
from nonlin.sklearn.perceptron import Perceptron


def _constraints(original: Any) -> dict[str, Any]:
    return {
        **original._parameter_constraints,
        "activation": [str, dict, callable],
        "dropout": [Interval(Real, 0, 1, closed="left")],
    }


class MLPClassifier(ClassifierMixin, Perceptron):
    """A multi-layer perceptron with the parameters and attributes of scikit-learn's classifier.

    `activation` is anything that a layer of `nonlin.net` takes, and `dropout` is the share of each
    hidden layer that training drops. `network_` is the fitted `nonlin.net.Network`.

        model = MLPClassifier((128,), activation="mish", dropout=0.2).fit(x, y)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = _constraints(neural_network.MLPClassifier)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @available_if(Perceptron._is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch. The first call must list all the `classes`."""
        if classes is None and not hasattr(self, "classes_"):
            raise ValueError("classes must be passed on the first call to partial_fit")
        return self._fit_once(X, y, sample_weight, classes=classes, partial=True)

    def predict(self, X: Any) -> HostArray:
        """Return each row's most probable class, or for several labels an indicator matrix."""
        decided = self._decided(self._outputs(X))
        if decided.ndim == 2:
            return decided
        return self.classes_[np.minimum(decided, len(self.classes_) - 1)]  # type: ignore[no-any-return]

    def predict_proba(self, X: Any) -> HostArray:
        """Return each row's probability for each of `classes_`."""
        outputs = self._outputs(X)
        return np.hstack([1 - outputs, outputs]) if self.n_outputs_ == 1 else outputs

    def predict_log_proba(self, X: Any) -> HostArray:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _target(self, y: Any, fresh: bool, classes: Any = None, partial: bool = False) -> HostArray:
        """Learn or check the classes, and return `y` as ids or as an indicator matrix."""
        check_classification_targets(y)
        multilabel = y.ndim == 2
        if fresh or not hasattr(self, "classes_"):
            self.classes_ = LabelBinarizer().fit(y if classes is None else classes).classes_
            count = len(self.classes_)
            self.n_outputs_ = count if multilabel or count > 2 else 1
            self.out_activation_ = "softmax" if count > 2 and not multilabel else "logistic"
        if classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(f"classes must stay {self.classes_}, as on the first call")
        present = unique_labels(y)
        complete = partial or len(present) == len(self.classes_)
        if not (complete and np.isin(present, self.classes_).all()):
            raise ValueError(f"y has the classes {present}, and the network has {self.classes_}")
        if multilabel:
            return y.toarray() if hasattr(y, "toarray") else y  # type: ignore[no-any-return]
        return self.classes_.searchsorted(y)  # type: ignore[no-any-return]


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, Perceptron):
    """A multi-layer perceptron with the parameters and attributes of scikit-learn's regressor.

    It takes `activation` and `dropout`, and has `network_`, as `MLPClassifier` does.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = _constraints(neural_network.MLPRegressor)

    loss: str = field(default="squared_error", kw_only=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    @available_if(Perceptron._is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch."""
        return self._fit_once(X, y, sample_weight)

    def predict(self, X: Any) -> HostArray:
        """Return each row's predicted target."""
        return self._decided(self._outputs(X))

    def _target(self, y: Any, fresh: bool) -> HostArray:
        if fresh or not hasattr(self, "n_outputs_"):
            self.n_outputs_ = y.shape[1] if y.ndim == 2 else 1
        self.out_activation_ = "exp" if self.loss == "poisson" else "identity"
        return np.asarray(y, np.float64)
