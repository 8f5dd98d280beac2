"""A network as a list of steps: products, and formulas between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from nonlin.expr import ops
from nonlin.expr.autodiff import for_kernels
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Passes
from nonlin.expr.walk import ordered


class Product(NamedTuple):
    """`result = x @ weight`, or `x @ weight.T`."""

    x: Expr
    weight: Expr
    transposed: bool
    result: Expr


class OuterProduct(NamedTuple):
    """Adds `left.T @ right` to the gradient of `weight`."""

    left: Expr
    right: Expr
    weight: Expr


@dataclass(frozen=True, eq=False)
class Formula:
    """One pass over rows of `width` elements."""

    width: int
    stream: int | None  # what is added to the seed, if it reads random words
    values: Mapping[Expr, Expr]  # each new matrix, with its value
    sums: Mapping[Expr, Expr] = field(default_factory=dict)  # each matrix of one column, with terms
    totals: Mapping[Expr, Expr] = field(default_factory=dict)  # each parameter, with its gradient

    @property
    def roots(self) -> list[Expr]:
        return [*self.values.values(), *self.sums.values(), *self.totals.values()]


Step = Product | OuterProduct | Formula


class Network:
    """A computation in which each row of a result depends on the same row of each input.

    Every array is a leaf: a matrix of rows is an "input", and an array that all rows share is a
    "parameter". What is computed from leaves stays an expression until something needs it stored.
    `rows` and `shared` each declare the call's next tensor, and `number` its next number. If there
    is a dropout, its seed follows the numbers.

    In a `grouped` network, the last of the axes that count the rows runs within a group, and each
    group has parameters of its own. That is attention: its queries share their keys and values.
    """

    def __init__(self, grouped: bool = False) -> None:
        self.grouped = grouped
        self.repeated: set[Expr] = set()  # the matrices that are the same for every group
        self.swapped: set[Expr] = set()  # the weights whose tensors have their last axes swapped
        self.shapes: dict[Expr, tuple[int, ...]] = {}  # a matrix has only its width here
        self.tensors: list[Expr] = []
        self.numbers: list[Expr] = []
        self.steps: list[Step] = []
        self.outputs: list[Expr] = []
        self.squeezed: set[int] = set()  # the outputs that drop their one column's axis
        self._stored: dict[tuple[int, int | None], dict[Expr, Expr]] = {}
        self._names = count()

    def rows(self, width: int) -> Expr:
        """Declare a tensor of shape (..., width), whose other axes count the rows."""
        self.tensors.append(leaf := self.matrix(width))
        return leaf

    def shared(self, shape: Sequence[int]) -> Expr:
        """Declare a weight with two axes, or a vector with one value or one for each column."""
        self.tensors.append(leaf := self._parameter(shape))
        return leaf

    def number(self) -> Expr:
        self.numbers.append(leaf := self._parameter((1,)))
        return leaf

    def matrix(self, width: int) -> Expr:
        self.shapes[leaf := ops.input(f"(matrix {next(self._names)})")] = (width,)
        return leaf

    def product(self, x: Expr, weight: Expr, transposed: bool) -> Expr:
        """Return `x @ weight`, or `x @ weight.T`."""
        inputs, outputs = self.shapes[weight][:: -1 if transposed else 1]
        (x,) = self.store([x], inputs)
        self.steps.append(Product(x, weight, transposed, result := self.matrix(outputs)))
        return result

    def store(self, values: Sequence[Expr], width: int, stream: int | None = None) -> list[Expr]:
        """Compute the values in one pass over rows of `width`, and return their matrices."""
        stored = self._stored.setdefault((width, stream), {})
        missing = (x for x in values if not self.is_matrix(x, width) and x not in stored)
        if roots := list(dict.fromkeys(missing)):
            results = [self.matrix(own) for own in self.widths(roots, width)]
            self.steps.append(Formula(width, stream, dict(zip(results, roots, strict=True))))
            stored.update(zip(roots, results, strict=True))
        return [x if self.is_matrix(x, width) else stored[x] for x in values]

    def output(self, value: Expr, width: int, squeezed: bool = False) -> None:
        """Declare the call's next result."""
        self.squeezed.update([len(self.outputs)] * squeezed)
        self.outputs += self.store([value], width)

    def widths(self, values: Sequence[Expr], width: int) -> list[int]:
        """Return 1 for each value that a reduction gives for a whole row, and otherwise `width`."""
        roots = for_kernels(values)
        varying = {leaf for leaf in self.leaves(roots) if self.shapes[leaf] != (1,)}
        per_row = Passes.of(roots, varying).per_row
        return [1 if root in per_row else width for root in roots]

    def leaves(self, roots: Sequence[Expr]) -> list[Expr]:
        return [x for x in ordered(roots) if x in self.shapes]

    def is_matrix(self, x: Expr, width: int | None = None) -> bool:
        return x.op == "input" and x in self.shapes and width in (None, *self.shapes[x])

    def live_steps(self, also: Sequence[Expr] = ()) -> list[Step]:
        """Return the steps without the results that nothing reads, or that the call supplies."""
        needed, supplied, live = {*self.outputs, *also}, set(self.tensors), []
        for step in reversed(self.steps):
            if isinstance(step, Formula):
                step = replace(step, values={y: x for y, x in step.values.items() if y in needed})
                reads = self.leaves(step.roots) if step.roots else None
            elif isinstance(step, Product):
                reads = [step.x] if step.result in needed and step.result not in supplied else None
            else:
                reads = [step.left, step.right]
            if reads is not None:
                needed.update(reads)
                live.append(step)
        return live[::-1]

    def continued(self) -> Network:
        """Return a copy that can take further steps, and has no outputs yet."""
        other = copy(self)
        vars(other).update({name: copy(value) for name, value in vars(self).items()})
        other._names, other._stored, other.outputs, other.squeezed = self._names, {}, [], set()
        return other

    def _parameter(self, shape: Sequence[int]) -> Expr:
        self.shapes[leaf := ops.parameter(f"(shared {next(self._names)})")] = tuple(shape)
        return leaf
