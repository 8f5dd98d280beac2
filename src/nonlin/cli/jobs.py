"""Works out how a function maps whole files to whole files: their shapes, and its axis in them.

Every file is seen as an array of (slabs, rows, columns) in the file's own order, in which the
function works along the middle axis. An elementwise function sees one long row of columns.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nonlin.cli.npy import Header
from nonlin.engine.arrays import float_dtype
from nonlin.expr.program import forward
from nonlin.functions.activation import Activation

Shape = tuple[int, ...]


class Part(NamedTuple):
    """An input or a result."""

    header: Header
    rows: int
    """Its length along the function's axis, which is 1 if it has a value for each row."""
    squeezed: bool = False
    """Whether the function takes or gives it without that axis, as it takes class labels."""


@dataclass(frozen=True)
class Job:
    function: Any
    """It takes tiles of three axes."""
    slabs: int
    columns: int
    inputs: Sequence[Part]
    results: Sequence[Part]

    def shape(self, part: Part) -> tuple[int, int, int]:
        return self.slabs, part.rows, self.columns


def input_names(function: Any) -> Sequence[str]:
    if isinstance(function, Activation):
        return function.family.signature.inputs
    if "axis" not in function.defaults:
        raise ValueError(f"{function.name} works on segments, not an axis: call it from Python")
    return ["x"]


def job_for(function: Any, paths: Sequence[Path], headers: Sequence[Header]) -> Job:
    """Check that the files fit each other and the function."""
    formula = function.formula if isinstance(function, Activation) else None
    dropped = {leaf.attr for leaf in formula.squeezed.arguments} if formula else set()
    squeezed = [name in dropped for name in input_names(function)]
    whole = [header for header, lacks_axis in zip(headers, squeezed, strict=True) if not lacks_axis]
    first = whole[0]._replace(dtype=float_dtype([header.dtype for header in whole]))
    is_elementwise = formula and not formula.reads_rows
    parts = (
        ((), (), first.shape) if is_elementwise else _split(first.shape, function.defaults["axis"])
    )
    before, along, after = parts
    if not is_elementwise:
        function = _on_tiles(function, math.prod(along))
    slabs, rows, columns = map(math.prod, (before, along, after))
    if first.fortran_order and along:
        slabs, columns = columns, slabs
    inputs = [Part(h, 1 if s else rows, s) for h, s in zip(headers, squeezed, strict=True)]
    for path, part in zip(paths, inputs, strict=True):
        shape = before + after if part.squeezed else first.shape
        _check_alike(paths[headers.index(whole[0])], first, path, part.header, shape)

    def result(length: Shape, lacks_axis: bool = False) -> Part:
        return Part(first._replace(shape=before + length + after), math.prod(length), lacks_axis)

    if formula:
        kept = forward(formula).row_results
        results = [
            result((1,) * len(along) * kept[j], not kept[j]) if j in kept else result(along)
            for j in range(len(formula.results))
        ]
        return Job(function, slabs, columns, inputs, results)
    # A function that slices its rows tells the length of its result by running on no rows.
    if len(along) != 1:
        raise ValueError(f"{function.name} needs one axis, not {along} of {first.shape}")
    shorter = result(function(np.empty((0, rows, 1), np.float32)).shape[1:2])
    if function.kind != "gated":
        return Job(function, slabs, columns, inputs, [shorter])
    # A gate pairs the two halves of a row, so two rows of half the length serve at any length.
    halves, pair = inputs[0]._replace(rows=2), shorter._replace(rows=1)
    return Job(function, slabs, shorter.rows * columns, [halves], [pair])


def _on_tiles(function: Any, length: int) -> Any:
    """Return the function along axis 1, with any vector of parameters laid along that axis."""
    vectors = {name: x for name, x in function.defaults.items() if isinstance(x, np.ndarray)}
    for name, x in vectors.items():
        if x.shape != (length,):
            raise ValueError(f"{name} must have shape ({length},), like a row, not {x.shape}")
    return function.with_defaults(axis=1, **{name: x[:, None] for name, x in vectors.items()})


def _split(shape: Shape, axis: Any) -> tuple[Shape, Shape, Shape]:
    """Return the lengths before the axis, along it, and after it."""
    if axis is None or (not shape and axis in (0, -1)):
        return (), shape, ()
    if not isinstance(axis, int):
        raise ValueError(f"axis must be one integer, or none for all, not {axis}")
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"there is no axis {axis} in an array of shape {shape}")
    axis %= len(shape)
    return shape[:axis], shape[axis : axis + 1], shape[axis + 1 :]


def _check_alike(first_path: Path, first: Header, path: Path, header: Header, shape: Shape) -> None:
    if header.shape != shape:
        wanted = "" if shape == first.shape else f" and not {shape}"
        raise ValueError(
            f"{first_path} has shape {first.shape}, but {path} has {header.shape}{wanted}"
        )
    if header.fortran_order != first.fortran_order and sum(n > 1 for n in shape) > 1:
        raise ValueError(f"only one of {first_path} and {path} is in Fortran order: save it anew")
