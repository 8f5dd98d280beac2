"""torch.compile, torch.export and ONNX."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import nonlin as nl
from nonlin.interop.torch import operator
from nonlin.torch import Activation, Dropout, accelerate
from tests.interop.cases import IDS, MASK, W, X, block, cubic, snake

# PyTorch's compiler and exporters warn of their own use of what it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
INDUCTOR = pytest.param("inductor", marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def everything(x, w, mask, ids):
    h = snake(nl.gelu(x), alpha=w) + nl.softplus(x, beta=w) + cubic(x, c=w[:3]) + nl.tanh.grad(x)
    h = nl.swiglu(h, x) + block(h.T.contiguous().T, bias=w, seed=3) + nl.elu.backward(x, h, 0.5)
    h = nl.softmax(h, where=mask, scale=0.5) + nl.segment_softmax(h, ids)
    nl.silu(h, out=h)
    return nl.logsumexp(nl.glu(h), axis=0)


def model():
    torch.manual_seed(0)
    learned = Activation(snake, {"alpha": torch.rand(8) + 0.5}, channel_axis=1)
    layers = [
        nn.Linear(4, 8),
        nn.GELU(),
        nn.Dropout(0.5),
        learned,
        Dropout(0.5),
        Activation("mish"),
    ]
    return accelerate(nn.Sequential(*layers, Activation("gelu"), Activation("softmax")))


@pytest.mark.parametrize("backend", ["aot_eager", INDUCTOR])
def test_compile_with_no_graph_break(backend):
    x, w = (torch.tensor(values, requires_grad=True) for values in (X, W))
    results = []
    for function in (everything, torch.compile(everything, fullgraph=True, backend=backend)):
        y = function(x, w, torch.tensor(MASK), torch.tensor(IDS))
        results.append((y, *torch.autograd.grad(y.square().sum(), (x, w))))
    assert_close(*results)


@pytest.mark.parametrize("backend", ["aot_eager", INDUCTOR])
def test_compiled_dropout_draws_anew_and_backward_agrees(backend):
    compiled = torch.compile(Dropout(0.5), fullgraph=True, backend=backend)
    x = torch.ones(200, requires_grad=True)
    torch.manual_seed(0)
    first, second = compiled(x), compiled(x)
    torch.manual_seed(0)
    assert torch.equal(first, compiled(x))
    assert not torch.equal(first, second)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


def test_a_compiled_graph_notices_other_functions_numbers_and_sizes():
    compiled = torch.compile(lambda f, x, a: f(x, a), fullgraph=True, backend="aot_eager")
    for function, size, a in [
        (nl.elu, 3, 0.5),
        (nl.celu, 3, 0.5),
        (nl.celu, 5, 2.0),
        (nl.celu, 7, 3.0),
    ]:
        x = torch.linspace(-2, 2, size)
        assert torch.equal(compiled(function, x, a), function(x, a))


def test_a_model_compiles_with_dynamic_shapes():
    eager = model().eval()
    compiled = torch.compile(eager, fullgraph=True, backend="aot_eager", dynamic=True)
    for rows in (3, 5):
        x = torch.randn(rows, 4)
        assert_close(compiled(x), eager(x))
    assert compiled.train()(x).shape == (5, 8)


@pytest.mark.slow
def test_the_first_call_of_all_may_be_a_compiled_one():
    script = """
import torch, nonlin as nl
f = lambda x: nl.softmax(nl.get("elu")(nl.gelu(x)))
x = torch.randn(5)
assert torch.equal(torch.compile(f, fullgraph=True, backend="aot_eager")(x), f(x))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("ignore:Dynamo de")  # it remarks on the caches that it meets
def test_what_a_graph_cannot_hold_breaks_it_and_still_works():
    def function(x):
        made_here = nl.get("softmax", scale=2)(x) + nl.get("elu", alpha=3)(x) + nl.fused("elu")(x)
        return made_here * nl.stats(x).max + nl.selu.grad.grad(x)

    x = torch.linspace(-2, 2, 5)
    assert_close(torch.compile(function, backend="eager")(x), function(x))


def test_tracing_real_tensors_records_our_operator():
    graph = make_fx(lambda x: nl.gelu(x))(torch.zeros(6, 4))
    assert torch.equal(graph(torch.ones(6, 4)), nl.gelu(torch.ones(6, 4)))


@pytest.mark.parametrize("strict", [False, True])
def test_export_has_only_standard_operators(strict):
    eager, batch = model().eval(), {0: torch.export.Dim("batch")}
    exported = torch.export.export(
        eager, (torch.randn(3, 4),), dynamic_shapes=(batch,), strict=strict
    )
    exported = exported.run_decompositions() if strict else exported
    calls = [node.target for node in exported.graph.nodes if node.op == "call_function"]
    assert {call.namespace for call in calls} == {"aten"}
    x = torch.randn(7, 4)
    assert_close(exported.module()(x), eager(x))


def test_onnx_runtime_runs_an_export_of_every_function():
    class Everything(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model()

        def forward(self, x):
            values = [nl.get(name)(x) for name in nl.names("elementwise")]
            return torch.cat([*values, nl.swiglu(x, x), nl.log_softmax(x), self.model(x)], 1)

    eager, x = Everything().eval(), torch.tensor(X, dtype=torch.float32)
    proto = torch.onnx.export(eager, (x,), verbose=False, optimize=False).model_proto
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    (y,) = session.run(None, {"x": x.numpy()})
    np.testing.assert_allclose(y, eager(x).detach(), rtol=1e-4, atol=1e-6)


def test_a_graph_from_another_process_is_told_apart_by_its_results(monkeypatch):
    """Inductor's cache on disk goes by the graph's text, and each process numbers calls from 0."""
    texts = set()
    for function in nl.softmax, nl.logsumexp:
        monkeypatch.setattr(operator, "_OPERATIONS", [])
        monkeypatch.setattr(operator, "_HANDLES", {})
        texts.add(make_fx(lambda x: function(x))(torch.zeros(4, 4)).code)  # noqa: B023
    assert len(texts) == 2


def test_fx_takes_our_modules_as_leaves():
    eager = nn.Sequential(Activation("elu", learnable=["alpha"]), Dropout(0.5))
    traced, x = torch.fx.symbolic_trace(eager), torch.randn(64)
    assert_close(traced.eval()(x), nl.elu(x))
    assert (traced.train()(x) == 0).any()
    with pytest.raises(TypeError, match=r"use nonlin\.torch\.Activation"):
        torch.fx.symbolic_trace(lambda x: nl.gelu(x))


@pytest.mark.parametrize("name", ["relu", "hardtanh", "elu", "softplus", "log_sigmoid"])
def test_an_exported_graph_trains_with_our_slopes_at_ties(name):
    x = torch.tensor([-1.0, 0, 1], requires_grad=True)
    exported = torch.export.export(Activation(name), (x,)).module()
    assert_close(torch.autograd.grad(exported(x).sum(), x)[0], nl.get(name).grad(x))
