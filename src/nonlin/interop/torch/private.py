"""Every private PyTorch name that nonlin uses, each with a fallback on public ones.

The private names are quicker, but any release may rename them. `NONLIN_PRIVATE=0` behaves as if
all of them were gone, which is how the fallbacks are tested.
"""

from __future__ import annotations

import ctypes
import operator
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

_ENABLED = os.environ.get("NONLIN_PRIVATE") != "0"


def _find(name: str, fallback: Any = None) -> Any:
    """Return the object that `module:attribute` names, or `fallback` if this PyTorch lacks it."""
    try:
        return resolve_name(name) if _ENABLED else fallback
    except (ImportError, AttributeError):
        return fallback


# The file of a library that is linked to PyTorch's OpenMP.
LIBRARY: str | None = _find("torch._C:__file__")

# Memory

empty_strided = _find(
    "torch._C._dynamo.guards:_empty_strided_cpu",
    lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cpu"),
)
# The tensor that a view was taken of. The fallback makes every tensor look like a view of one.
root_of: Callable[[Tensor], Any] = (
    (lambda x: x if x._base is None else x._base) if _find("torch:Tensor._base") else lambda _: None
)
increment_versions = _find("torch._C:_increment_version", torch.autograd.graph.increment_version)

_DATA_POINTER = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(Tensor.data_ptr)
# The address of a C function that takes a tensor and returns the address of its first element.
DATA_POINTER: int = _find(
    "torch._C._dynamo.guards:_torchinductor_pyobject_tensor_data_ptr",
    ctypes.cast(_DATA_POINTER, ctypes.c_void_p).value,
)

# What a tensor is, and what is watching it

_dispatch_keys = _find("torch._C:_dispatch_keys")
_dispatch_modes = _find("torch._C:_len_torch_dispatch_stack")
_transforms_active = _find("torch._C:_are_functorch_transforms_active")
_tracing_state = _find("torch._C:_get_tracing_state", torch.jit.is_tracing)
_graph_task = _find("torch._C:_current_graph_task_id", lambda: -1)
_interpreters = _find("torch._C:_functorch.get_interpreter_stack")
_is_legacy_batched = _find("torch._C:_functorch.is_legacy_batchedtensor")
_FUNCTIONALIZE = _find("torch._C:_functorch.TransformType.Functionalize")
_forward_ad = vars(torch.autograd.forward_ad)
_forward_level = _find("torch.autograd.forward_ad:_current_level")
_enable_forward_ad = _find("torch.autograd.forward_ad:_set_fwd_grad_enabled")


def _is_dense_by_keys() -> Callable[[Tensor], bool] | None:
    """Any other set of keys means another device or layout, a wrapper, or a pending negation."""
    try:
        inference = _plain_keys("CPU", "AutocastCPU")
        normal = _plain_keys("CPU", "AutocastCPU", "ADInplaceOrView", "AutogradCPU")
    except (AttributeError, TypeError):
        return None
    return _dispatch_keys and (lambda x: _dispatch_keys(x).raw_repr() in (normal, inference))


def _plain_keys(first: str, *others: str) -> int:
    key = _find("torch._C:DispatchKey")
    keys = _find("torch._C:DispatchKeySet")(getattr(key, first))
    for other in others:
        keys = keys.add(getattr(key, other))
    return int(keys.raw_repr())


def _is_dense_by_attributes(x: Tensor) -> bool:
    if not x.is_cpu or x.layout is not torch.strided or x.is_nested or x.is_quantized:
        return False
    return not (x.is_neg() or x.is_conj()) and _has_memory(x)


def _has_memory(x: Tensor) -> bool:
    """Return False for a transform's wrapper around another tensor."""
    if torch.func.debug_unwrap(x, recurse=False) is not x:
        return False
    try:
        return bool(x.data_ptr() or not x.numel())
    except RuntimeError:
        return False


# Whether a tensor's elements lie in CPU memory, where its strides say.
is_dense: Callable[[Tensor], bool] = _is_dense_by_keys() or _is_dense_by_attributes


def is_watched() -> bool:
    """Return whether a dispatch mode, a `torch.func` transform or a tracer is active."""
    if _dispatch_modes and _transforms_active:
        return bool(_dispatch_modes() or _transforms_active() or _tracing_state())
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    if torch.jit.is_tracing() or get_proxy_mode() is not None:
        return True
    probe = torch.empty(0, device="cpu")  # most modes and transforms wrap what is made under them
    return type(probe) is not Tensor or not is_dense(probe)


class _Untransformable(torch.autograd.Function):
    """It has no `setup_context`, so it raises under every `torch.func` transform."""

    @staticmethod
    def forward(ctx: Any) -> None:
        pass


