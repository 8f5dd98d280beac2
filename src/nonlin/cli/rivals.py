"""The usual activations in NumPy and in PyTorch, each at its quickest."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import special

from nonlin.backends.cpu.runtime.loader import get_num_threads
from nonlin.cli.timing import Contender
from nonlin.engine.arrays import Array
from nonlin.functions.registry import get, names


def _softmax(x: Array) -> Any:
    weights = np.exp(x - x.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


def _log_softmax(x: Array) -> Any:
    lags = x - x.max(-1, keepdims=True)
    lags -= np.log(np.exp(lags).sum(-1, keepdims=True))
    return lags


# The quickest short forms, even where they overflow.
IN_NUMPY: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: (
        0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))
    ),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "elu": lambda x: np.maximum(x, np.expm1(np.minimum(x, 0))),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "exponential": np.exp,
    "log": np.log,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
}


def in_pytorch(name: str) -> Any:
    """Return PyTorch's version of a built-in, with the same defaults, or None."""
    import torch
    from torch.nn import functional

    spelled_otherwise = {
        "brelu": partial(functional.hardtanh, min_val=0, max_val=24),
        "exponential": torch.exp,
        "gelu_tanh": partial(functional.gelu, approximate="tanh"),
        "linear": None,
        "log_sigmoid": functional.logsigmoid,
        "sigmoid": torch.sigmoid,
        "tanh": torch.tanh,
        "threshold": partial(functional.threshold, threshold=1, value=0),
        **{n: partial(getattr(torch, n), dim=-1) for n in ("softmax", "log_softmax", "logsumexp")},
    }
    return spelled_otherwise.get(name, getattr(functional, name, getattr(torch, name, None)))


def is_built_in(function: Any) -> bool:
    """Return whether `function` is a built-in at its defaults, which rivals know by its name."""
    return function.name in names() and function is get(function.name)


def on_arrays(function: Any) -> Callable[[Array], Array] | None:
    """Return PyTorch's version of `function` as a function of NumPy arrays, if it has one."""
    import torch

    theirs = in_pytorch(function.name) if is_built_in(function) else None
    return (lambda x: theirs(torch.from_numpy(x)).numpy()) if theirs else None


def libraries() -> list[str]:
    return ["NumPy", "PyTorch"] if find_spec("torch") else ["NumPy"]


def contenders(name: str, x: Array) -> list[Contender]:
    """Return the rivals, each named after its library. PyTorch runs on one thread and on all."""
    found = []
    if name in IN_NUMPY:
        found.append(Contender("NumPy", partial(IN_NUMPY[name], x), threaded=False))
    if "PyTorch" in libraries() and (function := in_pytorch(name)):
        import torch

        call = partial(function, torch.from_numpy(x))
        found += [
            Contender(f"PyTorch/{n}", call, partial(torch.set_num_threads, n), threaded=n > 1)
            for n in sorted({1, get_num_threads()})
        ]
    return found
