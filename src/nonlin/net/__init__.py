"""Small networks as graphs of named layers, around nonlin's fused kernels."""

try:
    import pydantic  # noqa: F401
    import safetensors  # noqa: F401
    import scipy  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f'nonlin.net needs {error.name}: pip install ".[net]" in the source folder', name=error.name
    ) from None

from nonlin.net.autofit.api import fit_table
from nonlin.net.builder import Graph
from nonlin.net.errors import CheckpointError, ConfigError, DataError, DivergedError, NetworkError
from nonlin.net.inspect.checking import check_gradients
from nonlin.net.kernels import kernel
from nonlin.net.layers.cost import Cost
from nonlin.net.layers.epilogue import LayerOptions
from nonlin.net.layers.layer import Layer
from nonlin.net.layers.registry import layer_types, register_layer
from nonlin.net.network import Network, load
from nonlin.net.optimizers import SGD, Adam
from nonlin.net.scores import Scores
from nonlin.net.sequences import Sequences
from nonlin.net.signals import Frame, Signal

__all__ = [
    "SGD",
    "Adam",
    "CheckpointError",
    "ConfigError",
    "Cost",
    "DataError",
    "DivergedError",
    "Frame",
    "Graph",
    "Layer",
    "LayerOptions",
    "Network",
    "NetworkError",
    "Scores",
    "Sequences",
    "Signal",
    "check_gradients",
    "fit_table",
    "kernel",
    "layer_types",
    "load",
    "register_layer",
]
