"""C functions over arrays. Every loop has a label, for a synthesis tool's directives."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence

from nonlin.codegen.text.dialects import C
from nonlin.codegen.text.reductions import COMBINE, EMPTY, compensated_add
from nonlin.codegen.text.rewrites import lower_for
from nonlin.codegen.text.writer import Scope, Writer
from nonlin.exporting.routine import Routine, Table
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Stages

_LANES = 32  # running totals, which a compiler can keep in vectors


def c_name(function: Routine | Table) -> str:
    suffix = f"{function.entries.dtype.kind}8" if isinstance(function, Table) else "f32"
    return f"{function.name}_{suffix}"


def c_type(function: Routine | Table) -> str:
    return f"{function.entries.dtype.name}_t" if isinstance(function, Table) else "float"


def array_arguments(
    inputs: Sequence[str], outputs: Sequence[str], type: str = "float"
) -> list[str]:
    return [*(f"const {type} *{x}" for x in inputs), *(f"{type} *{y}" for y in outputs), "size_t n"]


def signature(function: Routine | Table) -> str:
    if isinstance(function, Table):
        arguments = array_arguments("x", "y", c_type(function))
    else:
        arguments = array_arguments(function.inputs, function.outputs)
        arguments += [f"float {name}" for name in function.parameters]
    return f"void {c_name(function)}({', '.join(arguments)})"


def write_array(writer: Writer, type: str, name: str, items: Iterable[object]) -> None:
    texts = list(map(str, items))
    with writer.block(f"static const {type} {name}[{len(texts)}] =", "};"):
        writer.line(*textwrap.wrap(", ".join(texts), 88, break_on_hyphens=False))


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


def _write_lookup(writer: Writer, table: Table) -> None:
    write_array(writer, c_type(table), "table", table.entries.tolist())
    with writer.loop(0, "n", label=f"{table.name}_loop") as i:
        writer.line(f"y[{i}] = table[(uint8_t)x[{i}]];")


def _write_elementwise(writer: Writer, routine: Routine) -> None:
    with writer.loop(0, "n", label=f"{routine.name}_loop") as i:
        calls = routine.calls([writer.let("float", f"{x}[{i}]") for x in routine.inputs])
        writer.line(
            *(f"{y}[{i}] = {call};" for y, call in zip(routine.outputs, calls, strict=True))
        )


def _write_row(writer: Writer, routine: Routine) -> None:
    roots = lower_for(C, routine.program.results)
    known = routine.constants(writer, roots)
    lanes = writer.let("index", f"n < {_LANES} ? n : {_LANES}")
    for number, stage in enumerate(Stages.of(roots).stages, 1):
        label = f"{routine.name}_pass{number}"
        states = [f"totals{number}_{k}" for k in range(len(stage.reductions))]
        totals = dict(zip(stage.reductions, states, strict=True))
        _write_pass(writer, routine, label, totals, known, lanes)
        writer.compute(stage.carried, known)
    with writer.loop(0, "n", label=f"{routine.name}_loop") as i:
        (result,) = writer.compute(roots, _at(routine, i, known))
        writer.line(f"{routine.outputs[0]}[{i}] = {result};")


def _write_pass(
    writer: Writer, routine: Routine, label: str, totals: dict[Expr, str], known: Scope, lanes: str
) -> None:
    """Each reduction's array has a total and its error for each lane, and last for the row."""
    writer.line(*(f"float {name}[2][{_LANES + 1}];" for name in totals.values()))
    with writer.loop(0, _LANES + 1, label=f"{label}_clear") as j:
        for reduction, name in totals.items():
            empty = writer.literal(EMPTY[reduction.op])
            writer.line(f"{name}[0][{j}] = {empty};", f"{name}[1][{j}] = 0.0f;")
    with writer.loop(0, "n", _LANES, label=f"{label}_blocks") as i:
        count = writer.let("index", f"n - {i} < {_LANES} ? n - {i} : {_LANES}")
        with writer.loop(0, count, label=f"{label}_lanes") as j:
            scope = _at(routine, f"{i} + {j}", known)
            for reduction, name in totals.items():
                _absorb(writer, reduction.op, name, j, writer.compute(reduction.args, scope)[0])
    with writer.loop(0, lanes, label=f"{label}_gather") as j:
        for reduction, name in totals.items():
            _absorb(writer, reduction.op, name, _LANES, f"{name}[0][{j}]")
    known.update({x: writer.let("float", f"{name}[0][{_LANES}]") for x, name in totals.items()})


def _at(routine: Routine, index: str, known: Scope) -> Scope:
    pairs = zip(routine.program.arguments, routine.inputs, strict=True)
    return known | {leaf: f"{x}[{index}]" for leaf, x in pairs}


def _absorb(writer: Writer, op: str, totals: str, lane: object, term: str) -> None:
    state = [f"{totals}[{part}][{lane}]" for part in range(2 if op == "row_sum" else 1)]
    step = compensated_add if op == "row_sum" else lambda a, b: [COMBINE[op](a, b)]
    values = writer.apply(step, "float", *state, term)
    writer.line(*(f"{place} = {value};" for place, value in zip(state, values, strict=True)))
