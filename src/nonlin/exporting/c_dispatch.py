"""Writes an enum, a parameter struct and a switch, with which C chooses a function at run time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias, TypeGuard

from nonlin.codegen.text.writer import Writer
from nonlin.exporting.c_loops import array_arguments, c_name
from nonlin.exporting.routine import Routine, Table

Groups: TypeAlias = Mapping[str, Sequence[Routine | Table]]


def dispatch_convention(groups: Groups, prefix: str) -> list[str]:
    if not (directions := _directions(groups)):
        return []
    return [
        "\n".join(f"  {_signature(prefix, chosen)}" for chosen in directions),
        f"These run the function that {prefix}_function names, and return 0, or -1 for no such "
        f"function. Null parameters stand for {prefix}_default_parameters().",
    ]


def write_dispatch(writer: Writer, groups: Groups, prefix: str) -> None:
    if not (directions := _directions(groups)):
        return
    with writer.block(f"typedef enum {prefix}_function", f"}} {prefix}_function;\n"):
        writer.line(*(f"{_constant(prefix, name)}," for name in [*directions[0], "function_count"]))
    pairs = [pair for name, x in directions[0].items() for pair in _fields(name, x).items()]
    fields = dict(pairs) or {"unused": 0}
    if len(fields) < len(pairs):
        raise ValueError("two parameters would share a field: pass a dict of names and functions")
    with writer.block(f"typedef struct {prefix}_parameters", f"}} {prefix}_parameters;\n"):
        writer.line(*(f"float {field};" for field in fields))
    with writer.block(
        f"static inline {prefix}_parameters {prefix}_default_parameters(void)", "}\n"
    ):
        writer.line(f"{prefix}_parameters parameters;")
        for field, value in fields.items():
            writer.line(f"parameters.{field} = {writer.literal(value)};")
        writer.line("return parameters;")
    for chosen in directions:
        with writer.block(f"static inline {_signature(prefix, chosen)}", "}\n"):
            _write_switch(writer, chosen, prefix)


def _write_switch(writer: Writer, chosen: Mapping[str, Routine], prefix: str) -> None:
    defaults = f"{prefix}_default_parameters()"
    writer.line(f"const {prefix}_parameters p = parameters ? *parameters : {defaults};", "(void)p;")
    with writer.block("switch (function)"):
        for name, x in chosen.items():
            arguments = [a.name for a in x.tensors]
            arguments += ["n", *(f"p.{field}" for field in _fields(name, x))]
            call = f"{c_name(x)}({', '.join(arguments)})"
            writer.line(f"case {_constant(prefix, name)}: {call}; return 0;")
        writer.line("default: return -1;")


def _directions(groups: Groups) -> list[dict[str, Routine]]:
    """Return the forward routines from one float array to another, then their backward ones."""
    plain = {name: [x for x in group if _is_plain(x)] for name, group in groups.items()}
    routines = {name: group for name, group in plain.items() if len(group) == len(groups[name])}
    return [dict(zip(routines, each, strict=True)) for each in zip(*routines.values(), strict=True)]


def _is_plain(x: Routine | Table) -> TypeGuard[Routine]:
    if isinstance(x, Table) or any(parameter.is_array for parameter in x.parameters):
        return False
    arrays = [each.name for each in x.tensors if each.is_array]
    return arrays in (["x", "y"], ["x", "dy", "dx"]) and len(arrays) == len(x.tensors)


def _signature(prefix: str, chosen: Mapping[str, Routine]) -> str:
    like = next(iter(chosen.values()))
    arguments = [f"{prefix}_function function", *array_arguments(like)]
    arguments.append(f"const {prefix}_parameters *parameters")
    return f"int {prefix}_apply{'_backward' * (len(like.inputs) > 1)}_f32({', '.join(arguments)})"


def _constant(prefix: str, name: str) -> str:
    return f"{prefix}_{name}".upper()


def _fields(name: str, routine: Routine) -> dict[str, float]:
    return {f"p_{name}{x.name[1:]}": routine.defaults[x.leaf] for x in routine.parameters}
