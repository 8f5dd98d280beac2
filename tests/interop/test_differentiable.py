"""PyTorch's autograd finds nonlin's gradients in a graph that it has exported."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import nonlin as nl
from nonlin.engine.elementwise import elementwise
from nonlin.engine.variants import variants
from nonlin.expr import ops, program
from nonlin.interop.torch.standard import evaluate
from nonlin.torch import Activation

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
X = [-1e4, -200, -90, -7, -0.5, 0.3, 7, 90, 200, 1e4]


def forward_operation(f, **parameters):
    """Return the operation of a call with these parameters, and the arguments that follow x."""
    chosen, values = variants(f.formula, program.forward).select(parameters)
    return elementwise(chosen), values


@nl.activation
def branches(x, k=2.0):
    e = np.exp(x)
    return np.where(x > 0, np.log(x) + np.sqrt(k * x), k * e) + np.where(
        e == np.inf, x, 1 / (1 + e)
    )


@nl.activation(grad=lambda x: 1 / (1 + abs(x)) ** 2)
def spike(x):
    return np.where(x > 0, 1, 0)


@nl.activation
def straight_through(x):
    return x + ops.stop_gradient(np.floor(x) - x)


def test_an_exported_celu_has_a_gradient_where_its_other_branch_overflows():
    x = torch.tensor([7.0], requires_grad=True)
    exported = torch.export.export(Activation("celu", alpha=0.075), (x,)).module()
    assert torch.autograd.grad(exported(x).sum(), x)[0] == 1


@pytest.mark.parametrize(
    "f", [*nl.names("elementwise"), branches, spike, straight_through], ids=str
)
def test_standard_operators_have_our_gradients(f):
    f, x = nl.get(f) if isinstance(f, str) else f, torch.tensor(X)
    x = x[f(x).isfinite()].requires_grad_()
    operation, values = forward_operation(f)
    (y,) = evaluate(operation, [x, *values])
    assert_close(y, f(x))
    got = torch.autograd.grad(y.sum(), x)[0] if y.requires_grad else torch.zeros_like(x)
    assert_close(got, f.grad(x))


def test_a_parameter_in_an_overflowing_branch_has_our_gradient():
    x, alpha = torch.tensor(X), torch.tensor(0.075, requires_grad=True)
    operation, values = forward_operation(nl.celu, alpha=alpha)
    (got,) = torch.autograd.grad(evaluate(operation, [x, *values])[0].sum(), alpha)
    assert_close(got, torch.autograd.grad(nl.celu(x, alpha).sum(), alpha)[0])


@pytest.mark.parametrize("name", ["softmax", "logsumexp", "layer_norm", "l2_normalize", "entmax15"])
def test_row_functions_have_our_gradients(name):
    f, x = nl.get(name), torch.tensor([X, X[::-1]]).div(50).requires_grad_()
    y = torch.export.export(Activation(name), (x,)).module()(x)
    dy = torch.linspace(1, 2, y.numel()).reshape(y.shape)
    assert_close(y, f(x))
    assert_close(torch.autograd.grad(y, x, dy)[0], f.backward(x, dy))
