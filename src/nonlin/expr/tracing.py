"""Runs a user's function on symbols, and sends each call that it makes to the right table.

`numpy_spelling` has NumPy's table. PyTorch's table needs the built-in formulas, which lie above
this package, so `formulas.torch_spelling` fills `TORCH` when it is imported.
"""

from __future__ import annotations

import random
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nonlin.expr import axes, elementary, numpy_spelling
from nonlin.expr.graph import PROTOCOLS, Expr, FormulaError, operand
from nonlin.expr.numpy_spelling import InputDType
from nonlin.expr.textbook import stabilised

Function = Callable[..., Any]

TORCH: dict[str, Function] = {}
"""PyTorch's functions by name. A method whose arguments differ has a dot before its name."""

_ATTEMPTS = 4

# Methods of both libraries that take the same arguments and give different results or slopes.
_AMBIGUOUS = {"var", "std", "max", "min", "clip"}
_TORCH_KEYWORDS = {"dim", "keepdim", "unbiased", "correction"}

_ADVICE = {
    "pass the parts of an array as separate inputs": "chunk split array_split unbind glu",
    "do that before or after the formula": """reshape view transpose permute flatten ravel T
        matmul dot linear einsum cat concatenate stack cumsum cumprod sort argsort argmax argmin
        topk median roll diff""",
    "use nl.dropout on the result, or pass the random numbers as an input": """dropout rrelu
        alpha_dropout rand_like randn_like bernoulli gumbel_softmax""",
    "use the argument itself, which stands for every element": "item tolist numpy cpu cuda",
    "write x.shape[-1] for the length of a row": "ndim dim numel",
    "write F.leaky_relu(x, weight), with a weight that broadcasts against x": "prelu",
    "write np.exp(np.sum(np.log(x), axis=-1)) for positive values": "prod",
    "leave it out, since values broadcast against each other": "expand expand_as broadcast_to",
    "write a plain number, since a formula serves every dtype": "finfo new_zeros new_ones new_full",
    "call nonlin's function of that name": "softmax log_softmax logsumexp",
    "write .to(dtype)": "type",
    "write .detach()": "data",
    "write np.select with a straight line for each interval": "interp",
}
_INSTEAD = {name: advice for advice, names in _ADVICE.items() for name in names.split()}


class _NoSuchMethodError(FormulaError, AttributeError):
    """Also an AttributeError, so that `hasattr` works on an expression."""


@dataclass
class _Trace:
    """What a running trace has seen of the library that its function is written for."""

    is_torch: bool = False
    assumed_numpy: bool = False


_TRACE: ContextVar[_Trace] = ContextVar("trace")


