"""The CUDA kernels beside a device copy, eager PyTorch and torch.compile. Needs a card."""

import os
import sys
from functools import partial
from itertools import product
from statistics import median

import torch
from torch.nn import functional

import nonlin as nl
from benchmarks.suite import show, verdict

DTYPES = [torch.float32, torch.bfloat16]
ELEMENTS = 2**27  # far more than the cache holds
ROUNDS, CALLS = 9, 10
P = 0.1


def race(*calls):
    """The median milliseconds of each, launches included. They take turns; the first warms up."""
    times = [[] for _ in calls]
    for _, (call, samples) in product(range(ROUNDS + 1), zip(calls, times, strict=True)):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(CALLS):
            call()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) / CALLS)
    return [median(samples[1:]) for samples in times]


def normal(shape, dtype):
    return 2 * torch.randn(shape, dtype=dtype, device="cuda")


def share_of_a_copy(function, reference, shape, dtype):
    x = normal(shape, dtype)
    torch.testing.assert_close(function(x[:8]), reference(x[:8].double()).to(dtype))
    ours, copy = race(partial(function, x), x.clone)
    return copy / ours


def bandwidth(title, cases, target):
    shares = {
        (label, str(dtype)): share_of_a_copy(function, reference, (ELEMENTS // n, n), dtype)
        for (label, function, reference, n), dtype in product(cases, DTYPES)
    }
    rows = [(*cell, f"{share:.0%}") for cell, share in shares.items()]
    show(title, ["function", "dtype", "share of a copy's bandwidth"], rows)
    worst = min(shares.values())
    return verdict("worst cell", f"{worst:.0%}, target {target:.0%}", worst >= target)


def fused_block(dtype):
    x, dy, bias = (normal(shape, dtype) for shape in [(ELEMENTS // 4096, 4096)] * 2 + [4096])
    leaves = x.requires_grad_(), bias.requires_grad_()

    def eager(x, bias):
        return functional.dropout(functional.gelu(x + bias), P)

    def both_passes(forward):
        return lambda: torch.autograd.grad(forward(*leaves), leaves, dy)

    ours, *rivals = race(*map(both_passes, (nl.fused("gelu", P), eager, torch.compile(eager))))
    over_eager, over_compiled = (rival / ours for rival in rivals)
    figure = f"{over_eager:.2f}× eager, target 2×; {over_compiled:.2f}× compiled, target 1×"
    return verdict(f"fused block, {dtype}", figure, over_eager >= 2 and over_compiled >= 1)


def main():
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a CUDA card, and a build of PyTorch for it")
    os.environ["NONLIN_CUDA"] = "native"
    print(torch.cuda.get_device_name())
    names = ["relu", "sigmoid", "tanh", "gelu", "silu"]
    elementwise = [(name, nl.get(name), getattr(functional, name), 4096) for name in names]
    softmax = partial(torch.softmax, dim=-1)
    rows = [(f"rows of {n}", nl.softmax, softmax, n) for n in (128, 1024, 4096, 32768, 50257)]
    met = [bandwidth("Elementwise", elementwise, 0.9), bandwidth("Softmax", rows, 0.85)]
    return all([*met, *map(fused_block, DTYPES)])


if __name__ == "__main__":
    sys.exit(not main())
