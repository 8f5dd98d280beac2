"""Plans a lookup of bytes in a table, over arrays of any layout."""

from __future__ import annotations

from collections.abc import Callable

from nonlin.backends.cpu.plan import Kernel, Plan, kernel_for
from nonlin.backends.layout import Axis, Layout, axes_of, merged
from nonlin.codegen.element import Element
from nonlin.codegen.llvm.memory import SCALAR, Access, walk_of
from nonlin.codegen.llvm.table import LOOKUP, TableTile

_TILE = 32768  # elements
_BYTE = Element("uint", 8)
_DENSE = (1, 0, 1)


def plan_lookup(codes: Layout, result: Layout) -> Callable[..., None]:
    """Return `run(omp_parallel, codes, table, result)`."""
    shape = codes.shape
    strides = [codes.broadcast(shape), (0,) * len(shape), result.broadcast(shape)]
    loops = merged(axes_of(shape, strides), leader=2)
    loops += [Axis(1, _DENSE)] * (2 - len(loops))
    width = max(min(loops[0].extent, _TILE), 1)
    return Plan.of(_kernel(*loops[0].strides[::2]), loops, (width, _TILE // width)).run


def plan_flat_lookup(table: int) -> Plan:
    """Plan for the runtime's `flat`, with the table at this address."""
    axes = [Axis(0, _DENSE), Axis(1, _DENSE)]
    return Plan.of(_kernel(1, 1), axes, (_TILE, 1), offsets=[0, table, 0], flat_inputs=1)


def _kernel(*steps: int) -> Kernel:
    codes, result = (Access(_BYTE, walk_of(step, _BYTE)) for step in steps)
    return kernel_for(TableTile, LOOKUP, (codes, SCALAR, result))
