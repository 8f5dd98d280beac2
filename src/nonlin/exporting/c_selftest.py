"""Writes a C function that checks exported code against known answers, on the target itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nonlin.codegen.text.writer import Writer
from nonlin.engine.arrays import Array


class Call(NamedTuple):
    """A call that takes `inputs`, an array for each of `expected`, and then `others`.

    An argument is an array, or else the text of a number.
    """

    function: str
    inputs: Sequence[Array | str]
    expected: Sequence[Array]
    tolerances: Sequence[Array]
    others: Sequence[Array | str]


def write_selftest(writer: Writer, calls: Sequence[Call], prefix: str) -> str:
    """Write the self-test, and return a sentence about it for the header's opening comment."""
    arguments = dict.fromkeys(["y", "expected", "tolerance"], "float")
    with writer.function("bool", f"{prefix}_selftest_wrong", arguments):
        writer.line(
            "return !(y == expected || (y != y && expected != expected) ||",
            "         fabsf(y - expected) <= tolerance);",
        )
    with writer.block(f"static inline int {prefix}_selftest(void)", "}\n"):
        writer.line("int wrong = 0;")
        for call in calls:
            with writer.block(""):
                _write_call(writer, call, prefix)
        writer.line("return wrong;")
    return f"int {prefix}_selftest(void) counts wrong results on built-in vectors, so 0 is a pass."


def _write_call(writer: Writer, call: Call, prefix: str) -> None:
    def declared(role: str, values: Sequence[Array | str]) -> list[str]:
        names = [x if isinstance(x, str) else f"{role}{i}" for i, x in enumerate(values)]
        for name, x in zip(names, values, strict=True):
            if not isinstance(x, str):
                writer.constant_array(name, x)
        return names

    inputs, others = declared("x", call.inputs), declared("p", call.others)
    declared("expected", call.expected)
    declared("tolerance", call.tolerances)
    outputs = [f"y{i}" for i in range(len(call.expected))]
    for y, values in zip(outputs, call.expected, strict=True):
        type = "float" if values.dtype.kind == "f" else f"{values.dtype.name}_t"
        writer.line(f"{type} {y}[{values.size}] = {{0}};")
    writer.line(f"{call.function}({', '.join([*inputs, *outputs, *others])});")
    for i, values in enumerate(call.expected):
        with writer.loop(0, values.size, label=f"{call.function}_check{i}") as j:
            compared = f"y{i}[{j}], expected{i}[{j}], tolerance{i}[{j}]"
            writer.line(f"wrong += {prefix}_selftest_wrong({compared});")
