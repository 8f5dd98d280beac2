"""Compiles a function with the backend, and compares it with eager mode."""

import torch
from torch.testing import assert_close


def compiled(function, **options):
    """Return the compiled function, and the list that receives the backend's decisions."""
    found = []
    options = {"fullgraph": True, "options": {"report": found.append}, **options}
    return torch.compile(function, backend="nonlin", **options), found


def fused(decisions):
    return [(x.kind, " ".join(x.calls)) for x in decisions if x.kind != "left"]


def results_and_gradients(function, inputs, parameters=()):
    results = function(*inputs)
    results = list(results) if isinstance(results, tuple | list) else [results]
    leaves = [x for x in (*inputs, *parameters) if getattr(x, "requires_grad", False)]
    tracked = [y for y in results if y.requires_grad]
    weights = [torch.linspace(0.5, 1.5, y.numel(), dtype=y.dtype).view(y.shape) for y in tracked]
    gradients = torch.autograd.grad(tracked, leaves, weights, allow_unused=True) if tracked else ()
    return results, gradients


def check(function, *inputs, options=None, **tolerances):
    """Assert that results, their strides and flags, and gradients are those of eager mode."""
    fast, decisions = compiled(function, **options or {})
    parameters = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
    found, expected = (results_and_gradients(f, inputs, parameters) for f in (fast, function))
    assert_close(found, expected, equal_nan=True, **tolerances)
    for y, right in zip(found[0], expected[0], strict=True):
        assert y.requires_grad == right.requires_grad
        assert steps(y) == steps(right)
    return decisions


def steps(x):
    return [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype).requires_grad_()
