"""A formula in PyTorch's spelling has the value and the gradient that PyTorch gives it."""

import math
import operator

import numpy as np
import pytest

import nonlin as nl
from nonlin.expr import ops
from nonlin.expr.tracing import torch_function

torch = pytest.importorskip("torch")
F = torch.nn.functional

# Multiples of 1/4 hit every kink and tie below.
X = torch.cat([torch.arange(-28, 29) / 4, torch.linspace(-3.1, 3.3, 23)]).double()


def assert_as_in_pytorch(function, x=X):
    x = x.clone().requires_grad_()
    expected = function(x)
    dy = torch.linspace(0.5, 2, expected.numel(), dtype=x.dtype).reshape(expected.shape)
    (gradient,) = torch.autograd.grad(expected, x, dy)
    act, array = nl.activation(function), x.detach().numpy()
    np.testing.assert_allclose(act(array), expected.detach(), rtol=1e-11, atol=1e-13, strict=True)
    np.testing.assert_allclose(act.backward(array, dy.numpy()), gradient, rtol=1e-7, atol=1e-12)


OPERATIONS = {
    "arithmetic": lambda x: (
        x.add(x, alpha=3).sub(1, alpha=2).mul(x).div(3).neg() + torch.rsub(x, 2)
    ),
    "powers": lambda x: x.pow(3) + torch.pow(2, x) + (x + 8).rsqrt() + (x + 8).reciprocal().sqrt(),
    "constant tensors": lambda x: (
        torch.tensor(2.0) * x - torch.ones(1) / (x + 8) + torch.tensor(2) ** x
    ),
    "a constant like x": lambda x: torch.max(x, torch.tensor(0.5, dtype=x.dtype, device=x.device)),
    "likes": lambda x: (
        torch.min(torch.zeros_like(x), x) + torch.ones_like(x) * torch.full_like(x, 3)
    ),
    "clamp": lambda x: x.clamp(0, 1) + torch.clamp(x, min=-1) + x.clamp_max(2) + torch.clip(x, -2),
    "clamp between tensors": lambda x: torch.clamp(x, x * 0.5 - 1, x.abs() * 0.5),
    "clip in a formula for PyTorch": lambda x: x.clip(0, 1).exp(),
    "extrema": lambda x: torch.maximum(x, 2 * x) + x.minimum(-x) + torch.fmax(x, x * 3) + x.max(-x),
    "where": lambda x: torch.where(x > 0, x, 0.5) + x.where(x.lt(1), -x) + x.masked_fill(x >= 2, 7),
    "logic": lambda x: (
        x * (x.gt(0) & ~x.eq(1)).logical_or(x < -2) + (x > 1).float() + (x > 2).to(x)
    ),
    "casts": lambda x: x.to(torch.float64).type_as(x).to(x.device, x.dtype) * x.long().double(),
    "rounding": lambda x: x * (x.round() + x.floor() + x.ceil() + x.trunc() + x.sign()) + x.frac(),
    "division": lambda x: x % 1.5 + x.fmod(2) + x.div(2, rounding_mode="trunc") * x,
    "exponentials": lambda x: x.expm1() + x.exp2() + (x + 8).log2() + torch.logaddexp(x, -x),
    "circular": lambda x: x.sin() + x.cos() + x.atan() + (x / 8).asin() + torch.atan2(x, x + 1),
    "hyperbolic": lambda x: x.sinh() + x.cosh() + x.asinh() + (x / 8).atanh() + x.sinc(),
    "special": lambda x: torch.special.expit(x) + torch.special.ndtr(x) + x.erfc() + x.logit(0.25),
    "lerp and addcmul": lambda x: torch.lerp(x, x * x, x / 4) + torch.addcmul(x, x, x, value=2),
    "detach": lambda x: x + (x.round() - x).detach() + x.abs().clone(),
    "rectifiers": lambda x: F.relu(x) + x.relu() + F.relu6(x) + F.leaky_relu(x, 0.2) + F.elu(x, 2),
    "modules": lambda x: torch.nn.SiLU()(x) + torch.nn.Softplus(2, 5)(x) + torch.nn.Hardtanh()(x),
    "hard": lambda x: F.hardswish(x) + F.hardtanh(x, -2, max_val=0.5),
    "hardsigmoid": lambda x: F.hardsigmoid(x),
    "shrinks": lambda x: (
        F.hardshrink(x) + F.softshrink(x, 1) + F.tanhshrink(x) + F.threshold(x, 1, 2)
    ),
    "smooth": lambda x: F.gelu(x) + F.gelu(x, approximate="tanh") + F.mish(x) + F.logsigmoid(x),
    "more": lambda x: F.selu(x) + F.celu(x, 0.5) + F.softsign(x) + F.sigmoid(x) + F.tanh(x),
    "dropout in evaluation": lambda x: F.dropout(x, 0.5, training=False) * x,
}


