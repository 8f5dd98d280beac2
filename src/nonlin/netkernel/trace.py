"""Records what a network does to a row, as operations on symbolic matrices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nonlin.backends.cpu.jit import host_isa
from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Passes
from nonlin.expr.program import Program
from nonlin.expr.walk import ordered
from nonlin.netkernel import products, programs, transfers
from nonlin.netkernel.operands import Ids, Rows, Setting, Shared, Total, UntraceableError
from nonlin.netkernel.programs import Argument, Kind
from nonlin.netkernel.steps import Block, Panel, Step
from nonlin.netkernel.updates import ALIGNMENT, Update

_X = ops.input("x")
_COPY = Program("copy", (_X,), (_X,))

# Rough costs of one element, in vector instructions. They only decide how many threads to use.
_MOVE, _DRAW, _OPERATION = 6, 40, 5
_INSTRUCTIONS_PER_NANOSECOND = 7


class Operation(NamedTuple):
    """`plan(panel, *arguments)` gives its steps. One that writes no rows is always run."""

    plan: Callable[..., Iterable[Step]]
    arguments: tuple[Any, ...]
    reads: Sequence[Rows]
    writes: Sequence[Rows]
    instructions: int  # for one vector of rows


class Trace:
    """A network's work, from which a `Kernel` is made.

    `input`, `ids`, `shared`, `output`, `total` and `settings` each declare the call's next operand.

    The rows may come in groups of equal size, such as the queries of one attention head. A trace
    with a `grouped` or `repeated` operand has groups, and then all its totals must be `grouped`.
    """

    def __init__(self, dtype: Any) -> None:
        self.dtype = np.dtype(dtype)
        if self.dtype not in (np.float32, np.float64):
            raise UntraceableError(f"the network kernel has float32 and float64, not {self.dtype}")
        self.panel = Panel(host_isa(), 8 * self.dtype.itemsize)
        self.operations: list[Operation] = []
        self.updates: list[tuple[Total, Update]] = []
        self.row_updates: list[tuple[Sequence[tuple[Ids, Rows]], Update]] = []
        self.group_steps: dict[int, tuple[int, int]] = {}
        """By slot: the bytes that an operand moves for each group, and for each row of a group."""
        self.total_size = 0
        self.suits_single_rows = True
        self.operands = 0
        self._words: dict[tuple[int, int], Rows] = {}
        self._written: set[Total] = set()

    def rows(self, columns: int) -> Rows:
        """Make a scratch matrix."""
        return Rows.new(columns)

    def input(self, columns: int, *, repeated: bool = False) -> Rows:
        """Declare a matrix in C order, with a row for each row of the call.

        A `repeated` one has the rows of one group, which every group reads.
        """
        out, slot = Rows.new(columns), self._slot()
        if repeated:
            self.group_steps[slot] = 0, -columns * self.panel.size
        self._add(transfers.load, (slot, None, 0, out), [], [out], _MOVE * columns)
        return out

    def keep(self, x: Rows) -> None:
        """Declare an array that receives `x` in the kernel's own layout, for `kept` to read.

        It has `x.columns` numbers for each row, with the rows rounded up to `panel.rows`. This is
        quicker than `output`, but does not work with groups or batches.
        """
        self.suits_single_rows = False
        self._add(transfers.copy_panels, (x, self._slot(), False), [x], [], 2 * x.columns)

    def kept(self, columns: int) -> Rows:
        """Declare an array that `keep` wrote."""
        self.suits_single_rows, out = False, Rows.new(columns)
        self._add(transfers.copy_panels, (out, self._slot(), True), [], [out], 2 * columns)
        return out

    def ids(self) -> Ids:
        """Declare an int64 for each row of the call. One out of range picks the last row."""
        return Ids(self._slot())

    def shared(self, shape: Sequence[int], *, grouped: bool = False) -> Shared:
        """Declare an array in C order that all rows read: a weight, a bias or a parameter.

        A `grouped` one has a leading axis beyond `shape`, and each row reads its own group's part.
        """
        shared = Shared(self._slot(), tuple(shape))
        if grouped:
            self.group_steps[shared.slot] = shared.size * self.panel.size, 0
        return shared

    def output(self, x: Rows) -> None:
        """Declare a matrix in C order that receives `x`, as it is at this point."""
        self._add(transfers.store, (x, self._slot(), Block.FIRST), [x], [], _MOVE * x.columns)

    def total(self, shape: Sequence[int], *, grouped: bool = False) -> Total:
        """Declare an array in C order that receives a sum over the rows, or one for each group."""
        self.output_sum(total := self.sum(shape), grouped=grouped)
        return total

    def output_sum(self, total: Total, *, grouped: bool = False) -> None:
        """Declare an array in C order that receives a sum."""
        result = self.shared(total.shape, grouped=grouped)
        self.updates.append((total, Update(_COPY, (), (), [result])))

    def sum(self, shape: Sequence[int]) -> Total:
        """Make a sum over the rows of a batch, for `update` or `output_sum`."""
        total = Total(self.total_size, tuple(shape))
        self.total_size += total.size + -total.size % ALIGNMENT
        self.suits_single_rows = False
        return total

    def settings(self, columns: int) -> list[Setting]:
        """Declare a float64 matrix in C order, with a row of numbers for each batch."""
        slot = self._slot()
        return [Setting(slot, column, columns) for column in range(columns)]

    def matmul(self, a: Any, b: Any, out: Any) -> None:
        """Record `out = rows @ shared`, or `total += rows.T @ rows`."""
        kinds = [(type(x), getattr(x, "transposed", False)) for x in (a, b, out)]
        fits = len(b.shape) == 2 and (a.shape, out.shape[1:]) == (
            (out.shape[0], b.shape[0]),
            b.shape[1:],
        )
        if fits and kinds[0] == kinds[2] == (Rows, False) and isinstance(b, Shared):
            if a.buffer is out.buffer:
                raise UntraceableError("a product cannot overwrite its own operand")
            self.suits_single_rows &= not b.transposed
            self._add(products.multiply, (a, b, out), [a], [out], b.size)
        elif fits and kinds == [(Rows, True), (Rows, False), (Total, False)]:
            self._sum_products(a.T, b, out)
        else:
            raise UntraceableError(f"the network kernel has no product {a} @ {b} = {out}")

    def gather(self, table: Shared, ids: Ids, out: Rows) -> None:
        """Record `out = table[ids]`."""
        kinds = tuple(map(type, (table, ids, out)))
        if kinds != (Shared, Ids, Rows) or table.transposed or table.shape[1:] != out.shape[1:]:
            raise UntraceableError("the network kernel gathers only the rows of a shared table")
        given = (table.slot, ids, table.shape[0], out)
        self._add(transfers.load, given, [], [out], _MOVE * out.columns)

    def as_floats(self, ids: Ids) -> Rows:
        """Return ids as a matrix of one column."""
        out = Rows.new(1)
        self._add(transfers.load_ids, (ids, out), [], [out], 2 * self.panel.lanes)
        return out

    def copy(self, source: Rows, out: Rows) -> None:
        self.run(_COPY, [source], [out])

    def run(
        self,
        program: Program,
        arguments: Sequence[Argument],
        results: Sequence[Rows | Total],
        seed: int | None = None,
    ) -> None:
        """Record a program, elementwise or along rows. A result may be one of the arguments.

        Operands broadcast, and a result that is smaller than the whole is summed to. The program's
        random words come from `seed`, plus the call's seed, plus the number of the batch.
        """
        columns = _columns(program, arguments, results)
        arguments = [*arguments, *([] if seed is None else [self._random_words(seed, columns)])]
        stored: dict[int, tuple[int, Kind, Rows]] = {}
        holders: dict[tuple[Expr, Kind], Rows] = {
            (leaf, "element"): x
            for leaf, x in zip(program.arguments, arguments, strict=False)
            if isinstance(x, Rows) and x.columns == columns and x not in results
        }
        sums = []
        for i in sorted(range(len(results)), key=lambda i: isinstance(results[i], Total)):
            result, expr = results[i], program.results[i]
            kind = "element" if result.shape[-1:] == (columns,) else _narrow(program, arguments, i)
            if isinstance(result, Rows):
                stored[i], holders[expr, kind] = (i, kind, result), result
                continue
            if (expr, kind) not in holders:  # a bias's gradient is often stored already
                holders[expr, kind] = Rows.new(result.size)
                stored[i] = (i, kind, holders[expr, kind])
            sums.append((holders[expr, kind], result))
        if wanted := list(stored.values()):
            reads = [x for x in arguments if isinstance(x, Rows)]
            work = _OPERATION * columns * sum(bool(e.args) for e in ordered(program.results))
            given = (program, arguments, wanted, columns)
            self._add(programs.run, given, reads, [result for *_, result in wanted], work)
        for x, total in sums:
            first = self._is_first_write(total)
            self._add(products.sum_rows, (x, None, total, first), [x], [], _MOVE * x.columns)

    def check(self, x: Rows) -> None:
        """Stop before a batch's updates, if `x` has an element that is NaN or infinite."""
        self._add(transfers.check, (x,), [x], [], 2 * x.columns)

    def update(
        self, program: Program, total: Total, arrays: Sequence[Shared], settings: Sequence[Setting]
    ) -> None:
        """After each batch, set `arrays = program(total, *arrays, *settings)`."""
        self.updates.append((total, Update(program, arrays, settings, arrays)))

    def update_rows(
        self,
        program: Program,
        uses: Sequence[tuple[Ids, Rows]],
        arrays: Sequence[Shared],
        settings: Sequence[Setting],
    ) -> None:
        """Like `update`, for only those rows of `arrays` that the batch's ids pick.

        Each of `uses` is some ids and a matrix. A picked row's total is the sum of the rows of
        those matrices, as they are at the end of the trace, whose id picks it.
        """
        self.suits_single_rows = False
        self.row_updates.append((uses, Update(program, arrays, settings, arrays)))

    def live_operations(self) -> list[Operation]:
        """Return the operations whose results are used."""
        needed = {x.buffer for uses, _ in self.row_updates for _, x in uses}
        live = []
        for operation in reversed(self.operations):
            if not operation.writes or any(x.buffer in needed for x in operation.writes):
                needed.update(x.buffer for x in operation.reads)
                live.append(operation)
        return live[::-1]

    @cached_property
    def nanoseconds(self) -> float:
        """About how long one row of the finished trace takes on one thread."""
        instructions = sum(operation.instructions for operation in self.live_operations())
        return (instructions + 1) / self.panel.lanes / _INSTRUCTIONS_PER_NANOSECOND

    def _slot(self) -> int:
        self.operands += 1
        return self.operands - 1

    def _add(self, *fields: Any) -> None:
        self.operations.append(Operation(*fields))

    def _sum_products(self, x: Rows, y: Rows, total: Total) -> None:
        first = self._is_first_write(total)
        if 4 * y.columns <= self.panel.lanes:  # its rows would leave most of a vector empty
            self._add(products.sum_rows, (x, y, total, first), [x, y], [], _MOVE * total.size)
            return
        turned = self._padded(y.columns)
        self._add(transfers.turn, (y, turned), [y], [turned], _MOVE * y.columns)
        self._add(products.sum_products, (x, turned, total, first), [x, turned], [], total.size)

    def _is_first_write(self, total: Total) -> bool:
        first = total not in self._written
        self._written.add(total)
        return first

    def _padded(self, columns: int) -> Rows:
        return Rows.new(columns + -columns % self.panel.lanes)[:, :columns]

    def _random_words(self, seed: int, columns: int) -> Rows:
        """The backward pass finds the words that the forward pass drew."""
        if (seed, columns) not in self._words:
            out = self._words[seed, columns] = self._padded(columns)
            spare = Rows.new(transfers.spare_columns(self.panel, columns))
            self._add(transfers.draw, (seed, spare, out), [], [out, spare], _DRAW * columns)
            self.suits_single_rows = False
        return self._words[seed, columns]


