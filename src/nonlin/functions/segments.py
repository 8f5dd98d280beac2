"""Softmax over segments of the first axis, which are given by offsets or by ids."""

from __future__ import annotations

import operator
from typing import Any

from nonlin.engine.dispatch import compilable
from nonlin.engine.rows import segmented
from nonlin.engine.variants import variants
from nonlin.expr import program
from nonlin.formulas.rows import row_formula
from nonlin.functions.configurable import Configurable

_PROGRAMS: dict[str, tuple[Any, ...]] = {
    "forward": (program.forward,),
    "backward": (program.backward, (0,), (0,)),
    "backward_from_output": (program.backward_from_output,),
}


class SequenceSoftmax(Configurable):
    """softmax over each run of rows `offsets[i]:offsets[i + 1]`, and each column apart.

    `x` has shape (n, ...). The offsets run from 0 to n, and a segment may be empty.
    """

    name, kind = "sequence_softmax", "axis"

    def __call__(self, x: Any, /, offsets: Any, *, out: Any = None) -> Any:
        return _over("offsets", "forward", (x, offsets), None, out)

    def backward(self, x: Any, dy: Any, /, offsets: Any, *, out: Any = None) -> Any:
        """Return the gradient by x."""
        return _over("offsets", "backward", (x, dy, offsets), None, out)

    def backward_from_output(self, y: Any, dy: Any, /, offsets: Any, *, out: Any = None) -> Any:
        """Return the gradient by x, from the result y."""
        return _over("offsets", "backward_from_output", (y, dy, offsets), None, out)


class SegmentSoftmax(Configurable):
    """softmax over the rows that share an id in `index`, in any order, and each column apart.

    `x` has shape (n, ...). Ids start at 0, and lie below `num_segments` if that is given.
    """

    name, kind = "segment_softmax", "axis"

    def __call__(
        self, x: Any, /, index: Any, num_segments: int | None = None, *, out: Any = None
    ) -> Any:
        return _over("index", "forward", (x, index), num_segments, out)

    def backward(
        self, x: Any, dy: Any, /, index: Any, num_segments: int | None = None, *, out: Any = None
    ) -> Any:
        """Return the gradient by x."""
        return _over("index", "backward", (x, dy, index), num_segments, out)

    def backward_from_output(
        self, y: Any, dy: Any, /, index: Any, num_segments: int | None = None, *, out: Any = None
    ) -> Any:
        """Return the gradient by x, from the result y."""
        return _over("index", "backward_from_output", (y, dy, index), num_segments, out)


@compilable
def _over(
    by: str,
    direction: str,
    arguments: tuple[Any, ...],
    count: int | None,
    out: Any,
) -> Any:
    if count is not None:
        if not hasattr(count, "__index__"):
            raise TypeError(f"num_segments must be an integer, not {type(count).__name__}")
        if (count := operator.index(count)) < 0:
            raise ValueError(f"num_segments must not be negative, but is {count}")
    softmax, _ = variants(row_formula("softmax"), *_PROGRAMS[direction]).select({})
    return segmented(softmax, by, count)(*arguments, out=out)[0]


SEGMENT_SOFTMAXES = (SequenceSoftmax(), SegmentSoftmax())
