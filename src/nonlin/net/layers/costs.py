"""The costs that are a formula and nothing more."""

from __future__ import annotations

from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.net.layers.cost import Cost
from nonlin.net.layers.registry import register_layer


@register_layer("square_error")
class SquareError(Cost):
    def build(self) -> int:
        self.expect_label(self.expect(0))
        return 1

    @staticmethod
    def loss(prediction: Expr, target: Expr) -> Expr:
        return (prediction - target) * (prediction - target)


def logistic_loss(logit: Expr, target: Expr) -> Expr:
    """softplus(logit) − target·logit, in a form that does not cancel."""
    return ops.times(1 - target, ops.softplus(logit)) + ops.times(target, ops.softplus(-logit))


@register_layer("rank-cost")
class RankCost(Cost):
    arity, label, labels = (3, 4), 2, "from 0 to 1"

    def build(self) -> int:
        self.expect(0, size=1)
        self.expect(1, size=1)
        self.expect_label(1)
        return 1

    @staticmethod
    def loss(left: Expr, right: Expr, label: Expr) -> Expr:
        return logistic_loss(left - right, label)


@register_layer("poisson-cost")
class PoissonCost(Cost):
    """Half the Poisson deviance of counts, from the logarithm of their predicted rate."""

    labels = "at least 0"

    def build(self) -> int:
        self.expect_label(self.expect(0))
        return 1

    @staticmethod
    def loss(log_rate: Expr, count: Expr) -> Expr:
        return ops.exp(log_rate) - count + ops.times(count, ops.log(count) - log_rate)
