"""The table of PyTorch's and Transformers' modules that `accelerate` has a kernel for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nonlin.functions.authoring import activation
from nonlin.functions.registry import get
from nonlin.interop.torch.plain import are_plain
from nonlin.interop.torch.private import have_tangents, untraced

# A function and its parameters, or None where the module means something else on this input.
Meaning = tuple[Any, dict[str, Any]] | None

# Below so many elements, PyTorch's single operator beats our call through Python.
_CHEAP, _COSTLY, _SLOW = 2**19, 2**18, 2**15


# What PyTorch's module keeps for backward, which a model therefore may not change in place.
Kept = Literal["input", "output", "neither"]


class Known(NamedTuple):
    name: str
    from_size: int
    meaning: Callable[[Any, Tensor], Meaning]  # read at each call, so a change of setting counts
    keeps: Callable[[Any], Kept] = lambda _: "input"
    elementwise: bool = True
    takes: Callable[[Any], bool] = lambda _: True  # whether a module's settings have a kernel

    def run(self, module: Any, x: Tensor, function: Any, parameters: dict[str, Any]) -> Any:
        """Run our kernel, keeping no tensor that PyTorch's module would leave free to change.

        The result is None where only PyTorch's own operator can do that without a copy.
        """
        inplace = vars(module).get("inplace")
        if x.requires_grad and torch.is_grad_enabled() and (kept := self.keeps(module)) != "input":
            if kept == "neither":
                return function(x.clone(), **parameters)
            if inplace or not are_plain([x]) or have_tangents([x]):
                return None
            return _KeepingOutput.apply(x, function, get(self.name), parameters)
        return function(x, out=x if inplace else None, **parameters)


class _KeepingOutput(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, function: Any, built_in: Any, parameters: Any) -> Tensor:
        y = function(x, **parameters)
        ctx.save_for_backward(y)
        ctx.backward_from_output = partial(built_in.backward_from_output, **parameters)
        return y

    @staticmethod
    @untraced
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.backward_from_output(*ctx.saved_tensors, dy), None, None, None


# Unlike the built-ins, these give NaN for a row whose maximum is infinite.
_AS_IN_PYTORCH = {
    "softmax": activation(lambda x: nn.functional.softmax(x, -1)),
    "log_softmax": activation(lambda x: nn.functional.log_softmax(x, -1)),
}


def _same(name: str, from_size: int, keeps: Kept = "input", **attributes: str) -> Known:
    """Describe a module that is one built-in. `attributes` maps our parameters to the module's.

    A value that equals the default is left out, because the defaults have a faster kernel.
    """
    function = _AS_IN_PYTORCH.get(name) or get(name)
    defaults = function.defaults

    def meaning(module: Any, _: Tensor) -> Meaning:
        values = {ours: getattr(module, theirs) for ours, theirs in attributes.items()}
        return function, {ours: value for ours, value in values.items() if value != defaults[ours]}

    def takes(module: Any) -> bool:
        """A softmax without a `dim` guesses one from the input's shape."""
        return all(getattr(module, name) is not None for name in attributes.values())

    elementwise = "axis" not in attributes
    return Known(get(name).name, from_size, meaning, lambda _: keeps, elementwise, takes)


def _gelu(module: nn.GELU, _: Tensor) -> Meaning:
    name = {"none": "gelu", "tanh": "gelu_tanh"}.get(module.approximate)
    return (get(name), {}) if name else None


def _is_smooth(module: nn.Softplus) -> bool:
    """PyTorch's softplus is x above its threshold. From 20 on, that only changes the rounding."""
    return bool(module.threshold >= 20 and module.beta)


def _prelu(module: nn.PReLU, x: Tensor) -> Meaning:
    slope = module.weight
    if slope.dtype != x.dtype or x.ndim < 2 or torch.is_autocast_enabled("cpu"):
        return None
    return get("leaky_relu"), {"negative_slope": slope.reshape(-1, *[1] * (x.ndim - 2))}


def _norm(name: str, from_size: int) -> Known:
    function = get(name)

    def meaning(module: Any, x: Tensor) -> Meaning:
        """Mixed dtypes and wrong shapes are left to PyTorch, with its own rules and errors."""
        shape = tuple(module.normalized_shape)
        named = ((key, getattr(module, key, None)) for key in ("weight", "bias"))
        tensors = {key: value for key, value in named if value is not None}
        if x.shape[x.ndim - len(shape) :] != shape or not are_plain(tensors.values()):
            return None
        if any(value.dtype != x.dtype or value.shape != shape for value in tensors.values()):
            return None
        if not x.is_contiguous() or torch.is_autocast_enabled("cpu"):
            return None
        working = torch.promote_types(x.dtype, torch.float32)
        eps = torch.finfo(working).eps if module.eps is None else module.eps
        axes = {"axis": tuple(range(-len(shape), 0))} if len(shape) > 1 else {}
        return function, {**tensors, "eps": eps, **axes}

    return Known(name, from_size, meaning, elementwise=False)


