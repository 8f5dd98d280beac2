"""Whole PyTorch models, before and after `accelerate`. MiniLM comes from Hugging Face."""

import copy
import sys
from functools import partial

import torch
from torch import nn

from benchmarks import rivals
from benchmarks.suite import Cell, Suite, assert_close, run
from benchmarks.timing import Contender
from nonlin.torch import accelerate

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WIDTH, TOKENS = 128, 128


def perceptron(activation, batch):
    hidden = [m for _ in range(4) for m in (nn.Linear(WIDTH, WIDTH), activation(), nn.Dropout(0.1))]
    x, labels = torch.randn(batch, WIDTH), torch.randint(10, (batch,))
    model = nn.Sequential(*hidden, nn.Linear(WIDTH, 10))
    return model, lambda model: model(x), partial(nn.functional.cross_entropy, target=labels)


def minilm(batch):
    from transformers import AutoModel

    tokens, model = torch.randint(1000, 20_000, (batch, TOKENS)), AutoModel.from_pretrained(MINILM)
    return model, lambda model: model(tokens).last_hidden_state, lambda y: y.square().mean()


MODELS = {
    "gelu-mlp": partial(perceptron, nn.GELU),
    "relu-mlp": partial(perceptron, nn.ReLU),
    "minilm": minilm,
}


def adam_step(model, loss):
    """At a rate of 0, so that every contender does the same work at every turn."""
    optimizer = torch.optim.Adam(model.train().parameters(), lr=0, fused=True)

    def step():
        optimizer.zero_grad()
        (value := loss(model)).backward()
        optimizer.step()
        return value

    return step


def inference(model, predict):
    model.eval()
    return torch.inference_mode()(partial(predict, model))


def twins(job, ours, theirs, function):
    """A cell for two models that should agree, which they can only show without dropout."""
    assert_close(*(function(model.eval()).detach().numpy() for model in (ours, theirs)))
    all_threads = partial(torch.set_num_threads, rivals.THREADS)
    return Cell(
        Contender("nonlin", job(ours, function), all_threads),
        rivals.pytorch(job(theirs, function), thread_counts=[rivals.THREADS]),
        lambda result: assert_close(result, result),  # which fails for NaN
    )


def cell(job, name, batch):
    torch.manual_seed(0)
    model, predict, loss = MODELS[name](int(batch.removeprefix("batch-")))
    fast = accelerate(copy.deepcopy(model))
    if job == "inference":
        return twins(inference, fast, model, predict)
    return twins(adam_step, fast, model, lambda model: loss(predict(model)))


BATCHES = [f"batch-{n}" for n in (1, 64, 512, 4096)]
TITLE = "Models after accelerate"
SUITES = [
    Suite(TITLE, cell, [["training"], ["gelu-mlp"], ["batch-4096"]], 1.7),
    Suite(TITLE, cell, [["training"], ["minilm"], ["batch-16"]], 1.1),
    Suite(TITLE, cell, [["inference"], ["gelu-mlp", "relu-mlp"], BATCHES], 1 / 1.1),
    Suite(TITLE, cell, [["inference"], ["minilm"], ["batch-1", "batch-16"]], 1 / 1.1),
]

if __name__ == "__main__":
    sys.exit(not run(*SUITES))
