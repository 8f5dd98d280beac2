"""Writes a trained network as an ONNX model, a C header or a shader function.

No exporter knows what a layer computes. Each runs the layer's own forward code on the device in
`recording`, which passes the layer's products and programs on to the exporter.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from nonlin.files import check_writable, replacing
from nonlin.net.errors import ConfigError
from nonlin.net.export.c_header import c_header
from nonlin.net.export.selection import Names, Selection
from nonlin.net.export.shader import shader
from nonlin.net.model import FilePath, Model

FORMATS = {".onnx": "onnx", ".h": "c", ".glsl": "glsl", ".wgsl": "wgsl"}


def format_of(path: FilePath) -> str:
    """Return the format that the suffix of `path` asks for."""
    if (suffix := Path(path).suffix.lower()) not in FORMATS:
        raise ConfigError(
            f"cannot export a network as {Path(path).name!r}: the name must end in .onnx, "
            ".h (for C), .glsl or .wgsl"
        )
    return FORMATS[suffix]


def write(
    model: Model,
    path: FilePath,
    outputs: Names | None,
    sparse: Sequence[str],
    nested: Sequence[str],
    prefix: str,
    selftest: bool | None,
) -> None:
    """Do the work of `Network.export`. Nothing is written until all of the content is ready."""
    to = format_of(path)
    check_writable(path)
    for option, given, formats in [
        ("sparse", sparse, [".onnx"]),
        ("nested", nested, [".onnx"]),
        ("prefix", prefix != "nonlin", [".h", ".glsl", ".wgsl"]),
        ("selftest", selftest, [".h"]),
    ]:
        if given and Path(path).suffix.lower() not in formats:
            raise ConfigError(f"{option} is only for {', '.join(formats)}, and not for {path}")
    selection = Selection(model, outputs)
    if to == "onnx":
        content = _as_onnx(selection, sparse, nested)
    elif to == "c":
        content = c_header(selection, prefix, selftest is not False).encode("ascii")
    else:
        content = shader(selection, prefix, to).encode("ascii")
    with replacing(path) as draft:
        draft.write_bytes(content)


def _as_onnx(selection: Selection, sparse: Names, nested: Names) -> bytes:
    if not find_spec("onnx"):
        message = 'exporting to ONNX needs onnx: pip install ".[onnx]" in the source folder'
        raise ModuleNotFoundError(message, name="onnx")
    from nonlin.net.export.onnx_file import onnx_file

    return onnx_file(selection, sparse, nested)