@pytest.mark.parametrize("function", OPERATIONS.values(), ids=list(OPERATIONS))
def test_an_operation_has_pytorchs_value_and_slope(function):
    assert_as_in_pytorch(function)


def smelu(x, beta=2.0):
    zero = torch.zeros_like(x)
    return torch.where(
        x >= beta, x, torch.where(x.abs() <= beta, (x + beta) ** 2 / (4 * beta), zero)
    )


def xielu(x, alpha_p=0.8, alpha_n=0.8, beta=0.5, eps=-1e-6):
    below = (torch.expm1(torch.clamp_max(x, eps)) - x) * alpha_n + beta * x
    return torch.where(x > 0, alpha_p * x * x + beta * x, below)


def spike(x, threshold=1.0):
    soft = torch.sigmoid(4 * (x - threshold))
    return ((x >= threshold).to(x.dtype) - soft).detach() + soft


def acon(x, p1=1.0, p2=0.25, beta=1.5):
    return (p1 * x - p2 * x) * torch.sigmoid(beta * (p1 * x - p2 * x)) + p2 * x


def pade(x, a=(0.03, 0.6, 1.0, 0.5), b=(0.3, 0.9)):
    top = sum(c * x.pow(i) for i, c in enumerate(a))
    return top / (1 + torch.abs(b[0] * x + b[1] * x**2))


PUBLISHED = {
    "telu": lambda x: x * torch.tanh(torch.exp(x)),
    "golu": lambda x, a=1.0, b=1.0, c=1.0: x * a * torch.exp(-b * torch.exp(-c * x)),
    "serf": lambda x: x * torch.erf(torch.log(1 + torch.exp(x))),
    "mish": lambda x: x.mul(F.softplus(x).tanh()),
    "hard mish": lambda x: 0.5 * x * (x + 2).clamp(min=0, max=2),
    "hard swish": lambda x: x * F.relu6(x + 3.0).div(6.0),
    "star relu": lambda x, scale=0.8944, bias=-0.4472: scale * F.relu(x) ** 2 + bias,
    "new gelu": lambda x: (
        0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))
    ),
    "laplace": lambda x, mu=0.7, sigma=0.3: 0.5 * (1.0 + torch.erf((x - mu).div(sigma * 2**0.5))),
    "snake": lambda x, alpha=1.0: x + (1.0 / (alpha + 1e-9)) * torch.pow(torch.sin(x * alpha), 2),
    "logish": lambda x: x * torch.log(1 + torch.sigmoid(x)),
    "smish": lambda x: x * torch.tanh(torch.log1p(x.sigmoid())),
    "phish": lambda x: x * F.gelu(x).tanh(),
    "smu": lambda x, a=0.25, mu=2.5: ((1 + a) * x + (1 - a) * x * torch.erf(mu * (1 - a) * x)) / 2,
    "elish": lambda x: torch.where(x >= 0, x, torch.exp(x) - 1) / (1 + torch.exp(-x)),
    "isrlu": lambda x, a=1.0: torch.where(x >= 0, x, x * torch.rsqrt(1 + a * x.square())),
    "bent identity": lambda x: (torch.sqrt(x * x + 1) - 1) / 2 + x,
    "gcu": lambda x: x * torch.cos(x),
    "dynamic tanh": lambda x, alpha=0.5, weight=2.0, bias=0.1: (
        torch.tanh(alpha * x) * weight + bias
    ),
    "jump relu": lambda x, threshold=0.5: x * (x > threshold).to(x.dtype),
    "finer": lambda x, omega=3.0: torch.sin(omega * (x.abs().detach() + 1) * x),
    **{function.__name__: function for function in (smelu, xielu, spike, acon, pade)},
}


@pytest.mark.parametrize("function", PUBLISHED.values(), ids=list(PUBLISHED))
def test_a_published_activation_can_be_pasted_in(function):
    assert_as_in_pytorch(function)


def llama_norm(x, weight=1.5, eps=1e-6):
    input_dtype = x.dtype
    x = x.to(torch.float64)
    variance = x.pow(2).mean(-1, keepdim=True)
    return weight * (x * torch.rsqrt(variance + eps)).to(input_dtype)


def poly_norm(x, weight=(0.3, 0.4, 0.5), bias=0.1, eps=1e-6):
    def norm(t):
        return t * torch.rsqrt(t.pow(2).mean(-1, keepdim=True) + eps)

    return weight[0] * norm(x**3) + weight[1] * norm(x**2) + weight[2] * norm(x) + bias


