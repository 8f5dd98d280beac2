"""Arrays that one launch cannot reach: at a small stand-in limit, and at the adapter's own."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import nonlin as nl
from nonlin.backends.webgpu.device import WebGpu
from tests.backends.gpu.promises import assert_close, normal
from tests.backends.gpu.tools import webgpu


@pytest.fixture
def cramped(gpu, monkeypatch):
    monkeypatch.setattr(gpu.limited, "limits", gpu.limited.limits._replace(span=2**14))
    return gpu


def test_elementwise_work_is_cut_up(cramped):
    x, dy, bias = normal((300, 72)), normal((300, 72), seed=1), normal(72, seed=2)
    block = nl.fused("relu", dropout=0.5)
    np.testing.assert_array_equal(cramped(block, x, bias, seed=1), block(x, bias, seed=1))
    got = cramped(block.backward, x, dy, bias, seed=1)
    for gradient, expected in zip(got, block.backward(x, dy, bias, seed=1), strict=True):
        assert_close(gradient, expected)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_rows_are_cut_up(cramped, axis):
    x = normal((64, 128))
    assert_close(cramped(nl.softmax, x, axis), nl.softmax(x, axis))


@pytest.mark.slow
def test_segments_are_cut_up(cramped):
    x, ids = normal((3000, 2)), np.random.default_rng(0).integers(-100, 400, 3000).clip(0)
    got = cramped.get(nl.segment_softmax(cramped.put(x), ids))
    assert_close(got, nl.segment_softmax(x, ids))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["vulkan", "opengl"])
def test_past_the_adapters_binding_and_dispatch_limits(backend):
    device = webgpu(backend)
    x = np.resize(normal(1001, np.float16), device.limits.span // 2 + 1001)
    d = nl.to_device(x, device.name)
    nl.relu(d[1:], out=d[1:])  # an odd start leaves each thread one element
    np.testing.assert_array_equal(np.asarray(d[1:]).view(np.uint16), nl.relu(x[1:]).view(np.uint16))
    sparse = np.s_[5::999]
    assert_close(np.asarray(nl.softmax(d[sparse])), nl.softmax(nl.relu(x[sparse])))


@pytest.mark.slow
@pytest.mark.parametrize("threads", [256, 128], ids=["WebGPU", "OpenGL ES 3.1"])
def test_an_adapter_with_no_more_than_the_guarantees(threads):
    """wgpu itself refuses any shader or dispatch that goes past the limits of its device."""
    least = {
        "max-compute-invocations-per-workgroup": threads,
        "max-compute-workgroup-size-x": threads,
        "max-compute-workgroup-storage-size": 16384,
        "max-compute-workgroups-per-dimension": 65535,
        "max-storage-buffers-per-shader-stage": 8,
        "max-storage-buffer-binding-size": 2**27,
    }
    request = partial(webgpu("vulkan").native.adapter.request_device_sync, required_limits=least)
    device = WebGpu("least", SimpleNamespace(request_device_sync=request))
    assert (device.limits.threads, device.limits.buffers) == (threads, 8)

    def put(x):
        return device.array_of(device.upload(x))

    for shape in [(300, 40), (2, 70001)]:
        x, dy, weight = normal(shape), normal(shape, seed=1), normal(shape[1], seed=2)
        backward = partial(nl.layer_norm.backward, wrt=("x", "weight", "bias"))
        arguments = (x, dy, weight, weight + 1)
        for got, expected in zip(backward(*map(put, arguments)), backward(*arguments), strict=True):
            assert_close(np.asarray(got), expected)


@pytest.mark.slow
def test_random_layouts_agree_with_the_cpu(gpu):
    rng = np.random.default_rng(0)
    for _ in range(12):
        x = normal(rng.integers(1, 14, rng.integers(1, 5)), rng.choice(["f2", "f4"]))
        key = tuple(slice(rng.integers(2), None, rng.integers(1, 3)) for _ in x.shape)
        axis, d = int(rng.integers(x.ndim)), gpu.put(x)[key]
        assert_close(gpu.get(nl.log_softmax(d, axis)), nl.log_softmax(x[key], axis))
