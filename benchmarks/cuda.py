"""The CUDA kernels beside a device copy, eager PyTorch and torch.compile. This needs a card.

With --stand-in, everything runs once on tiny CPU tensors. That checks the benchmark, and its
figures mean nothing.
"""

import argparse
import os
import sys
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import product
from statistics import median
from time import perf_counter

import torch
from torch.nn import functional

import nonlin as nl
from benchmarks.results import record
from benchmarks.suite import show, verdict

DTYPES = [torch.float32, torch.bfloat16]
LARGE, SMALL = 2**27, 2**14  # elements: far more than the cache holds, and less than a launch takes
P = 0.1
ELEMENTWISE_SHARE, ROW_SHARE = 0.9, 0.85  # the targets, as shares of a copy's bandwidth


class Card:
    """Times calls on the card, with the host's share included."""

    device, rounds, calls, large, backend = "cuda", 7, 20, LARGE, "inductor"
    running_ours = nullcontext
    wait = staticmethod(torch.cuda.synchronize)

    def __init__(self):
        if not torch.cuda.is_available():
            sys.exit("this benchmark needs a CUDA card, and a build of PyTorch for it")
        os.environ["NONLIN_CUDA"] = "native"
        self.name = torch.cuda.get_device_name()

    def normal(self, *shape, dtype):
        return 2 * torch.randn(shape, dtype=dtype, device=self.device)

    def race(self, ours, *rivals):
        """Return the median seconds of each call. They take turns, and the first round warms up."""
        times = {call: [] for call in (ours, *rivals)}
        for _, call in product(range(self.rounds + 1), times):
            with self.running_ours() if call is ours else nullcontext():
                self.wait()
                start = perf_counter()
                for _ in range(self.calls):
                    call()
                self.wait()
                times[call].append((perf_counter() - start) / self.calls)
        return [median(samples[1:]) for samples in times.values()]

    def compiled(self, function):
        torch.compiler.reset()
        return torch.compile(function, backend=self.backend, dynamic=False)


class StandIn(Card):
    device, rounds, calls, large, backend = "cpu", 1, 1, SMALL, "eager"
    wait = staticmethod(torch.cpu.synchronize)

    def __init__(self):
        self.name = "the host stand-in"

    @contextmanager
    def running_ours(self):
        from tests.backends.gpu import cuda_on_host

        with cuda_on_host.emulated() as stream, cuda_on_host.tensors(stream):
            yield


def cases():
    """Yield each function's name, its two forms, its row lengths and its target.

    Both forms take x, a weight for each column, and a label for each row.
    """

    def of_x(function):
        return lambda x, weight, labels: function(x)

    for name in ("relu", "sigmoid", "tanh", "gelu", "silu"):
        yield name, of_x(nl.get(name)), of_x(getattr(functional, name)), [4096], ELEMENTWISE_SHARE
    softmax = of_x(partial(torch.softmax, dim=-1))
    yield "softmax", of_x(nl.softmax), softmax, [4096, 128, 1000, 50257, 128256], ROW_SHARE
    yield (
        "layer_norm",
        lambda x, weight, _: nl.layer_norm(x, weight, weight),
        lambda x, weight, _: functional.layer_norm(x, weight.shape, weight, weight),
        [4096, 768],
        ROW_SHARE,
    )
    yield (
        "rms_norm",
        lambda x, weight, _: nl.rms_norm(x, weight),
        lambda x, weight, _: functional.rms_norm(x, weight.shape, weight, 1e-6),
        [4096, 768],
        ROW_SHARE,
    )
    yield (
        "cross_entropy",
        lambda x, _, labels: nl.cross_entropy(x, labels),
        lambda x, _, labels: functional.cross_entropy(x, labels, reduction="none"),
        [4096, 50257],
        None,
    )


def arguments_for(card, elements, length, dtype):
    x = card.normal(max(elements // length, 1), length, dtype=dtype)
    return x, card.normal(length, dtype=dtype), torch.randint(length, x.shape[:1], device=x.device)


def check(card, ours, eager, arguments):
    x, weight, labels = arguments
    with card.running_ours():
        got = ours(x[:8], weight, labels[:8])
    expected = eager(x[:8].double(), weight.double(), labels[:8])
    torch.testing.assert_close(got, expected.to(x.dtype))


def forward_passes(card):
    """Time each function on large arrays, and on small ones in its first dtype and length."""
    title, rows, missed = f"Forward passes on {card.name}", [], []
    for (name, ours, eager, lengths, target), dtype in product(cases(), DTYPES):
        sizes = [("large", card.large, n) for n in lengths]
        sizes += [("small", SMALL, lengths[0])] * (dtype == DTYPES[0])
        for size, elements, length in sizes:
            arguments = arguments_for(card, elements, length, dtype)
            check(card, ours, eager, arguments)
            calls = [partial(f, *arguments) for f in (ours, eager, card.compiled(eager))]
            *times, copy = card.race(*calls, arguments[0].clone)
            tags = [name, str(dtype).removeprefix("torch."), size, f"rows of {length:,}"]
            rivals = {"PyTorch": times[1], "torch.compile": times[2]}
            record(title, tags, times[0], rivals, yardsticks={"copy": copy})
            rows.append([*tags, *(f"{t * 1e6:.1f}" for t in times), f"{copy / times[0]:.0%}"])
            if target and size == "large" and copy / times[0] < target:
                missed.append(" ".join(tags))
    headings = ["function", "dtype", "size", "shape", "µs", "eager", "compiled", "share of a copy"]
    show(title, headings, rows)
    return verdict("under their share of a copy", ", ".join(missed) or "none", not missed)


def fused_block(card, dtype):
    """Time the forward and backward passes of bias, gelu and dropout."""
    (x, bias, _), (dy, *_) = (arguments_for(card, card.large, 4096, dtype) for _ in range(2))
    leaves = x.requires_grad_(), bias.requires_grad_()

    def eager(x, bias):
        return functional.dropout(functional.gelu(x + bias), P)

    def both_passes(forward):
        return lambda: torch.autograd.grad(forward(*leaves), leaves, dy)

    ours, plain, compiled = card.race(
        *map(both_passes, (nl.fused("gelu", P), eager, card.compiled(eager)))
    )
    rivals = {"PyTorch": plain, "torch.compile": compiled}
    record(f"The fused block on {card.name}", [str(dtype).removeprefix("torch.")], ours, rivals)
    figure = f"{plain / ours:.2f}× eager, target 2×; {compiled / ours:.2f}× compiled, target 1×"
    return verdict(f"fused block, {dtype}", figure, plain >= 2 * ours and compiled >= ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stand-in", action="store_true")
    stands_in = parser.parse_args().stand_in
    card = StandIn() if stands_in else Card()
    met = [forward_passes(card), *(fused_block(card, dtype) for dtype in DTYPES)]
    return all(met) or stands_in


if __name__ == "__main__":
    sys.exit(not main())