def subtract_the_top(x):
    top, _ = torch.max(x, dim=-1, keepdim=True)
    return x - top


ALONG_ROWS = {
    "llama's norm": llama_norm,
    "poly norm": poly_norm,
    "solu": lambda x: F.layer_norm(x * torch.softmax(x, dim=-1), x.shape[-1:]),
    "softmaxes": lambda x: F.softmax(x, dim=-1) + x.log_softmax(-1) + F.softmin(x, -1),
    "logsumexp": lambda x: x.logsumexp(-1) + torch.logsumexp(x, -1, True).squeeze(-1),
    "rms_norm": lambda x: F.rms_norm(x * 1e-8, (x.size(-1),)) + F.rms_norm(x, (10,), eps=0.5),
    "normalize": lambda x: F.normalize(x, dim=-1) + F.normalize(x, p=1, dim=-1),
    "norms": lambda x: x.norm(dim=-1) + torch.linalg.norm(x, 3, dim=-1) + x.norm(math.inf, -1),
    "spreads": lambda x: x.std(dim=-1) + x.var(-1, unbiased=False) + torch.var(x, -1, correction=2),
    "a spread before the first sign of PyTorch": lambda x: x / x.std(-1).unsqueeze(-1),
    "the first of equal maxima": lambda x: x.abs().max(-1).values + x.floor().mul(x).min(dim=-1)[0],
    "all equal maxima": lambda x: x.abs().amax(-1) + x.amin(dim=-1) + x.sum(-1) / x.size(-1),
    "an unpacked maximum": subtract_the_top,
    "an index": lambda x: x * x.abs().max(-1, keepdim=True).indices,
}


@pytest.mark.parametrize("function", ALONG_ROWS.values(), ids=list(ALONG_ROWS))
def test_a_row_formula_has_pytorchs_value_and_gradient(function):
    ties = torch.tensor([[1, -3, 3, 0, 0, 2, 1, 1, -1, 0.5]]).double()
    assert_as_in_pytorch(function, torch.cat([X.reshape(8, 10), ties]))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_a_row_with_an_infinite_maximum_is_as_in_pytorch(name):
    def function(x):
        return getattr(torch, name)(x, -1)

    x = torch.tensor([[-math.inf] * 2, [math.inf, 0], [math.nan, 0], [-math.inf, 0]])
    torch.testing.assert_close(nl.activation(function)(x), function(x), equal_nan=True)


def test_rms_norms_default_eps_follows_the_dtype():
    act, x = nl.activation(lambda x: F.rms_norm(x, x.shape[-1:])), torch.full((2, 3), 1e-4)
    torch.testing.assert_close(act(x), F.rms_norm(x, (3,)))


REFUSED = {
    "a method in place": (lambda x: x.mul_(2), r"in place with \.mul_: drop the underscore"),
    "type": (lambda x: (x > 0).type(torch.float32), r"\.type.*\.to"),
    "inplace=": (lambda x: F.relu(x, inplace=True), "relu in place"),
    "a module in place": (lambda x: torch.nn.ELU(inplace=True)(x), "elu in place"),
    "an unknown function": (lambda x: torch.lgamma(x), "lgamma"),
    "halves": (lambda x: x.chunk(2, dim=-1)[0], r"\.chunk.*separate inputs"),
    "another dimension": (lambda x: x - x.mean(dim=1, keepdim=True), "mean with axis=1"),
    "dropout": (lambda x: F.dropout(x, 0.1), r"nl\.dropout"),
    "noise": (lambda x: x + torch.randn_like(x), "randn_like.*as an input"),
    "a frozen draw": (lambda x: x + torch.rand(()), "random numbers"),
    "a trainable constant": (
        lambda x: x * torch.nn.Parameter(torch.ones(1)),
        "make it a parameter",
    ),
    "a vector": (lambda x: torch.ones(3) * x, "parameter"),
    "half": (lambda x: x.half(), "float16"),
}


@pytest.mark.parametrize(("function", "message"), REFUSED.values(), ids=list(REFUSED))
def test_a_refusal_names_the_operation_and_the_way_to_write_it(function, message):
    with pytest.raises(nl.FormulaError, match=message):
        nl.activation(function)


def test_the_table_is_found_by_function_or_method_name_and_not_by_a_namesake():
    def relu(x):
        return x

    x = ops.input("x")
    assert torch_function(F.relu)(x) is torch_function("relu")(x) is nl.relu(x)
    assert torch_function(operator.truediv)(1, x) is 1 / x
    assert torch_function(relu) is torch_function(torch.cumsum) is torch_function("view") is None