def _kept_by_gelu(module: Any) -> Kept:
    """The other choice is a chain of operators, which keeps only values in between."""
    return "input" if module.act is nn.functional.gelu else "neither"


def _clips_at_ten(module: Any) -> bool:
    return bool((module.min, module.max) == (-10, 10))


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


_BOUNDS = {"min_val": "min_val", "max_val": "max_val"}

_PYTORCH = {
    nn.CELU: _same("celu", _SLOW, alpha="alpha"),
    nn.ELU: _same("elu", _SLOW, alpha="alpha"),
    nn.GELU: Known("gelu", _COSTLY, _gelu),
    nn.GLU: _same("glu", _CHEAP, axis="dim"),
    nn.Hardshrink: _same("hardshrink", _CHEAP, lambd="lambd"),
    nn.Hardsigmoid: _same("hardsigmoid", _CHEAP),
    nn.Hardswish: _same("hardswish", _CHEAP),
    nn.Hardtanh: _same("hardtanh", _CHEAP, "input", **_BOUNDS),
    nn.LayerNorm: _norm("layer_norm", _COSTLY),
    nn.LeakyReLU: _same("leaky_relu", _CHEAP, negative_slope="negative_slope"),
    nn.LogSigmoid: _same("log_sigmoid", _SLOW),
    nn.LogSoftmax: _same("log_softmax", _CHEAP, "output", axis="dim"),
    nn.Mish: _same("mish", _SLOW // 4),
    nn.PReLU: Known("leaky_relu", _CHEAP, _prelu),
    nn.RMSNorm: _norm("rms_norm", _SLOW // 8),
    nn.ReLU: _same("relu", 2 * _CHEAP, "output"),
    nn.ReLU6: _same("hardtanh", _CHEAP, "input", **_BOUNDS),
    nn.SELU: _same("selu", _SLOW),
    nn.SiLU: _same("silu", _COSTLY),
    nn.Sigmoid: _same("sigmoid", _COSTLY, "output"),
    nn.Softmax: _same("softmax", _COSTLY, "output", axis="dim"),
    nn.Softplus: _same("softplus", _SLOW, beta="beta")._replace(takes=_is_smooth),
    nn.Softshrink: _same("softshrink", _CHEAP, lambd="lambd"),
    nn.Softsign: _same("softsign", _COSTLY),
    nn.Tanh: _same("tanh", _SLOW // 2, "output"),
    nn.Tanhshrink: _same("tanhshrink", _SLOW, "neither"),
    nn.Threshold: _same("threshold", _CHEAP, threshold="threshold", value="value"),
}

# These go by name, so that Transformers is never imported. Most are chains of several operators.
_TRANSFORMERS = {
    "AccurateGELUActivation": _same("gelu_tanh", 0),
    "ClippedGELUActivation": _same("hf:gelu_10", 0)._replace(takes=_clips_at_ten),
    "FastGELUActivation": _same("gelu_tanh", 0),
    "GELUActivation": _same("gelu", _COSTLY)._replace(keeps=_kept_by_gelu),
    "GELUTanh": _same("gelu_tanh", _SLOW),
    "LaplaceActivation": _same("hf:laplace", 0, "neither"),
    "MishActivation": _same("mish", _SLOW // 4),
    "NewGELUActivation": _same("gelu_tanh", 0),
    "QuickGELUActivation": _same("quick_gelu", _SLOW),
    "ReLUSquaredActivation": _same("squared_relu", _COSTLY, "neither"),
    "SiLUActivation": _same("silu", _COSTLY),
    "SqrtSoftplusActivation": _same("hf:sqrtsoftplus", _SLOW),
    "XIELUActivation": Known("xielu", 0, _transformers_xielu),
}


def known(kind: type) -> Known | None:
    """Return the entry for exactly this class. A subclass has none, as it may mean anything."""
    if kind.__module__ == "transformers.activations":
        return _TRANSFORMERS.get(kind.__name__)
    return _PYTORCH.get(kind)
