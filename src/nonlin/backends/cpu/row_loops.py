"""Reduces the layouts of a row program's operands to the fewest loops, and finds their roles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nonlin.backends.cpu.plan import access_of
from nonlin.backends.layout import Axis, Layout, Shape, axes_of, item_sizes, merged
from nonlin.codegen.llvm.rows.tile import Operands, Role


class Loops(NamedTuple):
    """The loops over one call. Each has a stride for every operand, and then 0 for the length.

    `along` leads through a row. `outside` leads from row to row, innermost first, and has at least
    two loops. `leader` is the operand whose order in memory decided theirs.
    """

    layouts: Sequence[Layout | None]
    roles: tuple[Role, ...]
    along: Axis
    outside: list[Axis]
    leader: int

    @property
    def length(self) -> int:
        return self.along.extent

    @property
    def rows(self) -> int:
        return math.prod(axis.extent for axis in self.outside)

    @property
    def row_bytes(self) -> int:
        """How many bytes a row reads and writes, apart from those that all rows share."""
        sizes = zip(item_sizes(self.layouts), self.roles, strict=True)
        return self.length * sum(size for size, role in sizes if role == "element")

    @property
    def inner(self) -> Axis:
        return self.outside[0]

    @property
    def contiguous(self) -> bool:
        """Whether a row's elements lie closer together than the rows do."""
        along, across = self.along.strides[self.leader], self.inner.strides[self.leader]
        return self.inner.extent == 1 or 0 < abs(along) < (abs(across) or math.inf)

    def operands(self, steps: Sequence[int]) -> Operands:
        """Describe the operands to a kernel whose lanes lie `steps` apart in each of them."""
        own = zip(self.roles, steps, self.inner.strides, item_sizes(self.layouts), strict=False)
        lone = self.inner.extent == 1  # any stride will do then, and a dense one is the usual
        steps = [(size if lone else a) if role == "row" else s for role, s, a, size in own]
        return Operands(tuple(map(access_of, self.layouts, steps)), self.roles)


def row_loops_for(
    shape: Shape, row_axes: Sequence[int], layouts: Sequence[Layout | None], in_c_order: bool
) -> Loops | None:
    """Return the loops, or None if no single stride leads through a row.

    The layouts have as many axes as `shape`. `in_c_order` asks for a row's elements in that order.
    """
    axes, leader = axes_for(shape, layouts), leader_of(layouts)
    moving = [axes[i] for i in sorted(row_axes) if shape[i] != 1]
    inside, sizes = merged(moving, leader), item_sizes(layouts)
    length = math.prod(axis.extent for axis in inside)
    if length and len(moving) > 1:
        steps = [abs(axis.strides[leader]) for axis in moving]
        if len(inside) > 1 or (in_c_order and steps != sorted(steps, reverse=True)):
            return None
    along = Axis(length, inside[0].strides if inside else (*sizes, 0))
    outside = merged((axis for i, axis in enumerate(axes) if i not in row_axes), leader)
    outside += [Axis(1, (0,) * len(along.strides))] * (2 - len(outside))
    if outside[0].extent * outside[1].extent * length < 256:
        outside[1:] = sorted(outside[1:], key=lambda axis: -axis.extent)

    def role(layout: Layout | None, across: int) -> Role:
        if layout and length != 1 and all(layout.shape[i] == 1 for i in row_axes):
            return "row"
        return "column" if layout and outside[0].extent > 1 and not across else "element"

    roles = tuple(map(role, layouts, outside[0].strides))
    return Loops(layouts, roles if length else _for_no_elements(roles), along, outside, leader)


def _for_no_elements(roles: Sequence[Role]) -> tuple[Role, ...]:
    """An empty array has no meaningful strides, so none is taken to be shared between rows."""
    return tuple("element" if role == "column" else role for role in roles)


def axes_for(shape: Shape, layouts: Sequence[Layout | None]) -> list[Axis]:
    """Return the axes of these operands and of one more, the length, which does not move."""
    still = (0,) * len(shape)
    return axes_of(shape, [*(x.broadcast(shape) if x else still for x in layouts), still])


def leader_of(layouts: Sequence[Layout | None]) -> int:
    """Return the first of the operands that have the most elements."""
    sizes = [math.prod(x.shape) if x else -1 for x in layouts]
    return sizes.index(max(sizes))


def with_all_axes(layout: Layout, shape: Shape) -> Layout:
    """Return `layout` with leading axes of length 1, so that it has as many as `shape`."""
    missing = len(shape) - len(layout.shape)
    return layout.expanded(range(missing)) if missing else layout


def working_dtype(width: int) -> np.dtype[np.floating]:
    return np.dtype(f"f{width // 8}")
