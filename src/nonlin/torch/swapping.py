"""`accelerate` and `restore`, which change a model's modules in place."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from torch import nn

from nonlin.torch.accelerated import forward_for, fusable, install, is_installed, uninstall
from nonlin.torch.known import known

M = TypeVar("M", bound=nn.Module)

_CANDIDATES = {f"torch.nn.modules.{name}" for name in ("activation", "dropout", "normalization")}


class Change(NamedTuple):
    """What `accelerate` did with one module, or why it left the module alone."""

    path: str  # as in `named_modules`
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.path or '(model)'}: {self.before} -> {self.after}"


def accelerate(model: M, report: Callable[[Change], object] | None = None) -> M:
    """Run the model's activations, norms and dropouts on nonlin's kernels, and return the model.

    Each known module of PyTorch or Transformers keeps its class, attributes, hooks and `state_dict`
    keys. In an `nn.Sequential`, an activation and the dropout after it run as one pass. `report`,
    such as `print`, is called with a `Change` for each module that was taken or left.
    """
    _check_model(model)
    if report is not None and not callable(report):
        raise TypeError(f"report must be a function, such as print, not {report!r}")
    modules = list(model.named_modules())
    changes = [change for path, module in modules for change in _take(path, module)]
    changes += [change for path, module in modules for change in _fuse(path, module)]
    if report is not None:
        for change in changes:
            report(change)
    return model


def restore(model: M) -> M:
    """Undo `accelerate`, and return the model."""
    _check_model(model)
    for module in model.modules():
        uninstall(module)
    return model


def _check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")


def _take(path: str, module: nn.Module) -> list[Change]:
    kind: Any = type(module)
    if kind is nn.Sequential or is_installed(module):
        return []
    if not forward_for(kind):
        outcome = "left: nonlin has no kernel for this class" if _is_candidate(module) else ""
    elif "forward" in vars(module):
        outcome = "left: something else has set its forward"
    else:
        install(module)
        outcome = _describe(module)
    return [Change(path, kind.__name__, outcome)] if outcome else []


def _is_candidate(module: nn.Module) -> bool:
    """Return whether a user might expect this module to be taken: it may be an activation."""
    home = type(module).__module__
    is_foreign = not home.startswith(("torch.", "nonlin."))
    return next(module.children(), None) is None and (is_foreign or home in _CANDIDATES)


def _describe(module: nn.Module) -> str:
    if not (entry := known(type(module))):
        return "nonlin dropout"
    if not entry.takes(module):
        return "left while it has these settings, which nonlin has no kernel for"
    return f"nonlin {entry.name}" + f" from {entry.from_size:,} elements" * bool(entry.from_size)


def _fuse(path: str, module: nn.Module) -> list[Change]:
    if type(module) is not nn.Sequential or "forward" in vars(module):
        return []
    keys = {child: key for key, child in module.named_children()}
    changes = [
        Change(f"{path}.{keys[first]}".lstrip("."), f"{entry.name}, dropout", "one fused pass")
        for first, second in pairwise(module)
        if (entry := fusable(first, second)) and entry.takes(first)
    ]
    if changes:
        install(module)
    return changes
