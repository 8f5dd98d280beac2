"""Plans a row program along axes, with the schedule that suits the rows' length and direction."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from nonlin.backends.cpu.copying import Run, Temporary, plan_through_copies, with_temporaries
from nonlin.backends.cpu.folded import folds, plan_folded
from nonlin.backends.cpu.jit import host_isa
from nonlin.backends.cpu.plan import CACHED_BYTES, Kernel, Plan, kernel_for
from nonlin.backends.cpu.row_loops import Loops, row_loops_for, with_all_axes, working_dtype
from nonlin.backends.cpu.row_programs import Study, summed_along_rows
from nonlin.backends.layout import Axis, Layout, Shape, item_sizes
from nonlin.codegen.llvm.rows.buffered import MAX_BUFFERED, BufferedTile
from nonlin.codegen.llvm.rows.contiguous import ContiguousTile, length_class
from nonlin.codegen.llvm.rows.serial import LoneTile
from nonlin.codegen.llvm.rows.short import ShortTile, groups_for, is_short
from nonlin.codegen.llvm.rows.strided import MAX_BAND, MAX_CACHED, MIN_BAND, StridedTile
from nonlin.codegen.llvm.rows.uneven import AligningTile, PrefixTile
from nonlin.codegen.llvm.rows.window import Arrangement
from nonlin.expr import ops
from nonlin.expr.program import Program

TILE = 16384  # elements, or more in a large array
_TASKS = 4  # at least, where the shape allows
_NARROW_UP_TO = 2**20  # elements
_BATCHES = 128  # rows: a multiple of every batch of the short schedule
_SHORTEST_ALIGNED = 3072  # bytes in a row: ordinary stores at its ends stall the non-temporal ones
_SHORTEST_PREFIXED = 96  # elements: on a shorter row, masking costs less than skipping
_MAX_FUSED_SUMS = 4  # column results, whose totals must fit on a thread's stack
_ROWS_IN_A_SUM = 16  # the fewest that a tile should add to its own line of column totals
_PLAIN_ADDITIONS = 128  # the most terms that are added to a column's total without compensation

# Times in nanoseconds. Short rows lose about this much on the contiguous schedule, and a kernel
# for their own length is compiled once they have lost as long as that takes.
_LOST_ON_A_ROW, _LOST_ON_A_CALL, _COMPILE_TIME = 8, 300, 10_000_000

_TERM = ops.input("term")
_SUM = Program("sum", (_TERM,), (ops.row_sum(_TERM),))


def plan_rows(
    program: Program,
    width: int,
    shape: Shape,
    row_axes: Sequence[int],
    arguments: Sequence[Layout | None],
    results: Sequence[Layout],
    *,
    general: bool = False,
) -> Run:
    """Return `run(omp_parallel, *arguments, *results)`.

    An argument without a layout is a float. A per-row result has length 1 on `row_axes`. A result
    in `program.gradient_of` is summed to its layout's shape. With `general`, the kernel suits a
    wide range of shapes instead of this one.
    """
    count = len(arguments)
    layouts = [x and with_all_axes(x, shape) for x in (*arguments, *results)]
    per_row = tuple(1 if axis in row_axes else n for axis, n in enumerate(shape))
    targets = {count + i: with_all_axes(results[i], shape) for i in program.gradient_of}
    targets = {i: x for i, x in targets.items() if x.shape != shape}
    along = [i for i, x in targets.items() if all(x.shape[axis] == 1 for axis in row_axes)]
    if along and per_row != shape:
        program = Study.of(program).derived(summed_along_rows, tuple(i - count for i in along))
    temporaries = {}

    def sum_afterwards(operand: int, own: Shape) -> None:
        if (target := targets.pop(operand)).shape != own:
            temporaries[operand] = plan_sum(width, own, target)
            layouts[operand] = temporaries[operand].layout

    for operand in along:
        sum_afterwards(operand, per_row)
    in_c_order = Study.of(program).uses_position
    loops = row_loops_for(shape, row_axes, layouts, in_c_order)
    if targets and not (loops and _sums_columns(loops, [*targets], width)):
        for operand in [*targets]:
            sum_afterwards(operand, shape)
        loops = row_loops_for(shape, row_axes, layouts, in_c_order)
    if loops is None:
        plan = partial(_plan_copy, program, width)
        stored = [x for x in layouts[count:] if x]
        run = plan_through_copies(plan, shape, row_axes, layouts[:count], stored)
    elif targets:
        run = _plan_column_sums(program, width, loops, [*targets])
    else:
        run = _plan(program, width, loops, general)
    return with_temporaries(run, temporaries)


def plan_sum(width: int, shape: Shape, target: Layout, pitch: int = 0) -> Temporary:
    """Return a temporary for terms of `shape`, which are then summed to the shape of `target`.

    The sum is a row program of its own, so its order does not depend on the thread count. `pitch`
    pads the temporary's last axis to so many elements.
    """
    padded = Layout.packed((*shape[:-1], pitch) if pitch else shape, working_dtype(width))
    axes = [axis for axis, n in enumerate(target.shape) if n != shape[axis]]
    terms = padded._replace(shape=shape)
    return Temporary(padded, plan_rows(_SUM, width, shape, axes, [terms], [target]))


def _plan_copy(
    program: Program,
    width: int,
    shape: Shape,
    row_axes: Sequence[int],
    arguments: Sequence[Layout | None],
    results: Sequence[Layout],
) -> Run:
    loops = row_loops_for(shape, row_axes, [*arguments, *results], True)
    assert loops is not None
    return _plan(program, width, loops, False)


def _plan(program: Program, width: int, loops: Loops, general: bool) -> Run:
    length, rows, lanes = loops.length, loops.inner.extent, host_isa().lanes(width)
    if not general and folds(program, loops, lanes):
        return plan_folded(program, width, loops)
    band = max(_tile(loops) // max(length, 1), 1)
    if not general and is_short(length, lanes):
        return _plan_short(program, width, loops, band & -_BATCHES)
    if loops.contiguous:
        band = max(band, math.isqrt(rows) // 2)  # the passes overlap only within a tile
        return _plan_contiguous(program, width, loops, band & -32 if band > _BATCHES else band)
    band, operands = _strided_band(loops), loops.operands(loops.inner.strides)
    cached = min(band, rows) * length <= MAX_CACHED
    return _launch(kernel_for(StridedTile, program, width, operands, cached), loops, band)


def _plan_short(program: Program, width: int, loops: Loops, band: int) -> Run:
    """Plan short rows, with a kernel for their length once that is worth compiling.

    Most programs meet just one short length, so the first is compiled at once. A decoder's row
    passes through them all, and the contiguous schedule serves it with the same bits.
    """
    options, lost = _short_options(program, width, loops), Study.of(program).time_lost
    loss = _LOST_ON_A_CALL + _LOST_ON_A_ROW * loops.rows

    def specialised() -> Run:
        lost[options] = math.inf
        return _launch(kernel_for(ShortTile, program, *options), loops, band)

    contiguous = loops.contiguous or loops.length == 1
    if not (lost and contiguous) or lost.setdefault(options, 0) + loss >= _COMPILE_TIME:
        return specialised()
    current, waits = _plan_contiguous(program, width, loops, band), True

    def run(*operands: Any) -> None:
        nonlocal current, waits
        if waits:
            lost[options] += loss
            if lost[options] >= _COMPILE_TIME:
                current, waits = specialised(), False
        current(*operands)

    return run


def _tile(loops: Loops) -> int:
    return max(TILE, 32 * math.isqrt(loops.rows * loops.length))


def _launch(kernel: Kernel, loops: Loops, band: int) -> Run:
    """Plan tiles that are `band` rows wide, and have enough lines to be worth a call."""
    length, outside = loops.length, loops.outside
    lines = max(_tile(loops) // max(min(band, loops.inner.extent) * length, 1), 1)
    return Plan.of(
        kernel,
        [*outside[:2], Axis(1, loops.along.strides), *outside[2:]],
        (band, lines),
        offsets=[*[0] * len(loops.layouts), length],
        weight=max(length, 1),
        bytes_moved=CACHED_BYTES if _is_large(loops) else 1,
    ).run


def _sums_columns(loops: Loops, summed: Sequence[int], width: int) -> bool:
    """Whether the row kernel itself can sum these results over the rows of a tile."""
    if len(summed) > _MAX_FUSED_SUMS or not loops.rows:
        return False
    fits = loops.contiguous or is_short(loops.length, host_isa().lanes(width))
    return fits and all(loops.roles[i] == "column" and loops.along.strides[i] for i in summed)


def _plan_column_sums(program: Program, width: int, loops: Loops, summed: Sequence[int]) -> Run:
    """Plan a kernel in which each tile sums its rows into a line of its own, then add the lines."""
    length, rows, size = loops.length, loops.inner.extent, width // 8
    short = is_short(length, host_isa().lanes(width))
    band = _tile(loops) // length
    if short:
        band = min(band & -_BATCHES, _PLAIN_ADDITIONS * host_isa().lanes(width))
    else:
        # A tile's line costs as much as a few rows, so long rows get no more tiles than they need.
        tiles = min(max(rows // _ROWS_IN_A_SUM, 2), 2 * _TASKS)
        band = min(max(band, -(-rows // (1 << tiles.bit_length() - 1))), _PLAIN_ADDITIONS)
    tiles, outer = -(-rows // band), loops.outside[:0:-1]
    temporaries = {}
    if tiles > 1 or loops.outside[1].extent > 1 or not length_class(length, host_isa()):
        # The runtime moves an operand by `band` times its stride from one tile to the next.
        pitch = length * size + -length * size % math.lcm(band, 64)
        shape = (*(axis.extent for axis in outer), tiles, length)
        for i in summed:
            strides = (*(axis.strides[i] for axis in outer), 0, loops.along.strides[i])
            own = tuple(n if stride else 1 for n, stride in zip(shape, strides, strict=True))
            layout = loops.layouts[i]
            assert layout is not None
            temporaries[i] = plan_sum(
                width, shape, Layout(own, strides, layout.dtype), pitch // size
            )
            loops = _redirected(loops, i, temporaries[i].layout, pitch // band)
    if not short:
        return with_temporaries(_plan_contiguous(program, width, loops, band), temporaries)
    kernel = kernel_for(ShortTile, program, *_short_options(program, width, loops))
    return with_temporaries(_launch(kernel, loops, band), temporaries)


def _redirected(loops: Loops, operand: int, lines: Layout, inner_stride: int) -> Loops:
    """Return the loops with an operand replaced by `lines`, whose axes are the same loops."""

    def moved(axis: Axis, stride: int) -> Axis:
        return Axis(axis.extent, (*axis.strides[:operand], stride, *axis.strides[operand + 1 :]))

    return loops._replace(
        layouts=[lines if i == operand else x for i, x in enumerate(loops.layouts)],
        along=moved(loops.along, lines.strides[-1]),
        outside=list(map(moved, loops.outside, (inner_stride, *lines.strides[-3::-1]))),
    )


def _strided_band(loops: Loops) -> int:
    """Return as wide a band as still leaves work for several threads."""
    rows, lines = loops.inner.extent, math.prod(axis.extent for axis in loops.outside[1:])
    # Lines whose stride is a large power of two crowd a few of the cache's sets.
    crowding = math.gcd(loops.along.strides[loops.leader], 4096)
    cached = max(rows, crowding) * loops.length <= _NARROW_UP_TO
    if cached and lines < _TASKS and rows < 2 * MAX_BAND:
        return MIN_BAND  # on a wider band, a thread's prefetcher would take its neighbour's lines
    bands = max(-(-rows // MAX_BAND), -(-_TASKS // max(lines, 1)))
    return max(-(-rows // (bands * MIN_BAND)), 1) * MIN_BAND


def _plan_contiguous(program: Program, width: int, loops: Loops, band: int) -> Run:
    longest, operands = length_class(loops.length, host_isa()), loops.operands(loops.along.strides)
    sizes, schedule = item_sizes(loops.layouts), ContiguousTile
    unaligned = [
        loops.length * sizes[i]
        for i in range(len(program.arguments), len(sizes))
        if loops.roles[i] == "element" and loops.inner.strides[i] % 64
    ]
    if longest is None and min(band, loops.inner.extent) == 1:
        return _launch(kernel_for(LoneTile, program, width, operands), loops, band)
    if loops.length >= _SHORTEST_PREFIXED and Study.of(program).has_limit:
        schedule = PrefixTile
    elif max(unaligned, default=0) >= _SHORTEST_ALIGNED and _is_large(loops):
        schedule, unaligned = AligningTile, []
    elif unaligned and loops.rows * loops.row_bytes > CACHED_BYTES and _can_buffer(program, loops):
        schedule, unaligned = BufferedTile, []
    large = _is_large(loops) and not unaligned
    return _launch(kernel_for(schedule, program, width, operands, longest, large), loops, band)


def _can_buffer(program: Program, loops: Loops) -> bool:
    sizes, results = item_sizes(loops.layouts), range(len(program.arguments), len(loops.layouts))
    return loops.length <= MAX_BUFFERED and all(
        loops.along.strides[i] == sizes[i] and loops.inner.strides[i] == sizes[i] * loops.length
        for i in results
        if loops.roles[i] == "element"
    )


def _is_large(loops: Loops) -> bool:
    """Whether non-temporal stores pay. They do sooner here than in an elementwise kernel."""
    return 4 * loops.rows * loops.row_bytes > 3 * CACHED_BYTES


def _short_options(program: Program, width: int, loops: Loops) -> tuple[Hashable, ...]:
    length, passes = loops.length, len(Study.of(program).reducing)
    rows = loops.inner.extent if loops.outside[1].extent > 1 else None
    groups = groups_for(passes, host_isa(), width, length, rows)
    strides = [
        *zip(item_sizes(loops.layouts), loops.inner.strides, loops.along.strides, strict=False)
    ]
    kinds = tuple(_arrangement(*own, length) for own in strides)
    steps = [
        along if kind in ("packed", "apart") or role == "column" else across
        for kind, role, (_, across, along) in zip(kinds, loops.roles, strides, strict=True)
    ]
    return width, loops.operands(steps), length, kinds, groups


def _arrangement(size: int, across: int, along: int, length: int) -> Arrangement:
    if length == 1 or along == 0:
        return "single"
    if across == length * along:
        return "packed"
    return "apart" if abs(along) == size and abs(across) not in (0, size) else "across"
