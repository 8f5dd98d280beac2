"""Plans a lookup of bytes in a table, over arrays of any layout."""

from __future__ import annotations

from collections.abc import Callable

from nonlin.backends.cpu.plan import Plan, access_of, kernel_for
from nonlin.backends.layout import Axis, Layout, axes_of, merged
from nonlin.codegen.llvm.table import LOOKUP, TableTile

_TILE = 32768  # elements


def plan_lookup(codes: Layout, result: Layout) -> Callable[..., None]:
    """Gives `run(host, codes, result, table)`."""
    shape = codes.shape
    strides = [codes.broadcast(shape), result.broadcast(shape), (0,) * len(shape)]
    loops = merged(axes_of(shape, strides), leader=1)
    loops += [Axis(1, (1, 1, 0))] * (2 - len(loops))
    accesses = (access_of(codes, loops[0].strides[0]), access_of(result, loops[0].strides[1]))
    width = max(min(loops[0].extent, _TILE), 1)
    return Plan.of(kernel_for(TableTile, LOOKUP, accesses), loops, (width, _TILE // width)).run
