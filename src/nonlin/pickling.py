"""Keeps pickles loadable while the code behind them moves.

A pickle names functions by their import paths. New pickles name only `v1`, which looks each kind
of object up in `ENTRY_POINTS`. Older ones name internal paths, which `MOVED` forwards.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

ENTRY_POINTS = {
    "MLPClassifier": "nonlin.sklearn:MLPClassifier",
    "MLPRegressor": "nonlin.sklearn:MLPRegressor",
    "accelerated": "nonlin.torch.accelerated:blank",
    "activation": "nonlin.functions.authoring:from_formula",
    "built-in": "nonlin.functions.registry:built_in",
    "configured": "nonlin.functions.registry:configured",
    "expression": "nonlin.expr.walk:_replayed",
    "fast": "nonlin.functions.registry:_fast",
    "foreign": "nonlin.functions.registry:_foreign",
    "formula": "nonlin.expr.formula:restored",
    "fused": "nonlin.functions.fused:FusedBlock",
    "gated": "nonlin.functions.gates:gated",
    "gumbel_softmax": "nonlin.functions.gumbel:GumbelSoftmax",
    "network": "nonlin.net.network:unpickled",
    "noisy": "nonlin.functions.noisy:named",
    "quantized": "nonlin.functions.quantization:Quantized",
    "specialisations": "nonlin.functions.authoring:specialisations",
    "static": "nonlin.functions.authoring:from_specialisations",
    "stats": "nonlin.engine.summary:Stats",
    "with defaults": "nonlin.functions.activation:with_defaults",
}
"""The function that makes each kind of object. Its name may change, but its arguments may not."""

MOVED = {
    "nonlin.functions.authoring:_from_formula": "nonlin.functions.authoring:from_formula",
    "nonlin.functions.exporting": "nonlin.exporting.api",
    "nonlin.functions.softmax:LogSumExp": "nonlin.functions.softmax:unpickled",
    "nonlin.functions.softmax:Softmax": "nonlin.functions.softmax:unpickled",
    "nonlin.functions.stats": "nonlin.engine.summary",
    "nonlin.net.checking": "nonlin.net.inspect.checking",
    "nonlin.net.diagnosis": "nonlin.net.run.units",
    "nonlin.net.training": "nonlin.net.train.state",
    "nonlin.net.watching": "nonlin.net.inspect.watching",
    "nonlin.torch.accelerated:_blank": "nonlin.torch.accelerated:blank",
}
"""Where each "module" or "module:name" of an unversioned pickle is now.

A module that still exists, and has lost a name, sets its `__getattr__` to `forwarding(__name__)`.
"""

Recipe = tuple[Callable[..., Any], tuple[Any, ...]]


def recipe(kind: str, *arguments: Any) -> Recipe:
    """Return what `__reduce__` gives for the object that `v1(kind, *arguments)` makes."""
    return v1, (kind, *arguments)


def v1(kind: str, *arguments: Any) -> Any:
    """Make a pickled object again."""
    if kind not in ENTRY_POINTS:
        raise ValueError(f"this pickle holds a {kind!r}, which needs a newer release of nonlin")
    return resolve_name(ENTRY_POINTS[kind])(*arguments)


def forwarding(module: str) -> Callable[[str], Any]:
    """Return a module's `__getattr__`, which finds the names that have left that module."""
    return partial(_moved, module)


def _moved(module: str, name: str) -> Any:
    if path := MOVED.get(f"{module}:{name}"):
        return resolve_name(path)
    if module in MOVED and not name.startswith("__"):
        return resolve_name(f"{MOVED[module]}:{name}")
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _MovedModules:
    """Imports each module of `MOVED` that no longer exists, as an empty one that forwards."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        moved = any(path.partition(":")[0] == name for path in MOVED)
        return ModuleSpec(name, self) if moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = forwarding(module.__name__)


sys.meta_path.append(_MovedModules())
