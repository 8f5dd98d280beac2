"""Calls on labelled arrays: take the labels off, run on what is inside, and put them back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from nonlin.engine.dispatch import adapter_for


class Labels(Protocol):
    """The labels of one call, in one library."""

    def owns(self, value: Any) -> bool: ...
    def bare(self, name: str, value: Any) -> Any:
        """Return the array inside, as it lies."""

    def aligned(self, name: str, value: Any, without: Sequence[int] = ()) -> Any:
        """Return the array inside, arranged to broadcast by position as its labels say.

        `without` lists the axes of the whole that this array lacks.
        """

    def by_row(self, name: str, value: Any) -> Any:
        """Return the array inside a value that has an entry for each index of axis 0."""

    def whole(self, result: Any) -> Any: ...
    def gradient(self, name: str, argument: Any, result: Any, without: Sequence[int]) -> Any: ...
    def reduced(self, result: Any, axes: Sequence[int], keepdims: bool) -> Any: ...
    def store(self, out: Any, result: Any) -> None: ...


def apply_labelled(
    labels: Labels, operation: Any, arguments: Sequence[Any], outs: Sequence[Any]
) -> list[Any]:
    _check_arrays(labels, [*arguments, *outs])
    values = list(arguments)
    for i, name in enumerate(operation.names):
        if labels.owns(values[i]):
            values[i] = labels.aligned(name, values[i], _lacking(operation, i))
    if operation.by and labels.owns(values[-1]):  # Offsets are positions, but an id has a label.
        unlabelled = labels.by_row if operation.by == "index" else labels.bare
        values[-1] = unlabelled(operation.by, values[-1])
    plain_outs = tuple(None if labels.owns(out) else out for out in outs)
    results = list(
        operation(*values, out=plain_outs if any(o is not None for o in plain_outs) else None)
    )
    for i, result in enumerate(results):
        if i >= len(outs) or plain_outs[i] is None:
            results[i] = _labelled(labels, operation, arguments, i, result)
    for i, out in enumerate(outs):
        if labels.owns(out):
            labels.store(out, results[i])
            results[i] = out
    return results


def _check_arrays(labels: Labels, values: Sequence[Any]) -> None:
    """Refuse an object of the library that is no array, such as a group-by."""
    if not any(map(labels.owns, values)):
        stray = next(x for x in values if adapter_for([x]) is adapter_for(values))
        raise TypeError(f"arguments must be arrays or numbers, not {type(stray).__name__}")


def _labelled(labels: Labels, operation: Any, arguments: Sequence[Any], i: int, result: Any) -> Any:
    if i in operation.program.row_results:
        return labels.reduced(result, operation.axes, operation.program.row_results[i])
    if (source := operation.program.gradient_of.get(i)) is None:
        return labels.whole(result)
    if labels.owns(arguments[source]):
        name, without = operation.names[source], _lacking(operation, source)
        return labels.gradient(name, arguments[source], result, without)
    return result


def _lacking(operation: Any, position: int) -> Sequence[int]:
    return operation.axes if position in operation.squeezed else ()


def labelled_like_first(
    labels_of: Callable[[Sequence[Any]], Labels],
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    forward: Callable[[], Any] | None,
) -> Any:
    """Call a function that goes by position. An axis that it shortens keeps its first labels."""
    labels = labels_of(args[:1])
    _check_arrays(labels, args)
    if forward and len(args) > 1 and labels.owns(args[0]) and labels.owns(dy := args[1]):
        args = [args[0], labels_of([forward(), dy]).aligned("dy", dy), *args[2:]]
    out, options = kwargs.get("out"), dict(kwargs)
    if labels.owns(out):
        del options["out"]
    result = function(*[labels.bare("x", x) if labels.owns(x) else x for x in args], **options)
    if labels.owns(out):
        labels.store(out, labels.whole(result))
    return labels.whole(result) if out is None else out
