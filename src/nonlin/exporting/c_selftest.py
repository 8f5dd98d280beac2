"""Test vectors and their checker, to run on the target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from nonlin.codegen.text.writer import Writer
from nonlin.exporting.c_loops import c_name, c_type, write_array
from nonlin.exporting.routine import Array, Routine, Table


class Case(NamedTuple):
    """Arrays of one length: one for each input, and two for each output."""

    function: Routine | Table
    inputs: Sequence[Array]
    expected: Sequence[Array]
    tolerances: Sequence[Array]


def write_selftest(writer: Writer, cases: Sequence[Case], prefix: str) -> None:
    with writer.block(
        f"static inline int {prefix}_selftest_wrong(float y, float expected, float tolerance)",
        "}\n",
    ):
        writer.line(
            "return !(y == expected || (y != y && expected != expected) ||",
            "         fabsf(y - expected) <= tolerance);",
        )
    with writer.block(f"static inline int {prefix}_selftest(void)", "}\n"):
        writer.line("int wrong = 0;")
        for case in cases:
            with writer.block(""):
                _write_case(writer, case, prefix)
        writer.line("return wrong;")


def _write_case(writer: Writer, case: Case, prefix: str) -> None:
    function, count, type = case.function, len(case.inputs[0]), c_type(case.function)
    for role, arrays in zip(("x", "expected", "tolerance"), case[1:], strict=True):
        for i, array in enumerate(arrays):
            write_array(writer, type, f"{role}{i}", map(_constant, array))
    outputs = [f"y{i}" for i in range(len(case.expected))]
    writer.line(*(f"{type} {y}[{count}];" for y in outputs))
    defaults = function.parameters.values() if isinstance(function, Routine) else ()
    arguments = [*(f"x{i}" for i in range(len(case.inputs))), *outputs, str(count)]
    writer.line(f"{c_name(function)}({', '.join([*arguments, *map(writer.literal, defaults)])});")
    with writer.loop(0, count, label=f"{function.name}_check") as j:
        for i, y in enumerate(outputs):
            values = f"{y}[{j}], expected{i}[{j}], tolerance{i}[{j}]"
            writer.line(f"wrong += {prefix}_selftest_wrong({values});")


def _constant(value: Array) -> str:
    if value.dtype.kind != "f":
        return str(value)
    if math.isfinite(value):
        return f"{value!s}f"
    return "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
