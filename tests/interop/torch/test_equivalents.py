"""Off the CPU, a built-in is PyTorch's own operator where that means the same."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import nonlin as nl
from nonlin.interop.torch import autograd, equivalents, plain


class LargeWrites(TorchDispatchMode):
    """Lists the operators that write a tensor of at least `size` elements."""

    def __init__(self, size):
        super().__init__()
        self.size, self.operators = size, []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        results = result if isinstance(result, tuple | list) else [result]
        is_new = not operator.is_view and "empty" not in str(operator)
        large = [y for y in results if isinstance(y, torch.Tensor) and y.numel() >= self.size]
        self.operators += [str(operator)] * (is_new * len(large))
        return result


def large_writes(function, dtype=torch.float32):
    x = torch.empty(64, 512, device="meta", dtype=dtype, requires_grad=True)
    with LargeWrites(x.numel()) as mode:
        assert function(x).dtype == dtype
    return mode.operators


LABELS = torch.empty(64, dtype=torch.int64, device="meta")
FEW = {
    **{name: getattr(nl, name) for name in ["relu", "gelu", "silu", "softmax", "dropout"]},
    **{name: getattr(nl, name) for name in ["log_softmax", "layer_norm", "l2_normalize"]},
    "cross_entropy": lambda x: nl.cross_entropy(x, LABELS),
    "gelu.backward": lambda x: nl.gelu.backward(x, x),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", FEW)
def test_a_built_in_writes_at_most_three_large_tensors(name, dtype):
    operators = large_writes(FEW[name], dtype)
    assert len(operators) <= 3, operators


def test_a_seed_keeps_our_mask_and_a_users_formula_keeps_its_meaning():
    @nl.activation
    def relu(x):
        return x * x

    assert not any("bernoulli" in x for x in large_writes(lambda x: nl.dropout(x, 0.5, seed=1)))
    assert large_writes(relu) == ["aten.mul.Tensor"]
    assert len(large_writes(nl.fused("relu", dropout=0.5))) < 20


@pytest.fixture
def as_if_off_the_cpu(monkeypatch):
    """Return a function that calls its argument on the path of other devices, with CPU tensors."""

    def call(function, *inputs):
        with monkeypatch.context() as patch, LargeWrites(0):
            patch.setattr(plain, "is_watched", lambda: True)  # No public name shows the mode.
            patch.setattr(autograd, "lacks_kernels", lambda _: True)
            return function(*inputs)

    return call


def table():
    x = 3 * torch.randn(4, 6, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    x[0, 0], x[0, 1] = torch.tensor([0, 1, -1, 0.5, -0.5]), torch.tensor([3, -3, 6, 50, -50])
    return x.requires_grad_()


MASK, COLUMN = table().detach() > -1, torch.linspace(0.5, 2, 5, dtype=torch.float64)
MASK[1, 1] = False
CALLS = {name: getattr(nl, name) for name in equivalents._ELEMENTWISE} | {
    "leaky_relu with a slope": lambda x: nl.leaky_relu(x, 0.3),
    "softplus with a beta": lambda x: nl.softplus(x, 2.5),
    "swiglu": lambda x: nl.swiglu(x, x.flip(0)),
    "glu": lambda x: nl.glu(x, 1),
    "backward": lambda x: nl.silu.backward(x, x.flip(0)),
    "softmax": lambda x: nl.softmax(x, 1, scale=0.5, bias=COLUMN),
    "masked softmax": lambda x: nl.softmax(x, where=MASK),
    "causal softmax": lambda x: nl.softmax(x, causal=True),
    "log_softmax": lambda x: nl.log_softmax(x, where=MASK),
    "logsumexp": lambda x: nl.logsumexp(x, where=MASK),
    "logsumexp with keepdims": lambda x: nl.logsumexp(x, 0, keepdims=True),
    "layer_norm": lambda x: nl.layer_norm(x, COLUMN, COLUMN),
    "layer_norm across": lambda x: nl.layer_norm(x, 2.0, COLUMN, axis=1),
    "layer_norm with a number": lambda x: nl.layer_norm(x, 2.0, COLUMN),
    "rms_norm": lambda x: nl.rms_norm(x, COLUMN),
    "l2_normalize": lambda x: nl.l2_normalize(x, axis=0),
    "cross_entropy": lambda x: nl.cross_entropy(
        x, torch.arange(20).view(4, 5) % 6, axis=1, label_smoothing=0.1, ignore_index=2
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_operator_gives_our_values_and_slopes(name, as_if_off_the_cpu):
    x = table()
    ours, theirs = CALLS[name](x), as_if_off_the_cpu(CALLS[name], x)
    assert not isinstance(theirs.grad_fn, torch.autograd.function.BackwardCFunction)
    dy = torch.rand_like(ours)
    assert_close(*((y, torch.autograd.grad(y, x, dy)) for y in (theirs, ours)))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_infinite_rows_keep_our_answers(name, as_if_off_the_cpu):
    inf = torch.inf
    x = torch.tensor([[-inf, -inf, -inf], [inf, -inf, inf], [torch.nan, 0, 1], [-inf, 0, 1]])
    assert_close(as_if_off_the_cpu(nl.get(name), x), nl.get(name)(x), equal_nan=True)


@pytest.mark.parametrize("function", [nl.dropout, nl.fused("relu", dropout=0.5)])
def test_pytorchs_random_numbers_drop_at_the_rate_both_ways(function, as_if_off_the_cpu):
    x = torch.ones(4000, requires_grad=True)
    y = as_if_off_the_cpu(function, x)
    assert y.unique().tolist() == [0, 2]
    assert y.mean().item() == pytest.approx(1, abs=0.06)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
