"""What needs no card: the code that NVRTC makes, and the adapters over an emulated driver."""

import re
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import nonlin as nl
from nonlin.backends.cuda import driver
from nonlin.codegen.gpu.languages import ALL_REGISTERS
from nonlin.engine import on_device
from nonlin.interop import array_api
from nonlin.interop.torch.devices import cuda_kernels
from tests.backends.gpu import cuda_on_host
from tests.backends.gpu.cuda_on_host import ORDINAL, Generator, asarray, empty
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


@pytest.mark.parametrize("length", [1000, 50257, 128256])
def test_a_softmax_row_is_read_once_and_nothing_spills(planned, length):
    from cuda.core import Program, ProgramOptions

    nl.softmax(empty((4, length), np.float32))
    ((kernel, *_),) = planned
    assert "for (" not in kernel.partition("__global__")[2]
    assert wide_accesses(kernel, "ld") == wide_accesses(kernel, "st") >= 1
    strict = ["--warn-on-spills", "--warning-as-error"]
    options = ProgramOptions(arch="sm_90", define_macro=ALL_REGISTERS, ptxas_options=strict)
    assert Program(kernel, "c++", options).compile("cubin").code


def test_few_kernels_serve_rows_of_every_length(planned):
    for length in [*range(1, 140), *range(140, 4097, 61), 4096]:
        nl.softmax(empty((8, length), np.float32))
    assert len({kernel for kernel, *_ in planned}) <= 5


@pytest.mark.slow
def test_a_card_without_clusters_takes_long_rows_in_parts():
    x = normal((2, 50257))
    with cuda_on_host.emulated(architecture=80) as stream:
        got = nl.softmax(asarray(x)).get()
    assert_close(got, nl.softmax(x))
    assert all(driver.compiled(source, 80).code for source in stream.launches)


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
    scores = asarray(normal((5, 8)))
    assert_close(nl.softmax(scores, causal=True).get(), nl.softmax(scores.host, causal=True))
    with pytest.raises(ValueError, match="repeat one dropout mask"):
        nl.dropout(x)
    with pytest.raises(RuntimeError, match="cannot capture"):
        nl.sequence_softmax(x, [0, 64])


def test_the_librarys_own_operations_are_the_default(stream, monkeypatch):
    monkeypatch.setattr(array_api, "apply", lambda *_: ["evaluated"])
    monkeypatch.delenv("NONLIN_CUDA")
    assert nl.softsign(asarray(normal(3))) == "evaluated"
    assert not stream.launches
    monkeypatch.setenv("NONLIN_CUDA", "yes")
    with pytest.raises(ValueError, match="NONLIN_CUDA must be native or library"):
        nl.gelu(asarray(normal(3)))


def test_scratch_memory_of_a_captured_call_is_never_handed_back(planned, stream, monkeypatch):
    """Each of three calls takes another route: planned, repeated, and through the call cache."""
    made = []

    def watched(shape, dtype):
        made.append(weakref.ref((x := empty(shape, dtype)).data.bytes.base))
        return x

    monkeypatch.setattr(sys.modules["nonlin.interop.cupy"].cupy, "empty", watched)
    x, out = empty((2, 400_000), np.float32), empty((2, 400_000), np.float32)
    for stream.capturing in (True, False, False, True):
        made.clear()
        nl.softmax(x, out=out)
        assert made
        assert all((memory() is not None) == stream.capturing for memory in made)


def test_a_repeated_call_is_not_planned_again(stream, monkeypatch):
    def call(seed):
        x, bias = normal((6, 8), seed=seed), normal(8, seed=seed)
        got = block(asarray(x), asarray(bias), negative_slope=seed / 8, seed=seed).get()
        assert_close(got, block(x, bias, negative_slope=seed / 8, seed=seed))

    block = nl.fused("leaky_relu", dropout=0.5)
    call(1)
    monkeypatch.delattr(on_device, "run")
    for seed in (2, 2, 2, 3, 2**40):
        call(seed)


def test_a_repeated_call_heeds_alignment_and_overlap(stream):
    """The calls all have one layout. The stand-in aborts at a load that is not aligned."""
    places = [(0, 4000)] * 3 + [(1, 4000), (0, 0), (0, 4), (4, 0), (0, 2000), (0, 4000)]
    for read, written in places:
        x = normal(6000)
        d = asarray(x)
        nl.abs(d[read : read + 2000], out=d[written : written + 2000])
        x[written : written + 2000] = abs(x[read : read + 2000])
        np.testing.assert_array_equal(d.get(), x)


def test_a_repeated_call_follows_the_stream_and_the_setting(stream, monkeypatch):
    x = asarray(normal(8))
    for stream.ptr in (1, 1, 1, 2):
        nl.softsign(x)
    monkeypatch.setattr(array_api, "apply", lambda *_: ["evaluated"])
    monkeypatch.delenv("NONLIN_CUDA")
    assert nl.softsign(x) == "evaluated"
    assert len(stream.launches) == 4


def test_tensors_and_autograd_reach_the_kernels(stream):
    def gradients(seed):
        x, bias = (torch.tensor(normal(n, seed=seed), requires_grad=True) for n in ((20, 8), 8))
        y = nl.softmax(nl.fused("silu", dropout=0.2)(x, bias, seed=seed), causal=True)
        return torch.autograd.grad(y[:, 1].sum(), (x, bias))

    expected = [gradients(seed) for seed in range(4)]
    with cuda_on_host.tensors(stream):
        got = [gradients(seed) for seed in range(4)]
    torch.testing.assert_close(got, expected)
    assert len(stream.launches) == 4 * 4


def test_an_out_tensor_is_marked_as_written(stream):
    with torch.inference_mode():
        frozen = torch.zeros(8)
    with cuda_on_host.tensors(stream):
        x, out = torch.ones(8), torch.zeros(8)
        for count in range(1, 5):
            assert nl.relu(x, out=out) is out
            assert out._version == count
        with pytest.raises(RuntimeError, match="inference tensor"):
            nl.relu(x, out=frozen)
    assert not frozen.any()


def test_dropout_follows_the_cards_generator(stream):
    def masks(seed):
        torch.cuda.default_generators[ORDINAL] = Generator(seed)
        return [tuple(nl.dropout(x).tolist()) for _ in range(4)]

    x, before = torch.ones(64), torch.get_rng_state()
    with cuda_on_host.tensors(stream):
        first, again, other = masks(1), masks(1), masks(2)
    assert first == again
    assert len({*first, *other}) == 8
    assert torch.equal(torch.get_rng_state(), before)


def test_rocm_arrays_never_reach_the_kernels(stream, monkeypatch):
    with cuda_on_host.tensors(stream):
        assert cuda_kernels([torch.ones(3)])
        monkeypatch.setattr(torch.version, "hip", "7.0")
        assert not cuda_kernels([torch.ones(3)])
    monkeypatch.setattr(sys.modules["nonlin.interop.cupy"].cupy.cuda.runtime, "is_hip", True)
    monkeypatch.setattr(array_api, "apply", lambda *_: ["evaluated"])
    assert nl.softsign(asarray(normal(3))) == "evaluated"
