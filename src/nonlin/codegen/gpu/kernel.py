"""Writes the kernel of any program: a pass along the row for each level of its reductions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nonlin.approx.lowering import lower_both_ways
from nonlin.codegen.gpu.languages import Language
from nonlin.codegen.gpu.packet import Packet
from nonlin.codegen.gpu.row import Row
from nonlin.codegen.gpu.schedule import Kernel, Schedule
from nonlin.codegen.gpu.totals import Total
from nonlin.codegen.text.rewrites import adapt
from nonlin.codegen.text.writer import Scope
from nonlin.expr.graph import Expr
from nonlin.expr.loops import Loop, rolled_up
from nonlin.expr.passes import Pass
from nonlin.expr.program import RANDOM, Program
from nonlin.expr.reductions import REDUCTIONS
from nonlin.expr.walk import ordered


def write_kernel(language: type[Language], program: Program, schedule: Schedule) -> Kernel:
    """Return the kernel of a program whose arguments include any `LENGTH` and `POSITION`."""
    written = language(schedule, program)
    (_RowBody if schedule.reduced else _ElementwiseBody)(written, program).write()
    return written.kernel()


class _Body:
    """What both kinds of kernel do: load a packet's arguments, and store its results."""

    def __init__(self, language: Language, program: Program) -> None:
        self._language, self._leaves = language, program.arguments
        self._writer, self._schedule = writer, schedule = language.writer, language.schedule
        self._lowered = lower_both_ways(program.results, writer.dialect.target)
        self._roots = adapt(writer.dialect, self._lowered.general)
        self._row = Row(language, program.arguments)
        self._numbers = {
            x: writer.let("float", writer.literal(v)) for x, v in program.fixed.items()
        }
        for i, leaf in enumerate(program.arguments):
            if schedule.accesses[i].walk == "number":
                self._numbers[leaf] = language.word(f"number{i}", "float")

    def _load(self, roots: Sequence[Expr], packets: Sequence[tuple[Packet, list[Scope]]]) -> None:
        """Add the leaves that `roots` still need to the scope of each element of the packets."""
        needed = set(ordered(roots, packets[0][1][0]))
        pending = [
            (leaf, scopes, packet.load(i))
            for packet, scopes in packets
            for i, leaf in enumerate(self._leaves)
            if leaf in needed
        ]
        if RANDOM in needed:
            pending += [(RANDOM, scopes, packet.draw) for packet, scopes in packets]
        for leaf, scopes, values in pending:
            for scope, value in zip(scopes, values(), strict=True):
                scope[leaf] = value

    def _store(self, results: dict[int, Expr], packet: Packet, scopes: Sequence[Scope]) -> None:
        for i, root in results.items():
            values = [self._writer.compute([root], scope)[0] for scope in scopes]
            packet.store(len(self._leaves) + i, values)


class _ElementwiseBody(_Body):
    """A thread computes its packet in the quick form, which holds for all usual values.

    A packet with an unusual value, or one that sticks out of its loop, is left to a loop that takes
    one element at a time in the general form. So one kernel serves every length.
    """

    def write(self) -> None:
        writer, row, size = self._writer, self._row, self._schedule.packet
        left = writer.let("index", f"{row.if_live(self._language.word('kept0'))} - {row.first}")
        packet = Packet(self._language, row.own_packet().places, "kept0", size)
        if size > 1:
            with writer.block(f"if ({left} >= {size})"):
                self._finish_if_usual(packet)
        count = writer.select("index", f"{left} < {size}", left, size)
        writer.line(*self._language.keep_rolled)
        with writer.loop(0, count) as offset:
            element = packet.element(offset)
            self._store(dict(enumerate(self._roots)), element, self._loaded(self._roots, element))

    def _finish_if_usual(self, packet: Packet) -> None:
        writer, (_, usual, conditions) = self._writer, self._lowered
        if writer.dialect.shader:  # its driver may reorder each form differently
            usual, conditions = self._lowered.general, []
        usual, conditions = adapt(writer.dialect, usual), adapt(writer.dialect, conditions)
        scopes = self._loaded([*usual, *conditions], packet)
        holds = [name for scope in scopes for name in writer.compute(conditions, scope)]
        with writer.block(f"if ({' & '.join(holds)})" if holds else ""):
            self._store(dict(enumerate(usual)), packet, scopes)
            writer.line("return;")

    def _loaded(self, roots: Sequence[Expr], packet: Packet) -> list[Scope]:
        scopes = [dict(self._numbers) for _ in range(packet.size)]
        self._load(roots, [(packet, scopes)])
        return scopes


