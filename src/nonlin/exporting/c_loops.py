"""Writes C functions over arrays. Every loop has a label, for a synthesis tool's directives."""

from __future__ import annotations

from collections.abc import Sequence

from nonlin.codegen.text.rows import Destination, Element, Source, write_row
from nonlin.codegen.text.writer import Writer
from nonlin.exporting.routine import Argument, Routine, Table
from nonlin.expr.graph import Expr


def c_name(function: Routine | Table) -> str:
    suffix = f"{function.entries.dtype.kind}8" if isinstance(function, Table) else "f32"
    return f"{function.name}_{suffix}"


def array_arguments(routine: Routine) -> list[str]:
    """Declare the arguments that come before the parameters."""
    return [*_declared(routine.inputs), *(f"float *{y.name}" for y in routine.outputs), "size_t n"]


def signature(function: Routine | Table) -> str:
    if isinstance(function, Table):
        type = f"{function.entries.dtype.name}_t"
        arguments = [f"const {type} *x", f"{type} *y", "size_t n"]
    else:
        arguments = array_arguments(function) + _declared(function.parameters)
    return f"void {c_name(function)}({', '.join(arguments)})"


def write_array_function(writer: Writer, function: Routine | Table) -> None:
    if isinstance(function, Routine) and function.is_elementwise:
        function.write_functions(writer)
    with writer.block(f"static inline {signature(function)}", "}\n"):
        if isinstance(function, Table):
            _write_lookup(writer, function)
        elif function.is_elementwise:
            _write_elementwise(writer, function)
        else:
            _write_row(writer, function)


def _declared(arguments: Sequence[Argument]) -> list[str]:
    return [f"const float *{x.name}" if x.is_array else f"float {x.name}" for x in arguments]


def _write_lookup(writer: Writer, table: Table) -> None:
    writer.constant_array("table", table.entries)
    with writer.loop(0, "n", label=f"{table.name}_loop") as i:
        writer.line(f"y[{i}] = table[(uint8_t)x[{i}]];")


def _write_elementwise(writer: Writer, routine: Routine) -> None:
    with writer.loop(0, "n", label=f"{routine.name}_loop") as i:
        calls = routine.calls([writer.let("float", f"{x.name}[{i}]") for x in routine.inputs])
        for y, call in zip(routine.outputs, calls, strict=True):
            writer.line(f"{y.name}[{i}] = {call};")


def _write_row(writer: Writer, routine: Routine) -> None:
    arguments = [*routine.inputs, *routine.parameters]
    writer.line(" ".join(f"(void){x.name};" for x in arguments))  # a result may need only some
    sources: dict[Expr, Source] = {
        x.leaf: _array(x.name) if x.is_array else x.name for x in arguments
    }
    destinations = [
        Destination(
            y.value, _array(y.name) if y.is_array else f"*{y.name}", "+" * y.accumulates + "="
        )
        for y in routine.outputs
    ]
    write_row(writer, routine.name, "n", {**routine.program.fixed, **sources}, destinations)


def _array(name: str) -> Element:
    return lambda index: f"{name}[{index}]"
