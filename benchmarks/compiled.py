"""Whole models under `torch.compile(backend="nonlin")`, beside eager mode and Inductor.

The pretrained models come from Hugging Face.
"""

import copy
import sys
from functools import partial

import torch
from torch import nn
from torch.nn import functional

from benchmarks import HELD_TO_AVX2, rivals
from benchmarks.models import adam_step, inference
from benchmarks.small_models import Decoder, Snake, coordinate_network
from benchmarks.suite import Cell, Suite, assert_close, run
from benchmarks.timing import Contender

PRETRAINED = {
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
    "distilgpt2": "distilbert/distilgpt2",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}


def decoder(dropout, size):
    ids, labels = torch.randint(128, (2, *{"small": (4, 32), "large": (16, 128)}[size]))

    def loss(logits):
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    return Decoder(dropout), ids, loss


def coordinates(activation, size):
    points = {"small": 1024, "large": 16384}[size]
    loss = partial(functional.mse_loss, target=torch.rand(points, 3))
    return coordinate_network(activation), torch.randn(points, 2), loss


SMALL = {
    "decoder": partial(decoder, 0.0),
    "decoder-with-dropout": partial(decoder, 0.1),
    "snake-network": partial(coordinates, Snake),
    "gelu-network": partial(coordinates, lambda _: nn.GELU()),
}


def contender(name, job, model, x, loss, threads=rivals.THREADS):
    def both_passes():
        model.zero_grad()
        (value := loss(model(x))).backward()
        return value

    if job == "training":
        call = adam_step(model, lambda model: loss(model(x)))
    elif job == "inference":
        call = inference(model, lambda model: model(x))
    else:
        model.train()
        call = both_passes
    return Contender(name, call, partial(torch.set_num_threads, threads), threads > 1)


def compiled(name, job, model, x, loss, freezing=False, **options):
    """Each gets a code object of its own, or they would share one list of guards to try."""
    model = copy.copy(model)
    model.forward = eval("lambda x: forward(x)", {"forward": model.forward})
    model.forward = torch.compile(model.forward, dynamic=False, **options)
    found = contender(name, job, model, x, loss)
    found.prepare()
    with torch._inductor.config.patch(freezing=freezing):
        found.call()
    return found


def race(job, model, x, loss, inductor):
    """A loss under dropout agrees only roughly, because each contender draws its own masks."""
    torch.compiler.reset()
    eager = [contender(f"PyTorch/{n}", job, model, x, loss, n) for n in rivals.THREAD_COUNTS]
    others = eager if inductor else eager[-1:]
    if inductor:
        others.append(compiled("Inductor", job, model, x, loss))
    if inductor and job == "inference":
        others.append(compiled("Inductor, frozen", job, model, x, loss, freezing=True))
    drops = model.training and any(getattr(module, "p", 0) for module in model.modules())
    expected = eager[-1].call().detach().numpy()
    check = partial(assert_close, expected=expected, dtype="bfloat16" if drops else "float32")
    return Cell(compiled("nonlin", job, model, x, loss, backend="nonlin"), others, check)


def small(name, job, size):
    torch.manual_seed(0)
    return race(job, *SMALL[name](size), inductor=True)


class LastHiddenState(nn.Module):
    def __init__(self, name):
        from transformers import AutoModel

        super().__init__()
        self.model = AutoModel.from_pretrained(name, dtype=torch.float32, use_cache=False)

    def forward(self, ids):
        return self.model(ids).last_hidden_state


def pretrained(name, work):
    torch.manual_seed(0)
    job, _, shape = work.partition("-")
    ids = torch.randint(1000, 20_000, [int(n) for n in shape.split("x")])
    return race(job, LastHiddenState(PRETRAINED[name]), ids, lambda y: y.abs().mean(), False)


JOBS, WORK = ["training", "inference"], ["inference-1x16", "inference-4x128", "gradients-2x128"]
MEAN = 1.4 if HELD_TO_AVX2 else 1.7
SUITES = [
    Suite("Small models under torch.compile", small, [[*SMALL], JOBS, ["small", "large"]], 1, MEAN),
    Suite("Pretrained models under torch.compile", pretrained, [[*PRETRAINED], WORK], 0.97),
]

if __name__ == "__main__":
    sys.exit(not run(*SUITES))
