"""Speeds up a model's activation and dropout modules, in place."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, TypeVar, cast

from torch import nn

from nonlin.functions.registry import names
from nonlin.torch.accelerated import accelerated, can_fuse
from nonlin.torch.known import known

M = TypeVar("M", bound=nn.Module)

_SEQUENTIAL = accelerated(cast(type, nn.Sequential))


class Change(NamedTuple):
    """One thing that `accelerate` did."""

    path: str  # as in `named_modules`
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.path or '(model)'}: {self.before} -> {self.after}"


def accelerate(model: M, report: Callable[[Change], object] | None = None) -> M:
    """Run the model's activations and dropouts on nonlin's kernels, and return the model.

    Each known module of PyTorch or Transformers gets a subclass of its own class, so it keeps its
    attributes, hooks and `state_dict` keys. In an `nn.Sequential`, an activation and the dropout
    after it run as one pass. `report`, such as `print`, is called with each `Change`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if report is not None and not callable(report):
        raise TypeError(f"report must be a function, such as print, not {report!r}")
    # A `forward` set on the module itself, as offloading libraries do, would hide ours.
    modules = [(path, m) for path, m in model.named_modules() if "forward" not in vars(m)]
    changes = [change for path, module in modules for change in _swap(path, module)]
    changes += [change for path, module in modules for change in _fuse(path, module)]
    for change in changes if report else ():
        report(change)  # type: ignore[misc]
    return model


def _swap(path: str, module: nn.Module) -> list[Change]:
    before: type = type(module)
    if before is nn.Sequential or not (after := accelerated(before)):
        return []
    module.__class__ = after
    entry = known(before)
    return [Change(path, before.__name__, f"nonlin {entry.name if entry else 'dropout'}")]


def _fuse(path: str, module: nn.Module) -> list[Change]:
    if type(module) is not nn.Sequential:
        return []
    changes = [
        Change(f"{path}.{key}".lstrip("."), f"{first._known.name}, dropout", "one fused pass")
        for (key, first), (_, second) in pairwise(module._modules.items())
        if can_fuse(first, second) and first._known.name not in (*names("axis"), "glu")
    ]
    if changes:
        module.__class__ = _SEQUENTIAL
    return changes
