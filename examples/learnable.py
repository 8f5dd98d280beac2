"""Three learnable activations, each a few lines of NumPy, trained in PyTorch.

Run it to fit a small network with each: python examples/learnable.py
"""

import numpy as np
import torch
from torch import nn

import nonlin as nl
from nonlin.torch import Activation


@nl.activation
def snake(x, alpha=1.0):
    """x + sin²(αx)/α, for periodic signals (Ziyin, Hartwig and Ueda, 2020)."""
    return x + np.sin(alpha * x) ** 2 / alpha


@nl.activation
def xielu(x, alpha_p=0.2, alpha_n=-1.05, beta=0.5):
    """The integral of an ELU (Huang and Schlag, 2024). softplus keeps both curvatures positive."""
    above = nl.softplus(alpha_p) * x * x
    below = (beta + nl.softplus(alpha_n)) * (np.expm1(np.minimum(x, 0)) - x)
    return np.where(x > 0, above, below) + beta * x


def polynomial(coefficients, x):
    """From the constant term up."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


@nl.activation
def pade(x, a=(0.0, 1.0, 0.0, 1 / 9, 0.0, 1 / 945), b=(0.0, 4 / 9, 0.0, 1 / 63)):
    """A ratio of polynomials with no poles (after Molina, Schramowski and Kersting, 2020).

    It starts as the [5/4] Padé approximant of tanh.
    """
    return polynomial(a, x) / (1 + abs(x * polynomial(b, x)))


def modules(channels):
    return {
        "snake": Activation(snake, learnable={"alpha": torch.ones(channels)}, channel_axis=1),
        "xielu": Activation(xielu, learnable=["alpha_p", "alpha_n"]),
        "pade": Activation(pade, learnable=["a", "b"]),
    }


def fit(activation, channels, steps):
    """The mean squared error of one hidden layer on a wave with a trend, before and after."""
    model = nn.Sequential(nn.Linear(1, channels), activation, nn.Linear(channels, 1))
    x = torch.linspace(-3, 3, 256)[:, None]
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.02), []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(nn.functional.mse_loss(model(x), torch.sin(1.5 * x) + x / 2))
        losses[-1].backward()
        optimizer.step()
    return losses[0].item(), losses[-1].item()


if __name__ == "__main__":
    torch.manual_seed(0)
    for name, activation in modules(32).items():
        print("{}: loss {:.3f} -> {:.5f}".format(name, *fit(activation, 32, steps=600)))
