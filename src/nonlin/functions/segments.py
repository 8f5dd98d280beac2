"""softmax over segments of the first axis."""

from __future__ import annotations

import operator
from typing import Any, Literal

from nonlin.engine.dispatch import compilable
from nonlin.engine.rows import segmented
from nonlin.formulas.rows import Direction, RowForm
from nonlin.functions.configurable import Configurable


class SequenceSoftmax(Configurable):
    """softmax over each run of rows `offsets[i]:offsets[i + 1]`, and each column apart.

    `x` has shape (n,) or (n, k). The offsets run from 0 to n, and a segment may be empty.
    """

    name, kind = "sequence_softmax", "axis"

    def __call__(self, x: Any, /, offsets: Any, *, out: Any = None) -> Any:
        return _over("offsets", "forward", (x, offsets), None, out)

    def backward(self, x: Any, dy: Any, /, offsets: Any, *, out: Any = None) -> Any:
        """The gradient by x."""
        return _over("offsets", "backward", (x, dy, offsets), None, out)

    def backward_from_output(self, y: Any, dy: Any, /, offsets: Any, *, out: Any = None) -> Any:
        """The gradient by x, from the result y."""
        return _over("offsets", "backward_from_output", (y, dy, offsets), None, out)


class SegmentSoftmax(Configurable):
    """softmax over the rows that share an id in `index`, in any order, and each column apart.

    `x` has shape (n,) or (n, k). Ids start at 0, and lie below `num_segments` if that is given.
    """

    name, kind = "segment_softmax", "axis"

    def __call__(
        self, x: Any, /, index: Any, num_segments: int | None = None, *, out: Any = None
    ) -> Any:
        return _over("index", "forward", (x, index), num_segments, out)

    def backward(
        self, x: Any, dy: Any, /, index: Any, num_segments: int | None = None, *, out: Any = None
    ) -> Any:
        """The gradient by x."""
        return _over("index", "backward", (x, dy, index), num_segments, out)

    def backward_from_output(
        self, y: Any, dy: Any, /, index: Any, num_segments: int | None = None, *, out: Any = None
    ) -> Any:
        """The gradient by x, from the result y."""
        return _over("index", "backward_from_output", (y, dy, index), num_segments, out)


@compilable
def _over(
    by: Literal["offsets", "index"],
    direction: Direction,
    arguments: tuple[Any, ...],
    count: int | None,
    out: Any,
) -> Any:
    if count is not None:
        if not hasattr(count, "__index__"):
            raise TypeError(f"num_segments must be an integer, not {type(count).__name__}")
        if (count := operator.index(count)) < 0:
            raise ValueError(f"num_segments must not be negative, but is {count}")
    return segmented(RowForm("softmax", direction), by, count)(*arguments, out=out)[0]


SEGMENT_SOFTMAXES = (SequenceSoftmax(), SegmentSoftmax())
