"""Runs CUDA source on the host, and stands in for the driver, for CuPy and for CUDA tensors."""

import ctypes
import re
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

from nonlin.backends.cpu.runtime.replay import PROBES
from nonlin.backends.cuda import driver
from nonlin.codegen.gpu.schedule import ENTRY
from tests.backends.gpu.tools import need_module, run_tool

ORDINAL = 7  # keeps the cached launches of the stand-ins apart from those of a true card 0
FLAGS = ["-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing"]
FLAGS += ["-fsanitize=alignment,shift", "-fno-sanitize-recover"]


@cache
def built(source):
    """NVRTC must accept whatever runs here."""
    need_module("cuda.core")
    driver.compiled(source, 90)
    names = re.findall(r"__global__ void (?:__.*\n)?(\w+)", source)
    cluster = [f"-DCLUSTER={n}" for n in re.findall(r"__cluster_dims__\((\d+)\)", source)]
    own = r"\1 *exchange = (\1 *)shared_memory[blockIdx.x % CLUSTER];"
    text = re.sub(r"__shared__ (\w+) exchange\[\d+\];", own, source)
    text += "".join(f"EXPOSE({name})\n" for name in names)
    with tempfile.TemporaryDirectory() as folder:
        shim, library = Path(__file__).with_suffix(".h"), Path(folder, f"{abs(hash(source))}.so")
        run_tool("g++", *FLAGS, *cluster, "-include", shim, "-xc++", "-", "-o", library, input=text)
        return ctypes.CDLL(library)


def launch(source, name, blocks, threads, arguments):
    pointers = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
    getattr(built(source), f"launch_{name}")(blocks, threads, "__shared__" in source, pointers)


class ndarray:
    """The part of `cupy.ndarray` that nonlin and these tests use."""

    __module__ = "cupy"
    device = SimpleNamespace(id=ORDINAL)

    def __init__(self, shape, dtype, memory, strides, offset=0):
        self.host = np.ndarray(shape, dtype, memory.bytes, offset, strides)
        self.shape, self.dtype, self.strides, self.ndim = shape, dtype, strides, len(shape)
        self.size = self.host.size
        self.data = SimpleNamespace(
            ptr=self.host.ctypes.data, bytes=memory.bytes, device_id=ORDINAL
        )

    def _like(self, view):
        offset = view.ctypes.data - self.data.bytes.ctypes.data if view.size else 0
        return ndarray(view.shape, view.dtype, self.data, view.strides, offset)

    def __getitem__(self, key):
        return self._like(self.host[key, ...] if isinstance(key, int) else self.host[key])

    def reshape(self, shape):
        return reshape(self, shape)

    def __len__(self):
        return len(self.host)

    def get(self):
        return self.host.copy()

    def __array_namespace__(self, api_version=None):
        return sys.modules[__name__]


def address_of(x):
    return x.data.ptr if isinstance(x, ndarray) else x.ctypes.data


def concat(parts, axis):
    return asarray(np.concat([x.host for x in parts], axis))


def arange(start, stop, dtype):
    return asarray(np.arange(start, stop, dtype=dtype))


def reshape(x, shape):
    return asarray(x.host.reshape(shape))


def empty(shape, dtype):
    like = np.empty(shape, dtype)
    poisoned = np.full(like.nbytes + 512, 0xFF, np.uint8)  # NaN in every float type
    memory = SimpleNamespace(bytes=poisoned[-poisoned.ctypes.data % 256 :])
    return ndarray(like.shape, like.dtype, memory, like.strides)


def asarray(array, dtype=None):
    x = empty(array.shape, dtype or array.dtype)
    x.host[...] = array
    return x


@contextmanager
def libraries(handle=1234):
    """Put this module in CuPy's place, and yield the stream, which may be set `capturing`."""
    stream = SimpleNamespace(ptr=handle, capturing=False)
    stream.is_capturing = lambda: stream.capturing
    cuda = SimpleNamespace(
        get_device_id=lambda: ORDINAL,
        get_current_stream=lambda: stream,
        runtime=SimpleNamespace(is_hip=False),
    )
    cupy = SimpleNamespace(ndarray=ndarray, empty=empty, asarray=asarray, arange=arange, cuda=cuda)
    with pytest.MonkeyPatch.context() as patch:
        with pytest.MonkeyPatch.context() as importing:
            if not find_spec("cupy"):
                importing.setitem(sys.modules, "cupy", cupy)
            adapter = import_module("nonlin.interop.cupy")
        PROBES.setdefault(ndarray, adapter.ARRAY_PROBES)
        patch.setattr(adapter, "cupy", cupy)
        patch.setattr(adapter, "import_module", {"cupyx.scipy.special": special}.get)
        patch.setattr(adapter.CupyDevice, "array_types", frozenset([ndarray]))
        patch.setenv("NONLIN_CUDA", "native")
        yield stream


@contextmanager
def emulated(architecture=90):
    """Run kernels on the host. Yield the stream, which lists the sources of its `launches`."""

    def launch_here(ordinal, handle, source, groups, threads, arguments):
        assert handle == stream.ptr
        assert threads % 32 == 0
        assert threads <= int(re.search(r"BOUNDS (\d+)", source)[1])
        stream.launches.append(source)
        words = [np.ctypeslib.as_ctypes(np.array(x)) for x in arguments]
        launch(source, ENTRY, groups, threads, words)

    with libraries() as stream, pytest.MonkeyPatch.context() as patch:
        stream.launches = []
        patch.setattr(driver, "launch", launch_here)
        patch.setattr(driver, "architecture", lambda _: architecture)
        yield stream


class Generator:
    """The part of a CUDA generator that nonlin uses."""

    def __init__(self, seed):
        self.seed, self.offset = seed, 0

    def initial_seed(self):
        return self.seed

    def get_offset(self):
        return self.offset

    def set_offset(self, offset):
        assert offset % 4 == 0
        self.offset = offset


@contextmanager
def tensors(stream):
    """Make every CPU tensor pass for one on the card."""
    import torch

    from nonlin.interop.torch import cuda, plain, private

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "is_cuda", torch.Tensor.is_cpu)
        patch.setattr(torch.Tensor, "is_cpu", torch.Tensor.is_meta)
        patch.setattr(torch.Tensor, "get_device", lambda _: ORDINAL)
        patch.setattr(torch.cuda, "current_device", lambda: ORDINAL)
        patch.setattr(torch.cuda, "device", nullcontext)
        patch.setattr(torch.cuda, "default_generators", {ORDINAL: Generator(0)})
        patch.setattr(torch.cuda, "is_current_stream_capturing", stream.is_capturing)
        patch.setattr(private, "cuda_stream", lambda _: stream.ptr)
        patch.setattr(plain, "is_dense", lambda _: False)
        patch.setattr(cuda.TorchDevice, "place", staticmethod(lambda _: torch.device("cpu")))
        # The cache of calls cannot tell these tensors from true CPU tensors, and so gets own keys.
        for kind in PROBES.keys() & cuda.TorchDevice.array_types:
            modes = (*PROBES[kind].modes, id(stream).__index__)
            patch.setitem(PROBES, kind, PROBES[kind]._replace(modes=modes))
        yield
