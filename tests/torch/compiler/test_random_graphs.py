"""Seeded random programs give eager mode's results and gradients."""

import random

import pytest
import torch
from torch.nn import functional

from tests.torch.compiler.support import check, fused, leaf

WIDTH = 12

# In each step, a and b are earlier values of the whole shape, and c is anything that broadcasts.
STEPS = """
    a + c; c - a; a * c; a / (c * c + 1); a * 0.5 + 1; -a; a ** 2 / 4; a.abs(); torch.tanh(a);
    a.sigmoid(); torch.sin(a) * c; torch.exp(-a * a); torch.log1p(a * a); torch.erf(a); F.gelu(a);
    F.silu(a) * b; F.relu(a); F.leaky_relu(a, 0.2); F.softplus(a); F.elu(a); a.clamp(-1, 1);
    torch.where(a > 0.1, b, c); torch.maximum(a, c); a.masked_fill(mask, 0.5); a * (b > 0.1);
    a * b.detach(); torch.add(a, c, alpha=2); (a * 2).add_(b).relu_(); F.silu(a + 1, inplace=True);
    a - a.mean(-1, keepdim=True); a * torch.rsqrt(a.pow(2).mean(-1, keepdim=True) + 1e-3);
    a / (a.var(1, keepdim=True) + 1); a - a.amax(dim=2, keepdim=True);
    b * a.sum(-1).unsqueeze(-1) / 9;
    b + a.mean((0, 2), keepdim=True); b + a.mean(); a.softmax(-1); F.log_softmax(a, 1);
    a - a.logsumexp(-1, True); F.layer_norm(a, (12,), column, column); F.rms_norm(a, (12,), column);
    F.normalize(a + 0.1, dim=-1); F.linear(a, weight); F.linear(a, weight, column); a @ weight;
    F.linear(torch.tanh(a), weight, column); a.flip(1); a.mT.contiguous().mT; a.cumsum(-1) / 4
"""


def program(seed):
    rng, names, lines = random.Random(seed), ["x", "y"], []
    steps = [step.strip() for step in STEPS.split(";")]
    for i in range(rng.randint(3, 14)):
        a, b = rng.choice(names[-2:]), rng.choice(names)
        c = rng.choice([*names, "column", "row", "scalar"])
        lines += [f"a, b, c = {a}, {b}, {c}", f"v{i} = {rng.choice(steps)}"]
        names.append(f"v{i}")
    returned = {names[-1], rng.choice(names[2:])}
    lines.append(
        f"return {', '.join(sorted(returned))}, ({rng.choice(names)} + 1).square().sum(-1)"
    )
    return "def f(x, y, column, row, scalar, weight, mask):\n    " + "\n    ".join(lines)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 50))]
)
def test_a_random_graph_matches_eager_mode(seed):
    torch.manual_seed(seed)
    namespace = {"torch": torch, "F": functional}
    exec(source := program(seed), namespace)
    print(source)
    shape = (3, 7, WIDTH)
    y = leaf(WIDTH, 7, 3).permute(2, 1, 0).detach() if seed % 3 == 1 else leaf(*shape)
    weight = (leaf(WIDTH, WIDTH) / 3).detach().requires_grad_()
    inputs = leaf(*shape), y, leaf(WIDTH), leaf(3, 7, 1), leaf(), weight, torch.rand(7, WIDTH) < 0.3
    options = {"dynamic": seed % 4 == 3}
    assert fused(check(namespace["f"], *inputs, options=options, rtol=1e-8, atol=1e-9))
