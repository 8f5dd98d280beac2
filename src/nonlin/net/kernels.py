"""Small programs for the arithmetic between layers."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from nonlin.expr import ops, tracing
from nonlin.expr.graph import Expr, lift
from nonlin.expr.program import Program


def kernel(function: Callable[..., Any]) -> Program:
    """Trace a formula with one result, or a tuple of them, for `Device.run`."""
    leaves = tuple(ops.input(name) for name in inspect.signature(function).parameters)
    returned = tracing.run(function, leaves, {})
    results = returned if isinstance(returned, tuple) else (returned,)
    return Program(function.__name__, leaves, tuple(map(lift, results)))


@kernel
def identity(x: Expr) -> Expr:
    """Copy `x`, or sum it if the result is smaller."""
    return x


@kernel
def add(a: Expr, b: Expr) -> Expr:
    return a + b


@kernel
def multiply(a: Expr, b: Expr) -> Expr:
    return a * b
