"""`nonlin export`: writes activations or a network in a form that runs without nonlin."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import nonlin
from nonlin.cli.arguments import as_bad_input, find, numbers
from nonlin.files import replacing
from nonlin.functions.registry import get, names, register

Option = typer.Option

_FOR_NETWORKS = {"layer", "sparse", "nested"}
_FOR_BOTH = {"functions", "to", "output", "prefix", "selftest"}
_FORMATS = {".onnx": "onnx", ".h": "c", ".glsl": "glsl", ".wgsl": "wgsl", ".cu": "cuda"}


def export(
    context: typer.Context,
    functions: Annotated[
        list[str],
        typer.Argument(
            help="Names, or FILE.py:NAME for an activation of your own. "
            "Or a network's checkpoint, then those of your own that it uses."
        ),
    ],
    to: Annotated[
        str | None,
        Option(help="c, cuda, glsl, wgsl or onnx. Default: by the output's suffix, or else c."),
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
    array: Annotated[
        list[str] | None, Option(metavar="NAME", help="For c: a parameter that is an array.")
    ] = None,
    wrt: Annotated[
        list[str] | None, Option(metavar="NAME", help="For c: a parameter to give a gradient for.")
    ] = None,
    form: Annotated[str, Option(help="For shaders: kernel, or just the function.")] = "kernel",
    local_size: Annotated[str | None, Option(metavar="X[,Y[,Z]]", help="Default: 64.")] = None,
    selftest: Annotated[
        bool | None, Option(help="For c: add test vectors and a checker. Default: for a network.")
    ] = None,
    prefix: Annotated[str, Option(help="What every exported name starts with.")] = "nonlin",
    input_codes: Annotated[
        str | None, Option(metavar="SCALE,ZERO", help="What a table's input codes stand for.")
    ] = None,
    output_codes: Annotated[
        str | None, Option(metavar="SCALE,ZERO", help="What a table's output codes stand for.")
    ] = None,
    layer: Annotated[
        list[str] | None, Option(help="For a network: an output. Default: what the cost reads.")
    ] = None,
    sparse: Annotated[
        list[str] | None, Option(help="For onnx: a data layer that is fed sparse rows.")
    ] = None,
    nested: Annotated[
        list[str] | None, Option(help="For onnx: a data layer that is fed sub-sequences.")
    ] = None,
) -> None:
    """Write activations as C, CUDA, GLSL ES or WGSL, or a network as ONNX, C or a shader."""
    named = _FORMATS.get(output.suffix.lower()) if output else None
    is_network = "onnx" in (to, named) or _is_a_file(functions[0])
    to = to or named or ("onnx" if is_network else "c")
    _refuse_unused_options(context, to, is_network)
    with as_bad_input():
        if is_network:
            if output is None or named not in (to, None):
                raise typer.BadParameter(
                    "add -o MODEL.onnx, .h, .glsl or .wgsl: a network's file chooses its format"
                )
            options = {"sparse": sparse or (), "nested": nested or (), "selftest": selftest}
            _export_network(functions, output, outputs=layer or None, prefix=prefix, **options)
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
            arrays=array or (),
            wrt=wrt or (),
            form=form,
            local_size=None if local_size is None else numbers("--local-size", local_size),
            selftest=bool(selftest),
            prefix=prefix,
            **parameters,
        )
    if output is None:
        sys.stdout.write(text)
        return
    with replacing(output) as draft:
        draft.write_text(text, encoding="ascii")


def _is_a_file(name: str) -> bool:
    """Tell a checkpoint from a function's name, even if a file happens to have that name too."""
    path = Path(name)
    return path.suffix.lower() == ".safetensors" or (bool(path.suffix) and path.is_file())


def _refuse_unused_options(context: typer.Context, to: str, is_network: bool) -> None:
    for option in context.command.params:
        name = str(option.name)
        given = context.params[name] not in (option.default, (), [])
        if given and name not in _FOR_BOTH and (name in _FOR_NETWORKS) != is_network:
            what = "a network" if is_network else "an activation"
            raise typer.BadParameter(f"{option.opts[0]} has no meaning for {to}, from {what}")


def _export_network(arguments: list[str], output: Path, **options: Any) -> None:
    """`arguments` has the checkpoint's path, then the user's own activations that it names."""
    from nonlin import net

    checkpoint = Path(arguments[0])
    if output.resolve() == checkpoint.resolve():
        raise ValueError(f"the output would overwrite {checkpoint}")
    for activation in map(find, arguments[1:]):
        # Its file may have registered it. A built-in of the same name must not stand in for it.
        if activation.name not in names() or get(activation.name) is not activation:
            register(activation)
    try:
        model = net.load(checkpoint, "cpu")
    except net.CheckpointError as error:
        hint = ". Name an activation of your own after the checkpoint, as FILE.py:NAME"
        raise ValueError(f"{error}{hint * ('activation: unknown' in str(error))}") from None
    model.export(output, **options)


def _parameter(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    values = numbers(f"--fix {name}=", value)
    return name, values if "," in value else values[0]
