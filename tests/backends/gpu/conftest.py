"""`gpu` is each device in turn. Those with "card" in their id run only on a machine with one."""

import os
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module

import numpy as np
import pytest
from ml_dtypes import bfloat16

import nonlin as nl
from nonlin.backends.cuda.device import CudaDevice
from tests.backends.gpu import cuda_on_host
from tests.backends.gpu.tools import need_card, webgpu


@dataclass(frozen=True)
class Gpu:
    put: Callable
    get: Callable
    device: Callable  # gives the `Device` that an array is on
    limited: object  # what holds its limits
    shader: bool = False

    def __call__(self, function, *args, **kwargs):
        """Call with every NumPy array moved to the device, and bring the results back."""

        def moved(x):
            return self.put(x) if isinstance(x, np.ndarray) else x

        results = function(*map(moved, args), **{name: moved(x) for name, x in kwargs.items()})
        return tuple(map(self.get, results)) if type(results) is tuple else self.get(results)


def cupy_device(_):
    return import_module("nonlin.interop.cupy").CupyDevice()


def torch_device(_):
    return import_module("nonlin.interop.torch.cuda").TorchDevice()


@contextmanager
def on_webgpu(backend):
    device = webgpu(backend)
    yield Gpu(
        lambda x: nl.to_device(x, device.name), np.asarray, lambda _: device, device, shader=True
    )


@contextmanager
def on_host():
    with cuda_on_host.emulated():
        yield Gpu(cuda_on_host.asarray, cuda_on_host.ndarray.get, cupy_device, CudaDevice)


@contextmanager
def on_card(library):
    """With NONLIN_TEST_CARD=stand-in, CPU tensors take the place of those on a card."""
    stands_in = library == "torch" and os.environ.get("NONLIN_TEST_CARD") == "stand-in"
    module = import_module("torch") if stands_in else need_card(library)

    def to_tensor(x):
        if x.dtype == bfloat16:
            return to_tensor(x.view(np.int16)).view(module.bfloat16)
        return module.tensor(x.copy(), device="cpu" if stands_in else "cuda")

    def from_tensor(x):
        if x.dtype == module.bfloat16:
            return from_tensor(x.view(module.int16)).view(bfloat16)
        return x.numpy(force=True)

    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        if stands_in:
            stack.enter_context(cuda_on_host.tensors(stack.enter_context(cuda_on_host.emulated())))
        patch.setenv("NONLIN_CUDA", "native")
        moves = (to_tensor, from_tensor) if library == "torch" else (module.array, module.asnumpy)
        yield Gpu(*moves, torch_device if library == "torch" else cupy_device, CudaDevice)


DEVICES = {
    "vulkan": lambda: on_webgpu("vulkan"),
    "opengl": lambda: on_webgpu("opengl"),
    "cuda_on_host": on_host,
    "cuda_card_cupy": lambda: on_card("cupy"),
    "cuda_card_torch": lambda: on_card("torch"),
}
# The same shaders run on Vulkan, and each CUDA kernel costs two compilers.
SLOW = ("opengl", "cuda_on_host")


@pytest.fixture(params=[pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in DEVICES])
def gpu(request):
    with DEVICES[request.param]() as device:
        yield device


@pytest.fixture(params=DEVICES)
def every_gpu(request):
    """For the few tests that even a quick run takes to every device."""
    with DEVICES[request.param]() as device:
        yield device
