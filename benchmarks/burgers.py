"""An Adam step of a physics-informed network for Burgers' equation: four tanh layers."""

import copy
import sys
from functools import partial

import jax
import jax.numpy as jnp
import torch

from benchmarks import rivals
from benchmarks.models import adam_step
from benchmarks.suite import SIZES, Cell, Suite, assert_close, run
from benchmarks.timing import Contender
from examples import burgers


def nested_autograd(model, points, edge):
    points = points.detach().requires_grad_()
    u = model(points)[:, 0]
    u_x, u_t = torch.autograd.grad(u.sum(), points, create_graph=True)[0].unbind(1)
    u_xx = torch.autograd.grad(u_x.sum(), points, create_graph=True)[0][:, 0]
    return burgers.loss_of(u, u_x, u_t, u_xx, edge)


def by_forward_mode(value, points):
    def along(function, axis):
        direction = jnp.zeros_like(points).at[:, axis].set(1)
        return lambda points: jax.jvp(function, (points,), (direction,))

    (u, u_x), (_, u_xx) = along(along(value, 0), 0)(points)
    return u, u_x, along(value, 1)(points)[1], u_xx


def by_forward_over_reverse(value, points):
    def slopes(points):
        u, pull = jax.vjp(value, points)
        return u, pull(jnp.ones_like(u))[0]

    (u, du), (_, d2u) = jax.jvp(slopes, (points,), (jnp.zeros_like(points).at[:, 0].set(1),))
    return u, du[:, 0], du[:, 1], d2u[:, 0]


def in_jax(name, derivatives, model, points, edge):
    """One jitted step with Adam, at a rate of 0 like the others."""

    def value(weights, h):
        for w, b in weights[:-1]:
            h = jnp.tanh(h @ w + b)
        return (h @ weights[-1][0] + weights[-1][1])[:, 0]

    def loss(weights, points, edge):
        return burgers.loss_of(*derivatives(partial(value, weights), points), edge)

    @partial(jax.jit, donate_argnums=0)
    def step(state, points, edge, rate):
        weights, m, v = state
        result, g = jax.value_and_grad(loss)(weights, points, edge)
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
        weights = jax.tree.map(lambda w, m, v: w - rate * m / (v**0.5 + 1e-8), weights, m, v)
        return (weights, m, v), result

    weights = [(jnp.array(x.weight.detach().T), jnp.array(x.bias.detach())) for x in model[::2]]
    state = (weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)))
    data = jnp.array(points), jnp.array(edge), jnp.float32(0)

    def call():
        nonlocal state
        state, result = step(state, *data)
        return result.block_until_ready()

    return Contender(name, call)


def cell(width, size):
    torch.manual_seed(0)
    model, data = burgers.network(int(width.removeprefix("width-"))), burgers.sample(SIZES[size])
    expected = nested_autograd(model, *data).detach().numpy()
    ours = adam_step(copy.deepcopy(model), lambda model: burgers.loss(model, *data))
    theirs = adam_step(model, lambda model: nested_autograd(model, *data))
    return Cell(
        Contender("nonlin", ours, partial(torch.set_num_threads, rivals.THREADS)),
        [
            *rivals.pytorch(theirs),
            in_jax("JAX, forward mode", by_forward_mode, model, *data),
            in_jax("JAX, forward over reverse", by_forward_over_reverse, model, *data),
        ],
        lambda loss: assert_close(loss, expected),
    )


WIDTHS = [f"width-{width}" for width in (20, 32, 50, 64, 128)]
TITLE = "A training step for Burgers' equation"
SUITES = [
    Suite(TITLE, cell, [WIDTHS, ["4K"]], 1.3, 3),
    Suite(TITLE, cell, [WIDTHS, ["1K"]], 1.3),  # PyTorch's own loss and Adam take up to half of it
]

if __name__ == "__main__":
    sys.exit(not run(*SUITES))
