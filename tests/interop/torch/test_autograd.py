import numpy as np
import pytest
import torch
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import nonlin as nl
from tests.interop.cases import DY, IDS, MASK, OFFSETS, UP, W, X, block, clipping, cubic, snake
from tests.oracle.inputs import HALF_LINE

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # forward mode's own import


def leaf(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def textbook_snake(x, alpha):
    return x + torch.sin(alpha * x) ** 2 / alpha


def registered(name):
    """A function of tensors alone, and its arguments, parameters included."""
    function, x = nl.get(name), leaf(np.abs(X[:, :2]) if name in HALF_LINE else X[:, :2])
    if segments := {"sequence_softmax": [OFFSETS], "segment_softmax": [IDS]}.get(name):
        return lambda x: function(x, *segments), [x]
    if not isinstance(function, nl.Activation):
        return function, [x]
    if name == "cross_entropy":
        return lambda x: function(x, torch.arange(len(x)) % 2), [x]
    others = [leaf(UP[:, :2])] * (function.kind == "gated")
    parameters = dict(function.formula.signature.defaults)
    if "eps" in parameters and function.kind == "axis":
        parameters["eps"] = 0.125  # A finite difference would take a tiny one below 0.
    return function, [x, *others, *map(leaf, parameters.values())]


def saved_by(call):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        result = call()
    return saved, result


@pytest.mark.parametrize("name", nl.names())
def test_gradcheck_over_the_registry(name):
    function, arguments = registered(name)
    assert gradcheck(function, arguments, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, arguments, fast_mode=True)


OTHERS = {
    "masked": lambda x, _: nl.softmax(x, 0, MASK[:3], -0.5),
    "logsumexp": lambda x, _: nl.logsumexp(x, None, MASK[:3], scale=2),
    "backward": lambda x, w: snake.backward(x, x * x, w, wrt=("x", "alpha")),
    "vector": lambda x, w: cubic(x, c=w[:3]),
    "broadcast_gate": lambda x, w: nl.swiglu(w, x),
    "fused": lambda x, w: block(x, w, seed=1),
    "dropout": lambda x, _: nl.dropout(x, seed=1),
    "log_softmax_backward": lambda x, w: nl.log_softmax.backward(x, w),
    "logsumexp_backward": lambda x, w: nl.logsumexp.backward(x, w, 0),
}


@pytest.mark.parametrize("name", OTHERS)
def test_gradcheck_in_every_mode(name):
    arguments = leaf(X[:3]), leaf(W)
    assert gradcheck(OTHERS[name], arguments, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(OTHERS[name], arguments, check_fwd_over_rev=True, fast_mode=True)


def test_the_fourth_order_with_a_mixed_parameter_derivative():
    def residual_gradients(activation):
        x, alpha = leaf(X), leaf(W)
        u = activation(1.5 * activation(x, alpha), alpha)
        for _ in range(3):
            (u,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        return torch.autograd.grad(u.square().sum(), (x, alpha))

    assert_close(residual_gradients(snake), residual_gradients(textbook_snake))


def test_a_slope_of_zero_does_not_hide_the_next_derivative():
    assert func.grad(func.grad(nl.hardswish))(torch.tensor(-1.5)) == pytest.approx(1 / 3)
    assert func.grad(func.grad(nl.leaky_relu), 1)(torch.tensor(-2.0), torch.tensor(0.0)) == 1


def test_gradients_keep_nan_and_select_zero():
    x, dy = leaf([np.nan, -1, 1]), torch.tensor([1, np.inf, 2], dtype=torch.float64)
    assert_close(torch.autograd.grad(nl.relu(x), x, dy)[0], leaf([np.nan, 0, 2]), equal_nan=True)
    assert not torch.autograd.grad(nl.fused("gelu", dropout=1)(x), x, dy)[0].any()
    empty_row = leaf([-np.inf] * 3)
    assert not torch.autograd.grad(nl.log_softmax(empty_row), empty_row, dy)[0].any()


def test_a_fused_block_clips_its_gradient():
    x, bias = leaf(X), leaf(W)
    found = torch.autograd.grad(clipping(x, bias, seed=3), (x, bias), torch.tensor(DY))
    assert_close(found, tuple(map(torch.tensor, clipping.backward(X, DY, W, seed=3))))


PAIRS = {
    "snake": (snake, textbook_snake),
    "softmax": (lambda x, w: nl.softmax(x * w), lambda x, w: torch.softmax(x * w, -1)),
    "log_softmax": (lambda x, w: nl.log_softmax(x * w), lambda x, w: (x * w).log_softmax(-1)),
    "logsumexp": (lambda x, w: nl.logsumexp(x * w, 0), lambda x, w: torch.logsumexp(x * w, 0)),
}
TRANSFORMS = {
    "hessian": lambda f: func.hessian(f, (0, 1)),
    "forward_twice": lambda f: func.jacfwd(func.jacfwd(f), 1),
    "reverse_over_forward": lambda f: func.jacrev(func.jacfwd(f, 1)),
    "per_sample": lambda f: func.vmap(func.grad(lambda x, w: f(x, w).square().sum(), 1), (0, None)),
    "ensemble": lambda f: func.vmap(f, (None, 0)),
    "functionalize": func.functionalize,
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", PAIRS)
def test_torch_func(name, transform):
    x, w = torch.tensor(X[:2]), torch.tensor(W)
    assert_close(*(TRANSFORMS[transform](f)(x, w) for f in PAIRS[name]))


def test_dropout_obeys_vmaps_randomness():
    def masks(randomness):
        return func.vmap(func.grad(lambda x: nl.dropout(x).sum()), randomness=randomness)(
            torch.ones(2, 99)
        )

    assert torch.equal(*masks("same"))
    assert not torch.equal(*masks("different"))
    with pytest.raises(RuntimeError, match="randomness"):
        masks("error")


def test_autocast():
    x, alpha = torch.ones(8, 4), torch.ones(4, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        y = snake(functional.linear(x, torch.eye(4)), alpha)
    y.sum().backward()
    assert y.dtype == torch.bfloat16
    assert_close(alpha.grad, snake.backward(x, 1.0, alpha.detach(), wrt="alpha"))


@pytest.mark.parametrize(
    "function", [nl.gelu, nl.relu, nl.softmax, lambda x, out=None: nl.dropout(x, seed=1, out=out)]
)
def test_in_place_has_the_same_gradient(function):
    x, dy = leaf(X), torch.tensor(DY)
    whole = x * 1
    part = whole[1:]
    assert function(part, out=part) is part
    expected = torch.cat([x[:1], function(x[1:])])
    assert_close(torch.autograd.grad(whole, x, dy), torch.autograd.grad(expected, x, dy))
    with pytest.raises(RuntimeError, match="leaf Variable"):
        function(x, out=x)


def test_version_counters_catch_a_spoilt_input():
    x, constant = leaf(X), torch.tensor(X)
    product = x * constant
    nl.gelu(constant, out=constant)
    y = nl.gelu(hidden := x * 1)
    hidden.add_(1)
    for spoilt in (product, y):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            spoilt.sum().backward()


def test_backward_keeps_little():
    x, up, w = leaf(X), leaf(UP), leaf(W)
    for call, expected in [
        (lambda: nl.dropout(x), []),
        (lambda: block(x, w), [x, w]),
        (lambda: nl.swiglu(x, up), [x, up]),
        (lambda: snake(x, w), [x, w]),
    ]:
        assert list(map(id, saved_by(call)[0])) == list(map(id, expected))
    for function in (nl.relu, nl.softmax):
        (kept,), y = saved_by(lambda f=function: f(x))
        assert kept.data_ptr() == y.data_ptr()


@pytest.mark.parametrize("reentrant", [False, True])
def test_dropout_follows_the_seed_and_survives_checkpointing(reentrant):
    def gradient(run, seed):
        torch.manual_seed(seed)
        x = leaf(X)
        run(lambda x: nl.dropout(block(x).sin()).square(), x).sum().backward()
        return x.grad

    plain = gradient(lambda f, x: f(x), 0)
    assert torch.equal(plain, gradient(lambda f, x: checkpoint(f, x, use_reentrant=reentrant), 0))
    assert not torch.equal(plain, gradient(lambda f, x: f(x), 1))