class _RowBody(_Body):
    """Only the last pass stores elements, so a result may overwrite an argument."""

    def write(self) -> None:
        accesses, count = self._schedule.accesses, len(self._leaves)
        of_rows = [leaf for i, leaf in enumerate(self._leaves) if accesses[i].per_row]
        passes, loops = rolled_up(self._roots, {*self._leaves, RANDOM} - {*of_rows})
        self._per_element = passes.per_element
        own = self._row.own_packet()
        self._rows = [dict(self._numbers) for _ in range(own.size)]
        self._load(of_rows, [(own, self._rows)])
        self._resident: list[tuple[Packet, list[Scope]]] = []

        per_row = {i: x for i, x in enumerate(passes.roots) if accesses[count + i].per_row}
        stored = {i: x for i, x in enumerate(passes.roots) if i not in per_row}
        waits = passes.wait_for_last([*stored.values()]) or passes.reducing[-1] in loops
        for each in passes.reducing:
            if each in loops:
                self._write_loop(each, loops[each])
            else:
                self._write_pass(
                    each.reductions, {} if waits or each is not passes.reducing[-1] else stored
                )
        if stored and waits:
            self._write_pass((), stored)
        if per_row:
            with self._writer.block(f"if ({self._row.leads})"):
                self._store(per_row, own, self._rows)

    def _write_loop(self, repeated: Pass, loop: Loop) -> None:
        """Repeat a pass until it changes no row of the group, all of which share its barriers."""
        writer, rows, resident = self._writer, self._rows, self._resident
        states = [
            {x: writer.var(x.type, *writer.compute([x], row)) for x in loop.state} for row in rows
        ]
        self._rows = [row | state for row, state in zip(rows, states, strict=True)]
        self._resident = [(packet, [*map(dict, scopes)]) for packet, scopes in resident]
        writer.line(*self._language.keep_rolled)
        with writer.loop(0, loop.steps):
            self._write_pass(repeated.reductions, {})
            updates = [
                (state[old], writer.let(new.type, *writer.compute([new], row)))
                for row, state in zip(self._rows, states, strict=True)
                for old, new in loop.state.items()
            ]
            changed = writer.let("bool", " || ".join(f"{old} != {new}" for old, new in updates))
            writer.line(*(f"{old} = {new};" for old, new in updates))
            writer.line(f"if (!{self._language.any_in_group(changed)}) {{ break; }}")
        self._rows, self._resident = rows, resident
        for row, state in zip(rows, states, strict=True):
            row.update({new: state[old] for old, new in loop.state.items()})

    def _write_pass(self, reductions: Sequence[Expr], results: dict[int, Expr]) -> None:
        language, writer, rows = self._language, self._writer, self._rows
        terms = [reduction.args[0] for reduction in reductions]
        roots = [*terms, *results.values()]
        invariant = [x for x in ordered(roots, rows[0]) if x not in self._per_element]
        for scope in rows:
            writer.compute(invariant, scope)
        totals = [[Total(language, REDUCTIONS[x.op]) for _ in rows] for x in reductions]
        for packet, scopes in self._packets(roots):
            for term, of_each_row in zip(terms, totals, strict=True):
                values = [writer.compute([term], scope)[0] for scope in scopes]
                for row, total in enumerate(of_each_row):
                    total.add(packet, values[row :: len(rows)])
            self._store(results, packet, scopes)
        for reduction, of_each_row in zip(reductions, totals, strict=True):
            for scope, total in zip(rows, of_each_row, strict=True):
                scope[reduction] = total.of_row()

    def _packets(self, roots: Sequence[Expr]) -> Iterator[tuple[Packet, list[Scope]]]:
        """Yield the thread's packets, with a scope for each element that holds what `roots` read.

        A resident row keeps its scopes from pass to pass. Its first pass starts all loads at once.
        Later passes load what they add, such as a weight, packet by packet, to save registers.
        """
        fresh = ((x, [Scope() for _ in range(x.size)]) for x in self._row.packets())
        if self._schedule.resident and not self._resident:
            self._resident = [self._with_rows(*each) for each in fresh]
            self._load(roots, self._resident)
        for each in self._resident or fresh:
            self._load(roots, [self._with_rows(*each)])
            yield each

    def _with_rows(self, packet: Packet, scopes: list[Scope]) -> tuple[Packet, list[Scope]]:
        for j, scope in enumerate(scopes):
            scope.update(self._rows[j % len(self._rows)])
        return packet, scopes