def _columns(program: Program, arguments: Sequence[Any], results: Sequence[Any]) -> int:
    """The length of a program's rows, if its operands fit it and each other."""
    if (len(arguments), len(results)) != (len(program.arguments), len(program.results)):
        raise UntraceableError(
            f"{program.name} takes {len(program.arguments)} arguments, and gives "
            f"{len(program.results)} results"
        )
    widths = {1}
    for operands, kinds in ((arguments, (Rows, Shared, float)), (results, (Rows, Total))):
        for x in operands:
            shape = getattr(x, "shape", ()) or (1,)
            one_row = not x.transposed if isinstance(x, Rows) else shape[:-1] in ((), (1,))
            if not (isinstance(x, kinds) and one_row):
                raise UntraceableError(f"the network kernel cannot give {x} to {program.name}")
            widths.add(shape[-1])
    if len(widths) > 2:
        raise UntraceableError(f"the operands of {program.name} have widths {sorted(widths)}")
    return max(widths)


def _narrow(program: Program, arguments: Sequence[Argument], position: int) -> Kind:
    """Whether a result of one column is a row program's value for the row, or is to be summed."""
    if position in program.gradient_of or not program.reads_rows:
        return "sum"
    pairs = zip(program.arguments, arguments, strict=False)
    varying = {leaf for leaf, x in pairs if getattr(x, "shape", ())[-1:] > (1,)}
    result = program.results[position]
    return "sum" if result in Passes.of([result], varying).per_element else "row"
