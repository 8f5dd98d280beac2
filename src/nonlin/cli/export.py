"""`nonlin export`: activations as source text."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from nonlin.functions import exporting
from nonlin.functions.quantization import quantize
from nonlin.functions.registry import get
from nonlin.net.files import replacing

Option = typer.Option


def export(
    functions: Annotated[
        list[str], typer.Argument(help="Names, or FILE.py:NAME for an activation of your own.")
    ],
    to: Annotated[str, Option(help="c, cuda, glsl or wgsl.")] = "c",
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
) -> None:
    """Write activations as C, CUDA, GLSL ES or WGSL."""
    try:
        found, parameters = list(map(_find, functions)), dict(map(_parameter, fix or ()))
        if dtype in ("int8", "uint8") or input_codes or output_codes:
            codes = _numbers("--input-codes", input_codes), _numbers("--output-codes", output_codes)
            dtype = "int8" if dtype == "float32" else dtype
            found = [quantize(f, codes[0], codes[1], dtype, **parameters) for f in found]
            dtype, parameters = "float32", {}
        text = exporting.export(
            found,
            to,
            dtype=dtype,
            backward=backward,
            fixed=fixed,
            form=form,
            local_size=None if local_size is None else _numbers("--local-size", local_size),
            selftest=selftest,
            prefix=prefix,
            **parameters,
        )
    except TypeError as error:
        raise ValueError(error) from error
    if output is None:
        sys.stdout.write(text)
        return
    with replacing(output) as draft:
        draft.write_text(text, encoding="ascii")


def _find(name: str) -> Any:
    path, separator, own_name = name.rpartition(".py:")
    if not separator:
        return get(name)
    defined = runpy.run_path(f"{path}.py")
    if own_name not in defined:
        raise ValueError(f"{path}.py does not define {own_name}")
    return defined[own_name]


def _parameter(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    values = _numbers(f"--fix {name}=", value)
    return name, values if "," in value else values[0]


def _numbers(option: str, text: str | None) -> Any:
    try:
        parts = (text or "").rstrip(",").split(",")
        return tuple(int(part) if part.strip().isdecimal() else float(part) for part in parts)
    except ValueError:
        raise ValueError(
            f"{option} needs numbers, with commas between, not {text or ''!r}"
        ) from None
