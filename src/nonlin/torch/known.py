"""The modules of PyTorch and Transformers that we can stand in for, as one table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nonlin.functions.authoring import activation
from nonlin.functions.registry import get

# A function and its parameters, or None where the module, as it is set, means something else.
Meaning = tuple[Any, dict[str, Any]] | None

# Below so many elements, PyTorch's single operator beats our call through Python.
_CHEAP, _COSTLY, _SLOW = 2**19, 2**18, 2**15


class Known(NamedTuple):
    name: str
    from_size: int
    meaning: Callable[[Any, Tensor], Meaning]  # read at each call, so a change of setting counts


def _same(name: str, from_size: int, **attributes: str) -> Known:
    """`attributes` maps our parameters to the module's. Defaults have a faster kernel."""
    function = get(name)
    defaults = function.defaults

    def meaning(module: Any, _: Tensor) -> Meaning:
        values = {ours: getattr(module, theirs) for ours, theirs in attributes.items()}
        if any(value is None for value in values.values()):  # a softmax that guesses its axis
            return None
        return function, {ours: value for ours, value in values.items() if value != defaults[ours]}

    return Known(function.name, from_size, meaning)


def _gelu(module: nn.GELU, _: Tensor) -> Meaning:
    name = {"none": "gelu", "tanh": "gelu_tanh"}.get(module.approximate)
    return (get(name), {}) if name else None


def _softplus(module: nn.Softplus, x: Tensor) -> Meaning:
    """PyTorch's turns straight at its threshold, which from 20 on is a matter of rounding."""
    return _SOFTPLUS.meaning(module, x) if module.threshold >= 20 and module.beta else None


def _prelu(module: nn.PReLU, x: Tensor) -> Meaning:
    slope = module.weight
    if slope.dtype != x.dtype or x.ndim < 2 or torch.is_autocast_enabled("cpu"):
        return None
    return get("leaky_relu"), {"negative_slope": slope.reshape(-1, *[1] * (x.ndim - 2))}


def _clipped_gelu(module: Any, _: Tensor) -> Meaning:
    return (get("hf:gelu_10"), {}) if (module.min, module.max) == (-10, 10) else None


@activation
def _xielu(x: Any, above: Any = 0.8, below: Any = 0.8, beta: Any = 0.5, eps: Any = -1e-6) -> Any:
    return np.where(x > 0, above * x * x, below * (np.expm1(np.minimum(x, eps)) - x)) + beta * x


def _transformers_xielu(module: Any, x: Tensor) -> Meaning:
    if torch.promote_types(module.alpha_p.dtype, x.dtype) != x.dtype:
        return None
    above, below = map(nn.functional.softplus, (module.alpha_p, module.alpha_n))
    return _xielu, {
        "above": above,
        "below": module.beta + below,
        "beta": module.beta,
        "eps": module.eps,
    }


_SOFTPLUS = _same("softplus", _SLOW, beta="beta")
_BOUNDS = {"min_val": "min_val", "max_val": "max_val"}

_PYTORCH = {
    nn.CELU: _same("celu", _SLOW, alpha="alpha"),
    nn.ELU: _same("elu", _SLOW, alpha="alpha"),
    nn.GELU: Known("gelu", _COSTLY, _gelu),
    nn.GLU: _same("glu", _CHEAP, axis="dim"),
    nn.Hardshrink: _same("hardshrink", _CHEAP, lambd="lambd"),
    nn.Hardsigmoid: _same("hardsigmoid", _CHEAP),
    nn.Hardswish: _same("hardswish", _CHEAP),
    nn.Hardtanh: _same("hardtanh", _CHEAP, **_BOUNDS),
    nn.LeakyReLU: _same("leaky_relu", _CHEAP, negative_slope="negative_slope"),
    nn.LogSigmoid: _same("log_sigmoid", _SLOW),
    nn.LogSoftmax: _same("log_softmax", _CHEAP, axis="dim"),
    nn.Mish: _same("mish", _SLOW // 4),
    nn.PReLU: Known("leaky_relu", _CHEAP, _prelu),
    nn.ReLU: _same("relu", _CHEAP),
    nn.ReLU6: _same("hardtanh", _CHEAP, **_BOUNDS),
    nn.SELU: _same("selu", _SLOW),
    nn.SiLU: _same("silu", _COSTLY),
    nn.Sigmoid: _same("sigmoid", _COSTLY),
    nn.Softmax: _same("softmax", _CHEAP, axis="dim"),
    nn.Softplus: Known("softplus", _SLOW, _softplus),
    nn.Softshrink: _same("softshrink", _CHEAP, lambd="lambd"),
    nn.Softsign: _same("softsign", _COSTLY),
    nn.Tanh: _same("tanh", _SLOW // 2),
    nn.Tanhshrink: _same("tanhshrink", _SLOW),
    nn.Threshold: _same("threshold", _CHEAP, threshold="threshold", value="value"),
}

# By name, so that Transformers is never imported. Most are chains of several operators.
_TRANSFORMERS = {
    "AccurateGELUActivation": _same("gelu_tanh", 0),
    "ClippedGELUActivation": Known("gelu_10", 0, _clipped_gelu),
    "FastGELUActivation": _same("gelu_tanh", 0),
    "GELUActivation": _same("gelu", _COSTLY),
    "GELUTanh": _same("gelu_tanh", _SLOW),
    "LaplaceActivation": _same("hf:laplace", 0),
    "MishActivation": _same("mish", _SLOW // 4),
    "NewGELUActivation": _same("gelu_tanh", 0),
    "QuickGELUActivation": _same("quick_gelu", _SLOW),
    "ReLUSquaredActivation": _same("squared_relu", _COSTLY),
    "SiLUActivation": _same("silu", _COSTLY),
    "SqrtSoftplusActivation": _same("hf:sqrtsoftplus", _SLOW),
    "XIELUActivation": Known("xielu", 0, _transformers_xielu),
}


def known(kind: type) -> Known | None:
    """Only for the class itself: a subclass may mean anything."""
    if kind.__module__ == "transformers.activations":
        return _TRANSFORMERS.get(kind.__name__)
    return _PYTORCH.get(kind)
