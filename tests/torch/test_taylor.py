"""`derivatives`, against nested autograd."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from benchmarks.small_models import Snake, coordinate_network
from examples import burgers
from nonlin.torch import Activation, accelerate, derivatives
from tests.interop.cases import cubic, snake
from tests.torch.support import sees_hooks


class Residual(nn.Linear):
    def forward(self, x):
        return x + super().forward(x).sin()


def stack(*modules):
    return nn.Sequential(nn.Linear(2, 5), *modules, nn.Linear(5, 3))


BY_KERNEL = {
    "tanh": lambda: coordinate_network(lambda _: nn.Tanh(), 5, 2),
    "a user's module": lambda: coordinate_network(Snake, 5, 2),
    "learnable": lambda: stack(Activation(snake, {"alpha": torch.rand(5) + 0.5}, channel_axis=1)),
    "coefficients": lambda: stack(Activation(cubic, ["c"])),
    "kinks": lambda: stack(nn.ReLU(inplace=True), nn.Linear(5, 5, bias=False), nn.PReLU(5)),
    "nested": lambda: accelerate(nn.Sequential(nn.SiLU(), stack(nn.Identity()), nn.GELU())),
    "no activation": stack,
    "weight norm": lambda: stack(nn.utils.parametrizations.weight_norm(nn.Linear(5, 5)), nn.Tanh()),
}
BY_AUTOGRAD = {
    "a norm": lambda: stack(nn.LayerNorm(5), nn.Softmax(1)),
    "not a stack": lambda: stack(Residual(5, 5)),
}


def nested(model, x, order):
    """The derivatives, one output and one input at a time."""
    x = x.detach().requires_grad_()
    u = model(x)
    found = [u.new_zeros(*u.shape, x.shape[1]) for _ in range(order)]
    for j in range(u.shape[1]):
        for i in range(x.shape[1]):
            y = u[:, j]
            for table in found:
                # The added term keeps a constant derivative in the graph.
                y = torch.autograd.grad((y + 0 * x[:, i].exp()).sum(), x, create_graph=True)[0][
                    :, i
                ]
                table[:, j, i] = y
    return u, *found


def with_gradients(results, model, **options):
    loss = sum(y.sin().sum() for y in results)
    return results, torch.autograd.grad(loss, list(model.parameters()), **options)


@sees_hooks
@pytest.mark.parametrize("name", BY_KERNEL | BY_AUTOGRAD)
def test_values_and_gradients_match_nested_autograd(name):
    model, x = (BY_KERNEL | BY_AUTOGRAD)[name]().double(), torch.randn(37, 2).double()
    order = 4 if name == "tanh" else 2
    found = derivatives(model, x, order)
    assert ("Fused" in found[0].grad_fn.name()) == (name in BY_KERNEL)
    assert_close(with_gradients(found, model), with_gradients(nested(model, x, order), model))


@pytest.mark.parametrize("name", ["tanh", "a norm"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_entry_that_was_not_asked_for_is_nan(name, mode):
    model, x = (BY_KERNEL | BY_AUTOGRAD)[name](), torch.randn(9, 2)
    expected = [y.detach() for y in nested(model, x, 2)]
    with mode():
        found = derivatives(model, x, (0, 2))
        assert [y.shape for y in derivatives(model, x[:0], 1)] == [(0, 3), (0, 3, 2)]
    for y in expected[1:]:
        y[..., 0] = torch.nan
    assert_close(found, expected, equal_nan=True, rtol=1e-4, atol=1e-5)
    assert not any(y.requires_grad for y in found)


def test_results_are_differentiable_by_x_and_twice_by_the_parameters():
    model, x = BY_KERNEL["tanh"]().double(), torch.randn(9, 2).double().requires_grad_()
    _, du, d2u = derivatives(model, x)
    assert_close(torch.autograd.grad(du[:, 0, 1].sum(), x)[0][:, 1], d2u[:, 0, 1])
    first = (
        with_gradients(results, model, create_graph=True)[1]
        for results in (derivatives(model, x), nested(model, x, 2))
    )
    assert_close(*(with_gradients(gradients, model) for gradients in first))


def test_a_changed_setting_or_a_hook_takes_effect():
    model, x = stack(nn.Softplus()), torch.randn(9, 2)
    derivatives(model, x)
    model[1].beta = 3.0
    assert_close(derivatives(model, x), nested(model, x, 2))
    model[1].register_forward_hook(lambda *call: call[2].sin())
    assert_close(derivatives(model, x), nested(model, x, 2))


def test_it_works_inside_compiled_code():
    model, x = stack(nn.Tanh()), torch.randn(9, 2)
    with torch.no_grad():
        found = torch.compile(lambda x: derivatives(model, x * 1)[2] * 1, backend="eager")(x)
    assert_close(found, nested(model, x, 2)[2])


@pytest.mark.parametrize(
    ("x", "order", "error", "message"),
    [
        (torch.ones(3, 2), 5, ValueError, "order must be 1 to 4"),
        (torch.ones(3, 2), (0, 0), ValueError, "order must be 1 to 4"),
        (torch.ones(3, 2), (1, 2, 1), ValueError, "3 entries, for 2 inputs"),
        (torch.ones(3, 2), 1.5, TypeError, "order must be an integer"),
        (torch.ones(2), 1, ValueError, r"shape \(n, inputs\)"),
        (torch.ones(3, 2).long(), 1, TypeError, "tensor of floats"),
        (torch.ones(3, 4), 1, RuntimeError, "shapes cannot be multiplied"),
    ],
)
def test_bad_arguments_are_refused(x, order, error, message):
    with pytest.raises(error, match=message):
        derivatives(stack(), x, order)


@pytest.mark.slow
def test_the_example_solves_burgers_equation(tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # thousands of short steps crawl if threads must share a core
    torch.manual_seed(0)
    burgers.train(model := burgers.network())
    x, t, found, right = burgers.compare(model)
    assert ((found - right) ** 2).sum() < 0.05**2 * (right**2).sum()
    burgers.plot(x, t, found, right, tmp_path / "burgers.png")
    assert (tmp_path / "burgers.png").stat().st_size