def run(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What `function` returns for symbols, with its textbook forms made safe.

    The function usually runs once. It runs again if it turns out to be written for PyTorch after
    a method such as `x.var(-1)` was read as NumPy's, or if a global random generator moved, which
    another thread may have done. A function that moves a generator every time is refused, because
    its random numbers would be frozen into the kernel.
    """
    is_torch = False
    for _ in range(_ATTEMPTS):
        trace, generators = _Trace(is_torch), _generator_states()
        token = _TRACE.set(trace)
        try:
            returned = function(*args, **kwargs)
        except (TypeError, ValueError) as error:
            if not (trace.is_torch and trace.assumed_numpy):
                _name_the_culprit(error)
                raise
        finally:
            _TRACE.reset(token)
        is_torch = trace.is_torch
        if not (is_torch and trace.assumed_numpy) and generators == _generator_states():
            return _with_safe_forms(returned)
    raise FormulaError(
        "a formula cannot draw random numbers (np.random, random or torch.rand), because it runs "
        "only once: pass them as an input, or use nl.dropout on the result"
    )


def _name_the_culprit(error: Exception) -> None:
    """Refuse by name a call that reached none of the tables, and failed on a symbol instead."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_qualname.split(".")[0]
        if module.startswith("scipy.") or (module.startswith("numpy.") and name == "finfo"):
            raise FormulaError(_refusal(f"{module.split('._')[0]}.{name}", name)) from error
    if str(error) == "'str' object is not callable":  # An expression has a `type` of its own.
        raise FormulaError(_refusal(".type(dtype)", "type")) from error


def _with_safe_forms(returned: Any) -> Any:
    if isinstance(returned, tuple):
        return tuple(map(_with_safe_forms, returned))
    return stabilised([returned])[0] if isinstance(returned, Expr) else returned


def _generator_states() -> list[object]:
    """The state of each global generator that is loaded."""
    states: list[object] = [random.getstate()]
    if get_state := getattr(sys.modules.get("numpy.random"), "get_state", None):
        state = get_state(legacy=False)
        states.append({**state, "state": [np.asarray(v).tolist() for v in state["state"].values()]})
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        states.append(generator.get_state().tolist())
    return states


def torch_function(target: Function | str) -> Function | None:
    """What one of PyTorch's functions, or a tensor's method given by name, does to expressions.

    Python's `operator` functions count as PyTorch's. The result is None if formulas lack the
    operation, and it raises FormulaError for arguments that they cannot take.
    """
    if isinstance(target, str):
        name, is_method = target, True
    else:
        name = getattr(target, "__name__", "")
        is_method = getattr(target, "__qualname__", "").startswith(("Tensor.", "TensorBase."))
        module = getattr(target, "__module__", None) or "torch" * is_method
        if module not in _TORCH_MODULES:
            return None
    name = name.removeprefix("special_")
    found = (TORCH.get(f".{name}") if is_method else None) or TORCH.get(name)
    return found and partial(_call, name, found)


_TORCH_MODULES = {"_operator", "torch", "torch._tensor", "torch.functional", "torch.nn.functional"}
_TORCH_MODULES |= {"torch._C._nn", "torch._C._special", "torch._C._linalg"}


def _call(name: str, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.pop("out", None) is not None or kwargs.pop("inplace", False):
        raise FormulaError(f"a formula cannot use {name} in place: write y = {name}(...)")
    try:
        return function(*args, **kwargs)
    except FormulaError:
        raise
    except TypeError as error:
        options = ", ".join(f"{option}=" for option in kwargs)
        raise FormulaError(
            f"a formula cannot call {name} with these arguments ({len(args)} by position"
            f"{options and ', and '}{options}): give its values by position, and leave out options "
            "such as where=, initial= and dtype="
        ) from error


def _refusal(written: str, name: str) -> str:
    if name.endswith("_") and not name.endswith("__") and name[:-1] in TORCH:
        return f"a formula cannot change a value in place with {written}: drop the underscore"
    known = ", ".join(sorted([*numpy_spelling.UFUNCS, *numpy_spelling.FUNCTIONS]))
    instead = _INSTEAD.get(name, f"write it with arithmetic, other activations and {known}")
    return f"a formula cannot use {written}: {instead}"


def _note_torch() -> None:
    _TRACE.get(_Trace()).is_torch = True


def _ufunc(ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    name = ufunc.__name__
    if method != "__call__":
        raise FormulaError(
            f"a formula cannot use np.{name}.{method}: the reductions are np.sum, np.mean, np.var, "
            "np.std, np.max and np.min, with axis=-1"
        )
    if name not in numpy_spelling.UFUNCS:
        raise FormulaError(_refusal(name, name))
    return _call(name, numpy_spelling.UFUNCS[name], *map(operand, args), **kwargs)


def _numpy_function(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name = function.__name__
    # np.polynomial has a polyval of its own, and np.emath a sqrt, whose meanings differ.
    if name not in numpy_spelling.FUNCTIONS or function.__module__ not in ("numpy", "numpy.linalg"):
        raise FormulaError(_refusal(f"{function.__module__}.{name}".replace("numpy", "np"), name))
    return _call(name, numpy_spelling.FUNCTIONS[name], *args, **kwargs)


def _torch_call(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Any:
    _note_torch()
    if found := torch_function(function):
        return found(*args, **kwargs or {})
    name = function.__name__
    raise FormulaError(_refusal(f"PyTorch's {name}", name))


def _shared_method(name: str, x: Expr, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method that both libraries have, as the library that the formula is written for."""
    trace = _TRACE.get(_Trace())
    if _TORCH_KEYWORDS & kwargs.keys() or any(isinstance(arg, bool | Expr) for arg in args[1:2]):
        trace.is_torch |= name != "clip"
    if name in ("max", "min") and args and isinstance(args[0], Expr):
        trace.is_torch = True
    if "axis" in kwargs or "ddof" in kwargs or not trace.is_torch:
        trace.assumed_numpy |= name in _AMBIGUOUS and not {"axis", "ddof"} & kwargs.keys()
        return _call(name, numpy_spelling.METHODS[name], x, *args, **kwargs)
    return _call(name, TORCH[name], x, *args, **kwargs)


def _attribute(x: Expr, name: str) -> Any:
    if name in _PROPERTIES:
        return _PROPERTIES[name](x)
    if name in numpy_spelling.METHODS:
        if name in TORCH:
            return partial(_shared_method, name, x)
        return partial(_call, name, numpy_spelling.METHODS[name], x)
    if name == "values":  # of x.max(-1), which is therefore PyTorch's
        _note_torch()
    elif not name.startswith("_") and (method := torch_function(name)):
        _note_torch()
        return partial(method, x)
    raise _NoSuchMethodError(_refusal(f".{name}", name))


class _DType(InputDType):
    """Lets `torch.tensor(0.5, dtype=x.dtype)` reach PyTorch's table."""

    __torch_function__ = Expr.__torch_function__


_PROPERTIES: dict[str, Callable[[Expr], Any]] = {
    "shape": axes.Shape,
    "dtype": lambda x: bool if x.type == "bool" else _DType(),
    "device": lambda x: "cpu",
}

PROTOCOLS.update(
    ufunc=_ufunc,
    numpy_function=_numpy_function,
    torch_function=_torch_call,
    attribute=_attribute,
    index=axes.index,
    mod=elementary.mod,
    floor_divide=elementary.floor_divide,
    round=elementary.rounded,
)
