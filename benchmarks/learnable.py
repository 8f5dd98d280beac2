"""Learnable activations in PyTorch, and a physics-informed network. torch.compile needs g++."""

import sys
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn.functional import softplus

from benchmarks import rivals
from benchmarks.models import adam_step, twins
from benchmarks.pytorch import through_autograd
from benchmarks.suite import SIZES, Cell, Suite, assert_close, normal, run
from examples import learnable
from nonlin.torch import Activation

CHANNELS = 1024


def snake(x, alpha):
    return x + torch.sin(alpha * x) ** 2 / alpha


def xielu(x, alpha_p, alpha_n, beta=0.5):
    below = (beta + softplus(alpha_n)) * (torch.expm1(x.clamp(max=0)) - x)
    return torch.where(x > 0, softplus(alpha_p) * x * x, below) + beta * x


def pade(x, a, b):
    top, bottom = (learnable.polynomial(vector.unbind(), x) for vector in (a, b))
    return top / (1 + abs(x * bottom))


def cell(rival, name, size):
    module, in_torch = learnable.modules(CHANNELS)[name], globals()[name]
    names = [name for name, _ in module.named_parameters()]
    x, dy = (normal((SIZES[size] // CHANNELS, CHANNELS), seed=seed) for seed in range(2))
    arrays = [x, *((p.detach() + 0.01).numpy() for p in module.parameters())]
    wide = [array.astype(np.float64) for array in arrays]
    expected = rivals.with_gradients(in_torch, *wide, dy=dy.astype(np.float64))[0].call()

    def ours(x, *values):
        module._parameters.update(zip(names, values, strict=True))
        return module(x)

    def check(*results):
        for got, right in zip(results, expected, strict=True):
            assert_close(got, right.detach().numpy())

    theirs = rivals.with_gradients(in_torch, *arrays, dy=dy, compiled=rival == "compiled")
    return Cell(through_autograd(ours, *arrays, dy=dy), theirs, check)


class Snake(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return snake(x, self.alpha)


def kdv_loss(model, points):
    """The residual of u_t + 6·u·u_x + u_xxx = 0. Its gradient takes a fourth derivative."""
    x, t = (column.clone().requires_grad_() for column in points.split(1, 1))
    u = model(torch.cat([x, t], 1))
    u_x, u_t = torch.autograd.grad(u.sum(), (x, t), create_graph=True)
    (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
    (u_xxx,) = torch.autograd.grad(u_xx.sum(), x, create_graph=True)
    return (u_t + 6 * u * u_x + u_xxx).square().mean()


def kdv(_, name, size):
    width, points = 64, torch.from_numpy(normal((SIZES[size], 2)))
    ours, theirs = {
        "tanh": (partial(Activation, "tanh"), nn.Tanh),
        "snake": (lambda: learnable.modules(width)["snake"], partial(Snake, width)),
    }[name]

    def network(activation):
        torch.manual_seed(0)
        hidden = [m for n in (2, *[width] * 3) for m in (nn.Linear(n, width), activation())]
        return nn.Sequential(*hidden, nn.Linear(width, 1))

    return twins(adam_step, network(ours), network(theirs), partial(kdv_loss, points=points))


TAGS = [["snake", "xielu", "pade"], ["64K", "1M", "4M"]]
SUITES = [
    Suite(
        "Learnable activations, both passes, against eager mode", cell, [["eager"], *TAGS], None, 8
    ),
    Suite(
        "Learnable activations, both passes, against torch.compile",
        cell,
        [["compiled"], *TAGS],
        None,
        1.5,
    ),
    Suite("A training step for the KdV equation", kdv, [["kdv"], ["tanh", "snake"], ["4K"]], None),
]

if __name__ == "__main__":
    sys.exit(not run(*SUITES))
