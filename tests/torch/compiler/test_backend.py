"""What the backend fuses, and that a compiled model keeps PyTorch's meaning."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import nonlin as nl
from benchmarks.small_models import Decoder, Snake, coordinate_network
from nonlin.torch import Activation, accelerate, derivatives
from tests.interop.cases import snake
from tests.torch.compiler.support import check, compiled, fused, leaf, results_and_gradients

pytestmark = pytest.mark.filterwarnings(  # Dynamo itself causes all three
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:The .grad attribute"
)


def gated(x, y):
    return functional.silu(x) * y + 1


def test_a_stack_of_narrow_layers_is_one_kernel():
    decisions = check(coordinate_network(Snake, 20, 2), torch.randn(70, 2), rtol=1e-4, atol=1e-4)
    layer = "linear mul sin pow truediv add"
    assert fused(decisions) == [("network", f"{layer} {layer} linear")]


def test_a_decoder_leaves_only_embeddings_and_views():
    model = Decoder(1e-9, width=8, layers=1, heads=2, words=9).double()
    decisions = check(model, torch.randint(9, (4, 19)), rtol=1e-6, atol=1e-6)
    left = {call for x in decisions if x.kind == "left" for call in x.calls}
    assert left <= {"embedding", "getitem", "view", "permute", "transpose", "reshape"}
    assert any("softmax" in calls for _, calls in fused(decisions))


def test_the_report_says_what_is_left_and_why():
    def function(x, wide):
        return functional.linear(x.sort().values + 1, wide), gated(x, x)

    assert list(map(str, check(function, leaf(2, 300), leaf(300, 300)))) == [
        "formula, on [2, 300]: silu, mul, add",
        "left, because it is not a formula: getitem",
        "left, because one kernel would not be quicker: add",
        "left, because the network kernel takes only narrow float32 and float64 products: linear",
    ]
    with pytest.raises(Exception, match="has the option 'report', not 'fast'"):
        torch.compile(gated, backend="nonlin", options={"fast": True})(leaf(2), leaf(2))


def test_nonlins_own_functions_and_modules_join_a_region():
    learned = Activation(snake, {"alpha": torch.rand(8) + 0.5})
    model = nn.Sequential(nn.Linear(4, 8), learned, nn.Mish(), nn.Dropout(1e-9), nn.Linear(8, 3))
    model = accelerate(model.append(Activation("softmax"))).double()
    decisions = check(model, leaf(9, 4), rtol=1e-6, atol=1e-6)
    assert fused(decisions) == [("network", "linear nl.snake mish dropout linear nl.softmax")]
    assert fused(check(lambda x: nl.softmax(nl.gelu(x) * 2, axis=0), leaf(9, 4)))


def test_slopes_at_kinks_are_pytorchs():
    def function(x, y):
        kinks = [x.relu(), x.abs(), x.clamp(0, 1), torch.maximum(x, y), functional.hardtanh(x)]
        kinks += [functional.leaky_relu(x), functional.relu6(x), x.amax(-1, keepdim=True)]
        return sum((i + 1) * value for i, value in enumerate(kinks))

    x = torch.tensor([[0.0, 1, -1, 6, 6]], requires_grad=True)
    assert len(fused(check(function, x, x.detach().clone().requires_grad_()))) == 1


def test_a_softmax_row_with_no_finite_maximum_is_nan():
    x = torch.tensor([[-torch.inf] * 2, [torch.inf, 0], [torch.nan, 0], [-torch.inf, 0]])
    assert fused(check(lambda x: ((x * 2 + 1).softmax(-1), (x * 2 - 1).log_softmax(-1)), x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_dtypes_are_promoted_and_casts_round(dtype):
    def function(x, wide, count, scalar):
        y = x.float()
        y = (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True))).to(x.dtype)
        rounded = (x.float() * 1.001 + 1).bfloat16().float() * 2 + 1
        return y, rounded, x * wide + wide * 2, x * count * scalar + x, count * 2 + 1 + count

    inputs = leaf(4, 8, dtype=dtype), leaf(8), torch.arange(8), torch.tensor(2.0).double()
    tolerance = 8 * torch.finfo(dtype).eps
    assert len(fused(check(function, *inputs, rtol=tolerance, atol=16 * tolerance))) >= 4


def test_autocast_keeps_its_dtypes_and_its_products():
    model, x = coordinate_network(Snake, 8, 1), torch.randn(5, 2)
    with torch.autocast("cpu"):
        decisions = check(model, x, rtol=0.05, atol=0.05)
    assert [kind for kind, _ in fused(decisions)] == ["formula"]


def test_writes_through_views_and_into_inputs_keep_their_order():
    def function(x, y):
        before = gated(x, y)
        view = before[0]
        x += 1
        before *= 2
        after = gated(x, before)
        y[0] = 5
        return view, after, gated(after, y)

    inputs = torch.randn(3, 4), torch.randn(3, 4)
    (fast, decisions), copies = compiled(function), copy.deepcopy(inputs)
    assert_close((fast(*inputs), inputs), (function(*copies), copies))
    assert len(fused(decisions)) == 3


def test_an_input_that_is_overwritten_later_does_not_spoil_backward():
    def function(x):
        hidden = x.cumsum(0)
        view = hidden[0]
        hidden += torch.tanh(hidden * 2 + 1)
        return view

    check(function, leaf(3, 4))


def test_a_private_tensor_is_fused_although_it_is_written_in_place():
    def function(x, y):
        z = x * y
        z += x
        z.tanh_()
        return z * 2

    assert fused(check(function, leaf(3), leaf(3))) == [("formula", "mul add tanh mul")]


def test_grad_mode_and_returned_intermediates_keep_their_gradients():
    def function(x):
        hidden = gated(x, x)
        with torch.no_grad():
            frozen = gated(hidden, x)
        return hidden, frozen, gated(hidden, frozen), gated(x.detach(), frozen)

    check(function, x := leaf(5))
    gradients = []
    for f in (compiled(lambda x: (h := gated(x, x), gated(h, x)))[0], None):
        hidden, y = f(x) if f else (h := gated(x, x), gated(h, x))
        gradients.append(torch.autograd.grad(y.sum(), hidden))
    assert_close(*gradients)


def test_one_graph_serves_every_size_and_number():
    model = coordinate_network(Snake, 8, 1).double()

    def function(x, scale):
        y = model(x) * scale
        return (y.T * y.shape[0] + 1).softmax(-1)

    fast, decisions = compiled(function, dynamic=True)
    for rows, scale in [(5, 0.5), (77, 0.25), (9, 2.0)]:
        inputs = leaf(rows, 2), scale
        assert_close(*(results_and_gradients(f, inputs) for f in (fast, function)))
    assert [kind for kind, _ in fused(decisions)] == ["network", "formula"]


def test_gradients_of_gradients_match():
    model, x = coordinate_network(Snake, 8, 2).double(), leaf(6, 2)

    def function(x):
        y = model(x).flip(0)
        return gated(y, y.flip(1)).softmax(0)

    found = []
    for f in (compiled(function)[0], function):
        (slope,) = torch.autograd.grad(f(x).square().sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.square().sum(), x, create_graph=True)
        found.append(torch.autograd.grad(curvature.square().sum(), list(model.parameters())))
    assert_close(*found)


@pytest.mark.parametrize("in_network", [False, True])
def test_dropout_draws_anew_and_every_backward_pass_has_its_mask(in_network):
    def function(x, weight):
        x = functional.linear(x, weight) if in_network else x * 1
        return functional.dropout(x, 0.5), functional.dropout(x, 0.5)

    fast, x, weight = compiled(function)[0], torch.ones(64, 8, requires_grad=True), torch.eye(8)
    torch.manual_seed(0)
    (first, second), (third, _) = fast(x, weight), fast(x, weight)
    torch.manual_seed(0)
    assert torch.equal(first, fast(x, weight)[0])
    assert not torch.equal(first, second)
    assert not torch.equal(first, third)
    assert first.mean().item() == pytest.approx(1, abs=0.15)
    for create_graph in (False, True):
        (dx,) = torch.autograd.grad(second.sum(), x, retain_graph=True, create_graph=create_graph)
        assert torch.equal(dx, second)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy_takes_our_kernel(reduction):
    def function(logits, labels):
        return functional.cross_entropy(logits, labels, reduction=reduction, label_smoothing=0.1)

    logits, labels = leaf(64, 600), torch.randint(600, (64,))
    labels[3] = -100
    assert fused(check(function, logits, labels))
    labels[4] = 600
    with pytest.raises(IndexError):
        compiled(function)[0](logits, labels)


def test_a_weight_that_changes_between_calls_is_read_again():
    model, x = coordinate_network(lambda _: nn.GELU(), 8, 1), torch.randn(5, 2)
    fast = compiled(model)[0]
    with torch.inference_mode():
        fast(x)
        model[0].weight.mul_(2)
        assert_close(fast(x), model(x))
        assert fast(x[:0]).shape == (0, 3)


@pytest.mark.slow
def test_it_needs_no_c_compiler():
    script = """
