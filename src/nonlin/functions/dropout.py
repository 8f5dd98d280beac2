"""Dropout, whose mask is a function of the seed, the rate and the element's index."""

from __future__ import annotations

import numbers
from typing import Any, Literal

import numpy as np

from nonlin.engine import arrays
from nonlin.engine.cached_call import fresh_seed
from nonlin.engine.call_cache import Call, cached_function
from nonlin.engine.dispatch import adapter_for, library_seed
from nonlin.engine.elementwise import Elementwise
from nonlin.expr.program import RandomWords
from nonlin.formulas import block

Scaling = Literal["train", "test"]

_DROPOUT, _UNSCALED = Elementwise(block.DROPOUT), Elementwise(block.UNSCALED_DROPOUT)


@cached_function
def dropout(
    x: Any, p: float = 0.5, *, seed: int | None = None, scaling: Scaling = "train", out: Any = None
) -> Any:
    """Zero each element with probability `p`, and divide the others by 1 - p.

    The mask depends only on `seed`, `p` and the element's index in C order, so the same call on a
    gradient is the backward pass. Without a seed each call draws a fresh one. `scaling="test"`
    leaves the kept values as they are, for a test pass that multiplies by 1 - p.
    """
    cut, gain = rate_arguments("p", p, scaling)
    words = random_words(seed, x)
    return Call((_DROPOUT if gain != 1 else _UNSCALED).drawing(words), (x, cut, gain), out)


def rate_arguments(name: str, p: float, scaling: Scaling) -> tuple[float, float]:
    if not 0 <= (p if type(p) is float else arrays.as_real(name, p)) <= 1:
        raise ValueError(f"{name} must lie in [0, 1], not {p}")
    if scaling not in ("train", "test"):
        raise ValueError(f"scaling must be 'train' or 'test', not {scaling!r}")
    return block.dropout_arguments(float(p), scaling == "train")


def random_words(seed: Any, x: Any) -> RandomWords:
    """Check a seed. If there is none, draw one from the generator of x's library or the system."""
    if seed is None:
        seed = library_seed([x])
        return RandomWords(fresh_seed() if seed is None else seed, is_fresh=True)
    if type(seed) is not int:
        if adapter_for([seed]):
            return RandomWords(seed)
        seed = seed[()] if isinstance(seed, np.ndarray) else seed
        if not isinstance(seed, numbers.Integral):
            raise TypeError(f"seed must be an integer, not {type(seed).__name__}")
        seed = int(seed)
    if not 0 <= seed < 2**64:
        raise ValueError(f"seed must lie in [0, 2**64), not {seed}")
    return RandomWords(seed)
