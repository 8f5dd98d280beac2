"""Turns `wrt`'s names into a backward program's results, and back."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from nonlin.engine.call_cache import Call
from nonlin.engine.dispatch import adapter_for
from nonlin.engine.operation import Operation
from nonlin.expr.signature import Signature


class Gradients:
    """The gradients that a `wrt` names.

    A parameter that is a tuple has a leaf for each coefficient, whose gradients are stacked.
    """

    def __init__(self, signature: Signature, wrt: str | Sequence[str]) -> None:
        self._single = isinstance(wrt, str)
        if not isinstance(wrt, Sequence):
            raise TypeError(f"wrt must be a name or a tuple of names, not {wrt!r}")
        names = (wrt,) if isinstance(wrt, str) else tuple(wrt)
        if not names or len(set(names)) < len(names):
            raise ValueError(f"wrt must name one or more arguments, each once, not {wrt!r}")
        groups = [signature.positions(name) for name in names]
        self.positions = tuple(position for group in groups for position in group)
        self._lengths = [
            len(group) if isinstance(signature.defaults.get(name), tuple) else None
            for name, group in zip(names, groups, strict=True)
        ]

    def stacked(self, call: Call) -> Any:
        """Return the call, or make it and return its gradients if some must be stacked."""
        if not any(self._lengths):
            return call._replace(single=self._single)
        gradients = self._run_stacking(call.operation, call.arguments, call.out)
        return gradients[0] if self._single else gradients

    def _run_stacking(
        self, operation: Operation, arguments: Sequence[Any], out: Any
    ) -> tuple[Any, ...]:
        outs = list(out) if isinstance(out, tuple) else [out]
        if len(outs) > len(self._lengths):
            raise ValueError(f"out holds {len(outs)} arrays, for {len(self._lengths)} gradients")
        outs += [None] * (len(self._lengths) - len(outs))
        wanted = list(zip(outs, self._lengths, strict=True))
        leaf_outs = tuple(part for target, length in wanted for part in _unstack(target, length))
        given = any(target is not None for target in outs)
        results = iter(operation(*arguments, out=leaf_outs if given else None))
        gradients = []
        for target, length in wanted:
            parts = list(islice(results, length or 1))
            gradients.append(target if target is not None else stack(parts) if length else parts[0])
        return tuple(gradients)


def stack(parts: Sequence[Any]) -> Any:
    adapter = adapter_for(parts)
    return adapter.stack(parts) if adapter else np.stack(np.broadcast_arrays(*parts))


def _unstack(out: Any, length: int | None) -> list[Any]:
    if out is None or length is None:
        return [out] * (length or 1)
    if np.shape(out)[:1] != (length,):
        raise ValueError(f"out must hold {length} coefficients, not shape {np.shape(out)}")
    return [out[index, ...] for index in range(length)]
