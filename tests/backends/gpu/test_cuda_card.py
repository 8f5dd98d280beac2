"""Streams, graphs, autograd and huge arrays, on a real card."""

import numpy as np
import pytest

import nonlin as nl
from tests.backends.gpu.promises import assert_close, normal
from tests.backends.gpu.tools import need_card


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setenv("NONLIN_CUDA", "native")


@pytest.fixture
def torch():
    return need_card("torch")


def test_gradients_are_the_numerical_ones(torch):
    def network(x, bias):
        return nl.softmax(nl.fused("gelu", dropout=0.3)(x, bias, seed=1))

    x, bias = (torch.randn(shape, dtype=torch.float64, device="cuda") for shape in ((5, 9), (9,)))
    assert torch.autograd.gradcheck(network, (x.requires_grad_(), bias.requires_grad_()))


def test_work_is_ordered_on_the_current_stream(torch):
    x = torch.zeros(2**20, device="cuda")
    nl.relu(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        assert nl.relu(x.fill_(1)).all()


def test_a_pytorch_graph_replays_with_new_data_and_new_masks(torch):
    x, graph = torch.zeros(8, 100_000, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, dropped = nl.softmax(nl.gelu(x), causal=True), nl.dropout(x)
    masks = []
    for _ in range(2):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(
            y.cpu(), nl.softmax(nl.gelu(x.cpu()), causal=True), rtol=1e-4, atol=0
        )
        masks.append(dropped == 0)
    assert not torch.equal(*masks)


def test_a_cupy_graph_replays_with_new_data():
    cupy = need_card("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, y = cupy.zeros((2, 1000), np.float32)
        stream.begin_capture()
        nl.tanh(x, out=y)
        graph = stream.end_capture()
        x.set(normal(1000))
        graph.launch()
        np.testing.assert_allclose(y.get(), np.tanh(normal(1000)), 1e-6)


def test_a_cupy_graph_owns_its_scratch_memory():
    cupy = need_card("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, y = cupy.zeros((2, 2, 400_000), np.float32)
        stream.begin_capture()
        nl.softmax(x, out=y)
        graph = stream.end_capture()
        later = [cupy.ones(256, np.float32) for _ in range(100)]
        graph.launch()
        assert all(array.get().min() == 1 for array in later)
        np.testing.assert_allclose(y.get(), 1 / 400_000, 1e-6)


def test_dropout_follows_the_cards_seed(torch):
    def masks():
        torch.cuda.manual_seed(5)
        return torch.stack([nl.dropout(x) for _ in range(4)])

    x = torch.ones(1000, device="cuda")
    assert torch.equal(first := masks(), masks())
    assert len(first.unique(dim=0)) == 4


@pytest.mark.parametrize("name", ["relu", "gelu", "silu", "softmax", "mish", "layer_norm"])
def test_cupys_own_operators(name, monkeypatch):
    cupy, x = need_card("cupy"), normal((9, 40))
    monkeypatch.delenv("NONLIN_CUDA")
    assert_close(nl.get(name)(cupy.asarray(x)).get(), nl.get(name)(x))


def test_more_than_2_to_the_31_elements(torch):
    x = torch.zeros(2_097_153, 1024, dtype=torch.float16, device="cuda")
    nl.softmax(x, out=x)
    assert (x[-1] == 1 / 1024).all()


def test_to_device_gives_cupy_arrays():
    cupy = need_card("cupy")
    d = nl.to_device(normal(5), "cuda:0")
    assert "cuda:0" in nl.devices()
    assert isinstance(d, cupy.ndarray)
    np.testing.assert_array_equal(nl.to_device(d, "cpu"), normal(5))