import torch
x = torch.randn(9, requires_grad=True)
y = torch.compile(lambda x: x * torch.tanh(x.exp()), backend="nonlin")(x)
assert "Fused" in y.grad_fn.name()
y.sum().backward()
"""
    subprocess.run([sys.executable, "-c", script], check=True, env={**os.environ, "PATH": ""})


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "distilbert/distilgpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_pretrained_models_give_the_same_outputs_and_gradients(name):
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(name, dtype=torch.float32, use_cache=False)
    text = ["An activation is written once, and every kernel follows from that. " * 2] * 2
    tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
    fast, decisions = compiled(model)
    sample = list(model.parameters())[1::7]
    found, expected = (
        results_and_gradients(lambda m=m: m(**tokens).last_hidden_state, (), sample)
        for m in (fast, model)
    )
    assert fused(decisions)
    scale = max(x.abs().max() for x in expected[1] if x is not None)
    assert_close(found[0], expected[0], rtol=1e-3, atol=1e-3)
    assert_close(found[1], expected[1], rtol=1e-3, atol=1e-4 * scale)


def test_masks_stay_truth_values_and_a_flat_function_still_has_a_gradient():
    def function(x, y):
        return ((x > 0) * (y > 0) + (x > -1)) * y * 2, (x * 2 + 1).sign() * 2 + 1

    assert fused(check(function, leaf(20), leaf(20)))


def test_a_gradient_counts_every_column_even_if_it_reads_none():
    def function(x, weight, shift):
        return (functional.linear(x, weight) + shift).sum(-1)

    decisions = check(function, leaf(20, 3).detach(), leaf(5, 3).detach(), leaf(20, 1))
    assert fused(decisions) == [("network", "linear add sum")]


def test_a_small_in_place_dropout_drops():
    fast = compiled(lambda x: functional.dropout(x.cumsum(0), 0.5, inplace=True))[0]
    assert 0 < (fast(torch.ones(50)) == 0).sum() < 50


def test_a_whole_training_step_can_be_compiled():
    def step(model, optimizer, x):
        optimizer.zero_grad()
        (model(x).square().mean() + derivatives(model, x)[2].square().mean()).backward()
        optimizer.step()

    models, x = [coordinate_network(Snake, 8, 1).double()], leaf(20, 2).detach()
    models.append(copy.deepcopy(models[0]))
    for function, model in zip((torch.compile(step, backend="nonlin"), step), models, strict=True):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            function(model, optimizer, x)
    assert_close(*(model.state_dict() for model in models))


def test_compiled_code_may_run_the_backward_pass_of_an_eager_call():
    x, backward = leaf(5), torch.compile(lambda y: (y * 2).sum().backward(), backend="nonlin")
    for _ in range(4):
        x.grad = None
        backward(nl.silu(x) + nl.elu(x, 0.5))
        assert_close(x.grad, 2 * (nl.silu.grad(x) + nl.elu.grad(x, 0.5)))