def is_transformed(values: Iterable[Any]) -> bool:
    """Return whether a `torch.func` transform is active, or forward mode may follow the values."""
    if _forward_level is not None and _transforms_active:
        return bool(_forward_ad["_current_level"] >= 0 or _transforms_active())
    try:
        _Untransformable.apply()
    except RuntimeError:
        return True
    return have_tangents(x for x in values if isinstance(x, Tensor))


def have_tangents(tensors: Iterable[Tensor]) -> bool:
    """Return whether forward-mode autograd follows any of the tensors."""
    if _forward_level is not None and _forward_ad["_current_level"] < 0:
        return False
    return any(torch.autograd.forward_ad.unpack_dual(x).tangent is not None for x in tensors)


def refuses_custom_functions(tensors: Iterable[Tensor]) -> bool:
    """Return whether `functionalize` or autograd's own vmap, which have no such rule, is at work.

    The fallback cannot tell transforms apart, so it says so for all of them.
    """
    if _interpreters and _FUNCTIONALIZE is not None and _is_legacy_batched and _enable_forward_ad:
        functionalizes = any(level.key() == _FUNCTIONALIZE for level in _interpreters() or ())
        return functionalizes or any(map(_is_legacy_batched, tensors))
    probe = torch.empty(0, device="cpu")
    return any(type(x) is Tensor and not _has_memory(x) for x in (*tensors, probe))


def forward_mode_enabled() -> AbstractContextManager[Any]:
    """Let an outer forward-mode transform see what a `jvp` rule computes.

    Where this name is missing, `refuses_custom_functions` keeps transforms away from those rules.
    """
    return _enable_forward_ad(True) if _enable_forward_ad else nullcontext()


# The subclasses on which the compiler traces. Without them, it sees standard operators.
TRACING_TYPES: tuple[type, ...] = (
    _find("torch._subclasses.fake_tensor:FakeTensor", ()),
    _find("torch._subclasses.functional_tensor:FunctionalTensor", ()),
)


_set_strategy = _find("torch._C._dynamo.eval_frame:set_code_exec_strategy")
_Strategy = _find("torch._C._dynamo.eval_frame:_FrameExecStrategy")
_SKIP = _find("torch._C._dynamo.eval_frame:_FrameAction.SKIP")


def untraced(function: Callable[..., Any]) -> Any:
    """Keep Dynamo out of a backward function, and out of all that it calls.

    Dynamo would otherwise trace it when compiled code calls `backward`. Marking the code object
    costs nothing in a call, and does not import Dynamo.
    """
    if not (_set_strategy and _Strategy and _SKIP is not None):
        return torch.compiler.disable(function)
    _set_strategy(function.__code__, _Strategy(_SKIP, _SKIP))
    return function


def direct_apply(function: Any) -> Callable[..., Any]:
    """Return a custom function's `apply`, for callers that have ruled out every transform.

    It skips PyTorch's search for those, and lets the engine call `backward` without a wrapper.
    """
    if _ENABLED and (node := getattr(function, "_backward_cls", None)):
        node.apply = function.backward
    return super(torch.autograd.Function, function).apply  # type: ignore[no-any-return]


def in_backward_pass() -> bool:
    """Return whether autograd is running a backward pass. Only the choice of memory follows it."""
    return bool(_graph_task() >= 0)


# Whether `torch.profiler` is recording. Without the private flag, our calls have no events.
is_profiling: Callable[[], Any] = partial(
    vars(torch.autograd.profiler).get if _ENABLED else {}.get, "_is_profiler_enabled", False
)

# The handle of a card's current stream.
cuda_stream: Callable[[int], int] = _find(
    "torch._C:_cuda_getCurrentRawStream", lambda card: torch.cuda.current_stream(card).cuda_stream
)

# Modules

_has_global_hooks = _find("torch.nn.modules.module:_has_any_global_hook", lambda: True)
_hooks_of = operator.attrgetter(
    "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
)


def has_hooks(*modules: torch.nn.Module) -> bool:
    """Return whether a hook may be watching any of the modules."""
    try:
        return _has_global_hooks() or any(map(any, map(_hooks_of, modules)))
    except AttributeError:
        return True


# The native call cache. Without all of these, calls on tensors go through Python.

_TensorGuards = _find("torch._C._dynamo.guards:TensorGuards")

# Functions without arguments, whose results tell apart the modes that dispatch keys do not show.
MODE_PROBES: tuple[Callable[[], Any], ...] | None = None
if _TensorGuards and _dispatch_modes and _forward_level is not None:
    MODE_PROBES = (partial(_forward_ad.get, "_current_level"), _dispatch_modes, is_profiling)


def tensor_guard(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Return a test of whether other tensors are like these, in all but their values."""
    if not _TensorGuards:
        return lambda *_: False
    guards = _TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return guards.check  # type: ignore[no-any-return]
