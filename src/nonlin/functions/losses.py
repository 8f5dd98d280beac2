"""Cross-entropy: its options, and the check of its labels."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nonlin.engine import arrays
from nonlin.engine.cached_call import Step
from nonlin.engine.call_cache import Call, cached_function
from nonlin.engine.dispatch import adapter_for, is_symbolic, to_host
from nonlin.engine.rows import operation_for, row_axes
from nonlin.expr.graph import Expr
from nonlin.expr.signature import Signature
from nonlin.formulas.losses import WRONG_LABELS, cross_entropy
from nonlin.functions.activation import Activation
from nonlin.functions.family import Family, Member
from nonlin.functions.softmax import check_positions
from nonlin.pickling import recipe


class CrossEntropy(Family):
    """−ln softmax(logits)[label], for each row. The result has no class axis.

    `labels` holds integers, and has the shape of `logits` without `axis`. A row whose label is
    `ignore_index` has loss 0 and gradient 0. Any other label that is no class is a ValueError, or
    gives NaN where labels cannot be read, as on a GPU or under `jax.jit`. `label_smoothing` moves
    that share of the target from the label to all classes evenly.

        loss = nl.cross_entropy(logits, labels).mean()
        nl.cross_entropy.backward(logits, labels, 1 / len(labels), out=logits)
    """

    signature = Signature(
        "cross_entropy",
        ("logits", "labels"),
        {"axis": -1, "label_smoothing": 0.0, "ignore_index": -100},
    )
    passes_floats_on = False
    doc = inspect.cleandoc(__doc__ or "")

    def select(self, inputs: Sequence[Any], options: Mapping[str, Any]) -> Member:
        smoothing = arrays.as_real("label_smoothing", options.get("label_smoothing", 0.0))
        if not 0 <= smoothing <= 1:
            raise ValueError(f"label_smoothing must lie in [0, 1], not {smoothing}")
        if not hasattr(ignored := options.get("ignore_index", -100), "__index__"):
            raise TypeError(f"ignore_index must be an integer, not {ignored!r}")
        parameters: dict[str, Any] = {"ignore_index": float(ignored := operator.index(ignored))}
        if smoothing:
            parameters["label_smoothing"] = smoothing
        if inputs and isinstance(inputs[1], Expr):
            parameters["labels"] = inputs[1]
        elif inputs:
            parameters["labels"] = _checked(inputs[0], inputs[1], options.get("axis", -1), ignored)
        return Member(cross_entropy(bool(smoothing)), inputs[:1], parameters)

    def guards(self, member: Member, axes: tuple[int, ...]) -> Sequence[Step]:
        labels, ignored = member.parameters["labels"], member.parameters["ignore_index"]
        if is_symbolic([labels]):
            return ()
        classes = math.prod(member.inputs[0].shape[axis] for axis in axes)
        return [Step(operator.not_, [Step(_count_wrong, (labels, classes, ignored))])]


@cached_function
def _count_wrong(labels: Any, classes: int, ignored: float) -> Any:
    """Count the labels that are neither a class nor ignored, at the cost of one cached call."""
    operation = operation_for(WRONG_LABELS, tuple(range(labels.ndim)))
    return Call(operation, (labels, classes, ignored), None)


def _checked(logits: Any, labels: Any, axis: Any, ignored: int) -> Any:
    logits = logits if hasattr(logits, "shape") else arrays.as_array("logits", logits)
    labels = labels if adapter_for([labels]) else arrays.as_array("labels", labels)
    if arrays.kinds_of("labels", labels) - set("biu") and 0 not in labels.shape:
        raise TypeError(f"labels must hold integers, not {getattr(labels, 'dtype', 'floats')}")
    classes = math.prod(logits.shape[i] for i in row_axes(axis, len(logits.shape)))
    check_positions("cross_entropy", logits, classes)
    if is_symbolic([labels]) or not isinstance(classes, int):
        return labels
    values = np.asarray(to_host(labels), np.int64)
    if values.size and values.view(np.uint64).max() >= classes:  # A negative label is then huge.
        wrong = values[((values < 0) | (values >= classes)) & (values != ignored)]
        if wrong.size:
            raise ValueError(
                f"labels must lie in [0, {classes}) or equal ignore_index, but one is {wrong[0]}"
            )
    return labels


CROSS_ENTROPY = Activation(CrossEntropy(), recipe("built-in", "cross_entropy"))
