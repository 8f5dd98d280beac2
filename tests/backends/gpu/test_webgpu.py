"""DeviceArray, `to_device` and `devices`."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nonlin as nl
from nonlin.backends.webgpu import adapters
from tests.backends.gpu.promises import assert_close, normal
from tests.backends.gpu.tools import webgpu


@pytest.fixture
def name():
    return webgpu("vulkan").name


def test_devices_are_listed_and_reached(name):
    assert nl.devices()[0] == "cpu"
    assert {"webgpu", name} <= set(nl.devices())
    d = nl.to_device(np.float32([1, 2]), name)
    assert nl.to_device(d, name) is d
    d = pickle.loads(pickle.dumps(d))
    assert d.device == name
    np.testing.assert_array_equal(nl.to_device(d, "cpu"), np.float32([1, 2]), strict=True)


@pytest.mark.parametrize("dtype", ["f4", ">f4", "f2", "?", "i4"])
def test_any_host_layout_makes_the_round_trip(name, dtype):
    x = np.arange(3 * 5 * 7).reshape(3, 5, 7).astype(dtype)
    for view in (
        x,
        x.T,
        x[::-1, 1:, ::2],
        x[0, 0, 1, ...],
        x[:0],
        np.broadcast_to(x[0, 0], (2, 7)),
    ):
        d = nl.to_device(view, name)
        assert (d.shape, d.dtype.name) == (view.shape, view.dtype.name)
        np.testing.assert_array_equal(d, view)


def test_views_and_memory_order(name):
    x = normal((3, 4, 5))
    d = nl.to_device(x, name)
    for view in (lambda a: a.T[1:], lambda a: a[None, -1, ..., ::-2], lambda a: a.T.reshape(-1, 6)):
        np.testing.assert_array_equal(nl.relu(view(d)), nl.relu(view(x)))
        assert nl.relu(view(d)).strides == nl.relu(view(x)).strides
    assert float(d[1, 2, 3]) == x[1, 2, 3]
    for key in (3, [0, 1], True, x > 0):
        with pytest.raises(IndexError):
            d[key]


def test_gradients_by_numbers_and_vectors_stay_on_the_device(name):
    x = normal(20)
    line = nl.activation(lambda x, c=(1.0, 2.0): c[0] + c[1] * x)
    gradient = line.backward(nl.to_device(x, name), 1.0, wrt="c")
    assert gradient.device == name
    assert_close(np.asarray(gradient), np.float32([20, x.sum()]))


def test_more_gradients_than_an_adapter_has_bindings(name, monkeypatch):
    d = nl.to_device(np.float32([1, 2]), name)
    monkeypatch.setattr(d.backend, "limits", d.backend.limits._replace(buffers=6))
    series = nl.activation(lambda x, c=(1.0,) * 6: sum(c[i] * x**i for i in range(6)))
    gradient = series.backward(d, 1.0, nl.to_device(normal(6), name), wrt="c")
    np.testing.assert_array_equal(gradient, 1 + 2 ** np.arange(6))
    with pytest.raises(ValueError, match="needs 8 arrays at once"):
        series(d, tuple(nl.to_device(normal(2), name) for _ in range(6)))


def test_errors_name_their_cause(name):
    d = nl.to_device(normal(3), name)
    with pytest.raises(TypeError, match="WebGPU has no float64"):
        nl.to_device([1.0], name)
    with pytest.raises(TypeError, match="has no float64"):
        nl.relu(nl.to_device(np.int32([1]), name))
    with pytest.raises(ValueError, match="min_val < max_val"):
        nl.hardtanh(d, nl.to_device(np.float32([0, 0, 2]), name))
    with pytest.raises(ValueError, match="on both"):
        nl.swiglu(d, nl.to_device(d, webgpu("opengl").name))
    with pytest.raises(MemoryError, match="bytes in an array"):
        nl.to_device(np.broadcast_to(np.float32(0), 2**50), name)
    with pytest.raises(ValueError, match="unknown device 'tpu'; this machine has cpu"):
        nl.to_device(d, "tpu")
    with pytest.raises(ValueError, match="no WebGPU adapter 'webgpu:99'"):
        nl.to_device(d, "webgpu:99")
    with pytest.raises(RuntimeError, match="there is no 'cuda:99'"):
        nl.to_device(d, "cuda:99")


def test_without_an_adapter_the_error_says_so(name, monkeypatch):
    monkeypatch.setattr(adapters, "_adapters", list)
    assert "webgpu" not in nl.devices()
    with pytest.raises(RuntimeError, match="no WebGPU adapter"):
        nl.to_device(normal(3), "webgpu")


def test_listing_adapters_without_a_display_prints_nothing(name, monkeypatch):
    for variable in ("XDG_RUNTIME_DIR", "WAYLAND_DISPLAY", "DISPLAY"):
        monkeypatch.delenv(variable, raising=False)
    code = "import os, nonlin; print(nonlin.devices(), 'WAYLAND_DISPLAY' in os.environ)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{nl.devices()} False\n", "")


@pytest.mark.parametrize("backend", ["vulkan", "opengl"])
def test_calls_from_several_threads(backend):
    name, xs = webgpu(backend).name, [normal(1000, seed=seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: np.asarray(nl.relu(nl.to_device(x, name))), xs))
    np.testing.assert_array_equal(results, nl.relu(np.stack(xs)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_an_error_and_does_not_hang(name):
    def use():
        with pytest.raises(RuntimeError, match="fork"):
            nl.relu(d)

    d = nl.to_device(normal(3), name)
    child = multiprocessing.get_context("fork").Process(target=use, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
