"""`nonlin export`: activations as source text, or a network as ONNX."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import nonlin
from nonlin.cli.arguments import as_bad_input, find, numbers
from nonlin.cli.networks import export_network
from nonlin.files import replacing
from nonlin.functions.registry import names, register

Option = typer.Option

_FOR_NETWORKS = {"layer", "sparse", "nested"}
_FOR_BOTH = {"functions", "to", "output"}


def export(
    context: typer.Context,
    functions: Annotated[
        list[str],
        typer.Argument(
            help="Names, or FILE.py:NAME for an activation of your own. "
            "For onnx: a checkpoint, then those of your own that it uses."
        ),
    ],
    to: Annotated[
        str | None,
        Option(help="c, cuda, glsl, wgsl or onnx. Default: c, but onnx for a network."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The file to write. Default: standard output.")
    ] = None,
    dtype: Annotated[
        str,
        Option(help="Also float16; for cuda, float64 and bfloat16; for c, int8 and uint8."),
    ] = "float32",
    backward: Annotated[
        bool | None, Option(help="Default: both passes, but the forward one for a compute shader.")
    ] = None,
    fix: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Compile a parameter in. Repeatable.")
    ] = None,
    fixed: Annotated[bool, Option("--fixed", help="Compile every parameter in.")] = False,
    form: Annotated[str, Option(help="For shaders: kernel, or just the function.")] = "kernel",
    local_size: Annotated[str | None, Option(metavar="X[,Y[,Z]]", help="Default: 64.")] = None,
    selftest: Annotated[
        bool, Option("--selftest", help="For c: add vectors and a checker.")
    ] = False,
    prefix: Annotated[str, Option(help="What every exported name starts with.")] = "nonlin",
    input_codes: Annotated[
        str | None, Option(metavar="SCALE,ZERO", help="What a table's input codes stand for.")
    ] = None,
    output_codes: Annotated[
        str | None, Option(metavar="SCALE,ZERO", help="What a table's output codes stand for.")
    ] = None,
    layer: Annotated[
        list[str] | None, Option(help="For onnx: an output. Default: what the cost reads.")
    ] = None,
    sparse: Annotated[
        list[str] | None, Option(help="For onnx: a data layer that is fed sparse rows.")
    ] = None,
    nested: Annotated[
        list[str] | None, Option(help="For onnx: a data layer that is fed sub-sequences.")
    ] = None,
) -> None:
    """Write activations as C, CUDA, GLSL ES or WGSL, or a trained network as ONNX."""
    suffixes = {Path(path).suffix.lower() for path in (functions[0], output or "")}
    to = to or ("onnx" if suffixes & {".safetensors", ".onnx"} else "c")
    _refuse_unused_options(context, to)
    with as_bad_input():
        if to == "onnx":
            for own in functions[1:]:
                _make_known(find(own))
            export_network(Path(functions[0]), output, layer, sparse or (), nested or ())
            return
        found, parameters = list(map(find, functions)), dict(map(_parameter, fix or ()))
        if dtype in ("int8", "uint8") or input_codes or output_codes:
            codes = numbers("--input-codes", input_codes), numbers("--output-codes", output_codes)
            dtype = "int8" if dtype == "float32" else dtype
            found = [nonlin.quantize(f, codes[0], codes[1], dtype, **parameters) for f in found]
            dtype, parameters = "float32", {}
        text = nonlin.export(
            found,
            to,
            dtype=dtype,
            backward=backward,
            fixed=fixed,
            form=form,
            local_size=None if local_size is None else numbers("--local-size", local_size),
            selftest=selftest,
            prefix=prefix,
            **parameters,
        )
    if output is None:
        sys.stdout.write(text)
        return
    with replacing(output) as draft:
        draft.write_text(text, encoding="ascii")


def _refuse_unused_options(context: typer.Context, to: str) -> None:
    for option in context.command.params:
        name = str(option.name)
        given = context.params[name] not in (option.default, (), [])
        if given and name not in _FOR_BOTH and (name in _FOR_NETWORKS) != (to == "onnx"):
            raise typer.BadParameter(f"{option.opts[0]} has no meaning for {to}")


def _make_known(activation: Any) -> None:
    """Its file may have done so already."""
    if getattr(activation, "name", None) not in names():
        register(activation)


def _parameter(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    values = numbers(f"--fix {name}=", value)
    return name, values if "," in value else values[0]
