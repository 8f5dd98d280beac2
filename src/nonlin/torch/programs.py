"""Makes programs of expressions, so that equal layers of a model share their kernels."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping, Sequence

from nonlin.expr.autodiff import for_kernels
from nonlin.expr.graph import Expr, node
from nonlin.expr.program import Program
from nonlin.expr.walk import fold, ordered, rebuilt

_PROGRAMS: weakref.WeakValueDictionary[Hashable, Program] = weakref.WeakValueDictionary()


def shared_program(
    leaves: Sequence[Expr], roots: Sequence[Expr], gradient_of: Mapping[int, int] | None = None
) -> Program:
    """Return the program from `leaves` to `roots`, which is one object whatever they are named."""
    renamed = {leaf: node(leaf.op, attr=f"x{i}") for i, leaf in enumerate(leaves)}
    arguments, results = tuple(renamed.values()), for_kernels(fold(roots, rebuilt, renamed))
    summed = dict(gradient_of or {})
    key = (tuple(map(id, arguments)), tuple(map(id, results)), *summed.items())
    return _PROGRAMS.setdefault(key, Program("region", arguments, results, summed, nan_sources=()))


def differentiable_leaves(roots: Sequence[Expr]) -> set[Expr]:
    """Return the leaves that `roots` pass a gradient to, even if that is 0 everywhere."""

    def needs(x: Expr) -> Sequence[Expr]:
        return () if x.type != "float" or x.op == "stop_gradient" else x.args

    return {x for x in ordered(roots, needs=needs) if x.op in ("input", "parameter")}
