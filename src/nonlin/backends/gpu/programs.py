"""The programs that a plan cuts from a larger one, and the cache of all that is made from them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from nonlin.backends.cache import LaunchCache
from nonlin.expr import ops
from nonlin.expr.graph import Expr, lift
from nonlin.expr.passes import Passes
from nonlin.expr.program import RANDOM, Program
from nonlin.expr.simplify import simplify
from nonlin.expr.walk import fold, ordered, rebuilt

P = ParamSpec("P")
T = TypeVar("T")

_X = ops.input("x")
COPY = Program("copy", (_X,), (_X,))


def per_program(
    make: Callable[Concatenate[Program, P], T],
) -> Callable[Concatenate[Program, P], T]:
    """Cache a function for as long as its first argument lives. Its results must not hold that."""
    caches: WeakKeyDictionary[Program, LaunchCache[T]] = WeakKeyDictionary()

    @wraps(make)
    def cached(program: Program, /, *args: P.args, **kwargs: P.kwargs) -> T:
        cache = caches.get(program) or caches.setdefault(program, LaunchCache())
        key: Hashable = args
        found = cache.get(key)
        return cache.put(key, make(program, *args, **kwargs)) if found is None else found

    return cached


@per_program
def expanded(program: Program) -> Program:
    """Return the program with its calls expanded, and `LENGTH` and `POSITION` as last arguments."""
    arguments = (*program.arguments, ops.LENGTH, ops.POSITION)
    return replace(program, arguments=arguments, results=tuple(simplify(program.results)))


@per_program
def restricted(program: Program, leaves: tuple[Expr, ...], roots: tuple[Expr, ...]) -> Program:
    """Return the program that computes `roots`, and takes those of `leaves` that they read."""
    read = set(ordered(roots))
    arguments = tuple(leaf for leaf in leaves if leaf in read)
    return replace(program, arguments=arguments, results=roots, gradient_of={})


@per_program
def passes_of(program: Program, varying: frozenset[Expr]) -> Passes:
    return Passes.of(program.results, varying | {RANDOM})


@per_program
def values_kept(program: Program, varying: frozenset[Expr]) -> int:
    """Count the most values that an element carries from one pass to a later one."""
    passes = passes_of(program, varying)
    known: set[Expr] = set()
    born: dict[Expr, int] = {}
    last_read: dict[Expr, int] = {}
    for number, roots in enumerate([*(each.terms for each in passes.reducing), program.results]):
        new = ordered(roots, known)
        known.update(new)
        born |= dict.fromkeys(new, number)
        computed = passes.per_element.intersection(new)
        last_read |= dict.fromkeys([*roots, *(arg for x in computed for arg in x.args)], number)
    kept = Counter(n for x in passes.per_element for n in range(born[x], last_read.get(x, 0)))
    return max(kept.values(), default=1)


@per_program
def row_values_apart(
    program: Program, varying: frozenset[Expr]
) -> tuple[dict[Expr, Expr], Sequence[Expr]]:
    """Cut the results off from the reductions, so that an elementwise kernel can compute them.

    Return new leaves with the value for each row that each stands for, and the results in terms of
    those leaves.
    """
    per_row = {x for x in passes_of(program, varying).per_row if x.type in ("float", "bool")}
    read = [*program.results, *(x for each in ordered(program.results, per_row) for x in each.args)]
    values: dict[Expr, Expr] = {}
    known: dict[Expr, Expr] = {}
    for expr in dict.fromkeys(filter(per_row.__contains__, read)):
        leaf = ops.parameter(f"(row value {len(values)})")
        values[leaf], known[expr] = lift(expr), leaf != 0 if expr.type == "bool" else leaf
    return values, fold(program.results, rebuilt, known)
