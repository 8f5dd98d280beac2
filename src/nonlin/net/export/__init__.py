"""A trained network as an ONNX model, in standard operators only."""

try:
    import onnx  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'exporting a network needs onnx: pip install ".[onnx]" in the source folder',
        name=error.name,
    ) from None

from nonlin.net.export.model import write_onnx

__all__ = ["write_onnx"]
