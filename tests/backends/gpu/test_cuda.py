"""What needs no card: the code that NVRTC makes, and the adapters over an emulated driver."""

import re
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import nonlin as nl
from nonlin.backends.cuda import driver
from nonlin.interop import array_api
from nonlin.interop.torch import autograd
from nonlin.interop.torch import cuda as torch_cuda
from tests.backends.gpu import cuda_on_host
from tests.backends.gpu.cuda_on_host import asarray
from tests.backends.gpu.promises import assert_close, normal
from tests.backends.gpu.tools import need_module


@pytest.fixture
def stream():
    with cuda_on_host.emulated() as emulated:
        yield emulated


@pytest.fixture
def planned(stream, monkeypatch):
    """Each launch's source, grid and arguments. Nothing runs."""
    need_module("cuda.core")
    launches = []
    monkeypatch.setattr(driver, "launch", lambda *given: launches.append(given[2:]))
    return launches


def ptx(kernel):
    """cuda-core makes PTX only where there is a driver to ask."""
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(kernel.encode(), b"kernel", 0, [], [])
    nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=compute_90"])
    text = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, text)
    return text.decode()


def wide_accesses(kernel, kind):
    return len(re.findall(rf"{kind}\.global\.(?:v4\.[buf]32|v2\.[buf]64)", ptx(kernel)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_elementwise_kernels_move_16_bytes_at_a_time(planned, dtype):
    nl.relu(asarray(normal(1001, dtype)))
    ((kernel, *_),) = planned
    assert wide_accesses(kernel, "ld") == wide_accesses(kernel, "st") >= 1


@pytest.mark.parametrize("length", [1000, 4097, pytest.param(50257, marks=pytest.mark.slow)])
def test_a_softmax_row_is_read_once(planned, length):
    nl.softmax(asarray(normal((4, length))))
    ((kernel, *_),) = planned
    assert "for (" not in kernel.partition("__global__")[2]
    assert wide_accesses(kernel, "ld") == wide_accesses(kernel, "st") >= 1


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [75, 80, 120])
def test_kernels_compile_for_other_cards(planned, architecture):
    nl.softmax(nl.dropout(asarray(normal((4, 100), "bfloat16")), seed=1))
    assert all(driver.compiled(kernel, architecture).code for kernel, *_ in planned)


def test_indices_have_64_bits(stream):
    """The far end of this view is never touched, so it takes no memory."""
    memory = SimpleNamespace(bytes=np.zeros(2**33 + 8, np.uint8))
    x = cuda_on_host.ndarray((2, 2), np.dtype(np.float16), memory, (2**33, 2))
    x.host[...] = [[-1, 2], [-3, 4]]
    nl.abs(x, out=x)
    np.testing.assert_array_equal(x.host, [[1, 2], [3, 4]])


def test_a_new_parameter_value_compiles_nothing(stream):
    x = asarray(normal(8))
    for slope in (0.1, 0.2):
        assert_close(nl.leaky_relu(x, slope).get(), nl.leaky_relu(x.host, slope))
    assert stream.launches[0] is stream.launches[1]


def test_integers_compute_in_float64(stream):
    x = np.int8([-3, 0, 100])
    assert_close(nl.square(asarray(x)).get(), nl.square(x))


def test_under_capture_the_host_is_left_alone(stream):
    x, seed = asarray(normal(64)), asarray(np.array(2**40 + 7, np.uint64))
    stream.capturing = True
    np.testing.assert_array_equal(
        nl.dropout(x, seed=seed).get(), nl.dropout(x.host, seed=2**40 + 7)
    )
    with pytest.raises(ValueError, match="repeat one dropout mask"):
        nl.dropout(x)
    with pytest.raises(RuntimeError, match="cannot capture"):
        nl.sequence_softmax(x, [0, 64])


def test_the_librarys_own_operations_are_the_default(stream, monkeypatch):
    monkeypatch.setattr(array_api, "apply", lambda *_: ["evaluated"])
    monkeypatch.delenv("NONLIN_CUDA")
    assert nl.gelu(asarray(normal(3))) == "evaluated"
    assert not stream.launches
    monkeypatch.setenv("NONLIN_CUDA", "yes")
    with pytest.raises(ValueError, match="NONLIN_CUDA must be native or library"):
        nl.gelu(asarray(normal(3)))


def test_tensors_and_autograd_reach_the_kernels(stream, monkeypatch):
    def gradients():
        x, bias = (torch.tensor(normal(shape), requires_grad=True) for shape in ((20, 8), 8))
        y = nl.log_softmax(nl.fused("silu", dropout=0.2)(x, bias, seed=3))
        return torch.autograd.grad(y[:, 1].sum(), (x, bias))

    expected = gradients()
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=stream.ptr)
    )
    monkeypatch.setattr(autograd, "launch", lambda *args, **_: torch_cuda.run(*args))
    torch.testing.assert_close(gradients(), expected)
    assert len(stream.launches) == 4
