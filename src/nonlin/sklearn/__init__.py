"""scikit-learn's multi-layer perceptrons, with any activation and with dropout."""

from nonlin.sklearn.estimators import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
