"""Solves Burgers' equation with a physics-informed network, and plots it beside the exact solution.

    u_t + u·u_x = ν·u_xx  on [-1, 1] × [0, 1],  u(x, 0) = -sin(πx),  u(±1, t) = 0

Run `python examples/burgers.py [picture.png]`. It needs PyTorch and Matplotlib.
"""

import math
import sys
import time

import numpy as np
import torch
from torch import nn

from nonlin.torch import derivatives

VISCOSITY = 0.01 / math.pi
EDGE_POINTS = 256  # the first points lie where u is given


def network(width=32, depth=4):
    sizes = [2, *[width] * (depth - 1)]
    hidden = [module for size in sizes for module in (nn.Linear(size, width), nn.Tanh())]
    return nn.Sequential(*hidden, nn.Linear(width, 1))


def sample(count):
    """Return points (x, t), and u at the first of them. Half of the rest lie near the shock."""
    x, t = 2 * torch.rand(count) - 1, torch.rand(count)
    half = EDGE_POINTS // 2
    t[:half], x[half:EDGE_POINTS] = 0, x[half:EDGE_POINTS].sign()
    x[(count + EDGE_POINTS) // 2 :] **= 3
    return torch.stack([x, t], 1), -torch.sin(math.pi * x[:EDGE_POINTS])


def loss_of(u, u_x, u_t, u_xx, edge):
    residual = u_t + u * u_x - VISCOSITY * u_xx
    return (residual**2).mean() + 10 * ((u[:EDGE_POINTS] - edge) ** 2).mean()


def loss(model, points, edge):
    u, du, d2u = derivatives(model, points, order=(2, 1))
    return loss_of(u[:, 0], *du[:, 0].unbind(1), d2u[:, 0, 0], edge)


def train(model, adam_steps=3000, lbfgs_steps=4000, count=4096):
    points, edge = sample(count)
    adam = torch.optim.Adam(model.parameters(), 3e-3, fused=True)
    lbfgs = torch.optim.LBFGS(
        model.parameters(), max_iter=lbfgs_steps, history_size=50, line_search_fn="strong_wolfe",
        tolerance_grad=0, tolerance_change=0,
    )  # fmt: skip

    def closure():
        model.zero_grad()
        (value := loss(model, points, edge)).backward()
        return value

    for _ in range(adam_steps):
        adam.step(closure)
    lbfgs.step(closure)


def exact(x, t):
    """The Cole-Hopf transform makes u a ratio of two integrals, which quadrature gives."""
    nodes, weights = np.polynomial.hermite.hermgauss(150)
    y = np.pi * (x[..., None] - np.sqrt(4 * VISCOSITY * t)[..., None] * nodes)
    terms = weights * np.exp(-np.cos(y) / (2 * np.pi * VISCOSITY))
    return -(np.sin(y) * terms).sum(-1) / terms.sum(-1)


def compare(model):
    """Return a grid's x and t, with the network's and the exact solution on it."""
    x, t = np.meshgrid(np.linspace(-1, 1, 256), np.linspace(0, 1, 101), indexing="ij")
    with torch.no_grad():
        found = model(torch.tensor(np.stack([x, t], -1), dtype=torch.float32))[..., 0].numpy()
    return x, t, found, exact(x, t)


def plot(x, t, found, right, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.4), layout="constrained")
    *maps, slices = figure.subplots(1, 3)
    for axes, u, title in zip(maps, (found, right), ("Network", "Exact solution"), strict=True):
        image = axes.pcolormesh(t, x, u, cmap="RdBu_r", vmin=-1, vmax=1)
        axes.set(title=title, xlabel="t", ylabel="x")
    figure.colorbar(image, ax=maps, label="u")
    for step in (25, 50, 100):
        slices.plot(x[:, step], right[:, step], linewidth=3, alpha=0.5, label=f"t = {t[0, step]:g}")
        slices.plot(x[:, step], found[:, step], "k--", linewidth=1)
    slices.set(title="Exact (solid), network (dashed)", xlabel="x", ylabel="u")
    slices.legend()
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    torch.manual_seed(0)
    model, start = network(), time.perf_counter()
    train(model)
    seconds = time.perf_counter() - start
    x, t, found, right = compare(model)
    error = np.linalg.norm(found - right) / np.linalg.norm(right)
    plot(x, t, found, right, path := sys.argv[1] if len(sys.argv) > 1 else "burgers.png")
    print(f"Trained in {seconds:.0f} s to a relative error of {error:.2%}. The plot is in {path}.")
