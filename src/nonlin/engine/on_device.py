"""Runs an operation on a GPU: checks its arrays, allocates its results and launches it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from nonlin.backends.gpu.device import Device
from nonlin.backends.gpu.segments import Segments
from nonlin.backends.gpu.view import View
from nonlin.backends.layout import Layout
from nonlin.engine import arrays
from nonlin.engine.rows import Segmented
from nonlin.engine.shapes import check_outs
from nonlin.expr.program import RandomWords


def run(
    device: Device, operation: Any, arguments: Sequence[Any], outs: Sequence[Any] = ()
) -> list[Any]:
    """Return the results as the device's arrays. Any argument that is on the host is uploaded."""
    given: list[Any] = [x if type(x) is float else device.view_of(x) or x for x in arguments]
    views = _run(device, operation, given, [_out(device, out) for out in outs])
    return [device.array_of(x) if out is None else out for x, out in zip_longest(views, outs)]


def _run(
    device: Device, operation: Any, arguments: Sequence[Any], outs: Sequence[View | None]
) -> list[View]:
    listed = arguments[-1] if operation.by else None
    leaves = zip(operation.names, operation.program.arguments, arguments, strict=False)
    operands = [_operand(device, name, leaf.op == "parameter", x) for name, leaf, x in leaves]
    whole, layouts = _layouts(device, operation, operands)
    segments = None if listed is None else _segments(device, operation, listed, whole)
    _check_outs(outs, layouts)
    for out in filter(None, outs):
        operands = [_unaffected_by(device, out, x, whole) for x in operands]
    results = [out or device.allocate(x) for x, out in zip_longest(layouts, outs)]
    seen: list[Any] = [*operands, *results]
    for i in operation.squeezed:
        if isinstance(x := seen[i], View):
            seen[i] = x._replace(layout=operation.with_row_axes(i, x.layout, whole))
    operands, targets, axes = seen[: len(operands)], seen[len(operands) :], operation.axes
    width, random = whole.element.working_width, _random(device, operation)
    device.run(
        operation.program, width, whole.shape, operands, targets,
        axes=axes, segments=segments, random=random,
    )  # fmt: skip
    return results


def _out(device: Device, out: Any) -> View | None:
    view = device.view_of(out)
    if out is not None and view is None:
        raise TypeError(f"out must be an array on {device.name}, not {type(out).__name__}")
    return view


def _random(device: Device, operation: Any) -> RandomWords | None:
    """A seed on the device is read by the kernel, so that a captured graph can change it."""
    random: RandomWords | None = operation.random
    if random is None or type(random.seed) is int:
        return random
    seed: Any = device.view_of(random.seed)
    if not seed or seed.layout.shape or seed.layout.dtype.name not in ("int64", "uint64"):
        raise TypeError("seed must be an integer, or a 64-bit one in a 0-d array on the device")
    return random._replace(seed=seed)


def _operand(device: Device, name: str, is_parameter: bool, value: Any) -> View | float:
    if type(value) is float or isinstance(value, View):
        return value
    operand = arrays.as_operand(name, value)
    if isinstance(operand, float):
        return operand
    is_readable = operand.dtype.kind == "f" or operand.dtype in (np.int32, np.bool_)
    if is_parameter and (not is_readable or operand.itemsize * 8 > device.widest):
        with np.errstate(over="ignore"):
            operand = operand.astype(f"f{device.widest // 8}")
    return device.upload(operand)


def _layouts(
    device: Device, operation: Any, operands: Sequence[View | float]
) -> tuple[Layout, list[Layout]]:
    """Return the layouts of the whole and of the results, in floats that the device has."""
    given = tuple([x.layout if isinstance(x, View) else None for x in operands])
    key = ("device", given, device.widest)
    found: tuple[Layout, list[Layout]] | None = operation.launches.get(key)
    if found:
        return found
    whole, results = operation.layouts(given)
    if whole.element.bits > device.widest:
        raise TypeError(
            f"{device.name} has no {whole.dtype}, which these inputs would be computed in: "
            "use float32 or float16"
        )
    widest = np.dtype(f"f{device.widest // 8}")
    narrowed = [
        x if x.element.bits <= device.widest else Layout.packed(x.shape, widest, x.order())
        for x in results
    ]
    operation.launches.put(key, (whole, narrowed))
    return whole, narrowed


def _segments(device: Device, operation: Segmented, listed: Any, whole: Layout) -> Segments:
    on_host = device.download(listed) if isinstance(listed, View) else listed
    checked, _ = operation.checked_segments(on_host, whole.shape)
    return Segments(checked) if operation.by == "offsets" else Segments.of_ids(checked)


def _check_outs(outs: Sequence[View | None], layouts: Sequence[Layout]) -> None:
    check_outs([out and out.layout for out in outs], layouts)
    for i, out in enumerate(outs):
        if out:
            arrays.check_no_self_overlap(out.phantom())
            if any(other and _overlap(out, other) for other in outs[:i]):
                raise ValueError("the arrays in out overlap each other")


def _overlap(a: View, b: View) -> bool:
    return a.memory.space is b.memory.space and arrays.overlap(a.phantom(), b.phantom())


def _unaffected_by(device: Device, out: View, x: View | float, whole: Layout) -> View | float:
    """Return `x`, or a copy of it if the kernel could overwrite an element before reading it."""
    if not isinstance(x, View) or not _overlap(out, x):
        return x
    if x.is_at(out) and x.layout == out.layout and x.layout.shape == whole.shape:
        return x
    dtype = x.layout.dtype if x.layout.element.is_float else whole.dtype
    copy = device.allocate(Layout.packed(x.layout.shape, dtype, x.layout.order()), temporary=True)
    device.copy(x, copy)
    return copy
