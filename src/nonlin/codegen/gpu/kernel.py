"""The loop schedule of any program on a GPU: a sweep along the row for each level of reductions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

from nonlin.codegen.gpu.languages import Language
from nonlin.codegen.gpu.packet import Packet
from nonlin.codegen.gpu.row import Row
from nonlin.codegen.gpu.schedule import Kernel, Schedule
from nonlin.codegen.gpu.sweeps import Sweeps
from nonlin.codegen.gpu.totals import Total
from nonlin.codegen.text.rewrites import lower_for
from nonlin.codegen.text.writer import Scope
from nonlin.expr.graph import Expr
from nonlin.expr.program import RANDOM, Program
from nonlin.expr.walk import ordered


@lru_cache(maxsize=1024)
def kernel_for(language: type[Language], program: Program, schedule: Schedule) -> Kernel:
    written = language(schedule, len(program.arguments))
    _Body(written, program).write()
    return written.kernel()


class _Body:
    def __init__(self, language: Language, program: Program) -> None:
        self._language, self._program = language, program
        self._writer, self._schedule = language.writer, language.schedule
        self._roots = lower_for(self._writer.dialect, program.results)
        self._row = Row(language, len(program.arguments))
        scalars = self._scalars()
        rows = 1 if self._schedule.across else self._schedule.packet
        self._of_rows = [dict(scalars) for _ in range(rows)]
        self._resident: list[tuple[Packet, list[Scope]]] = []

    def write(self) -> None:
        sweeps = Sweeps.of(self._roots)
        for stage, results in sweeps.passes:
            self._sweep(stage.reductions, results)
            for scope in self._of_rows:
                self._writer.compute(stage.carried, scope)
        if sweeps.of_rows:
            with self._writer.block(f"if ({self._row.lane} == 0)"):
                packet = self._row.own_packet()
                self._load([self._roots[i] for i in sweeps.of_rows], packet, self._of_rows)
                self._store(sweeps.of_rows, packet, self._of_rows)

    def _scalars(self) -> Scope:
        writer, program = self._writer, self._program
        scope = {leaf: writer.let("float", writer.literal(v)) for leaf, v in program.fixed.items()}
        for i, leaf in enumerate(program.arguments):
            if self._schedule.accesses[i].walk == "number":
                scope[leaf] = self._language.word(f"number{i}", "float")
        return scope

    def _sweep(self, reductions: Sequence[Expr], results: Sequence[int]) -> None:
        long, rows = not self._schedule.resident, len(self._of_rows)
        totals = [[Total(self._language, r.op, long=long) for _ in range(rows)] for r in reductions]
        terms = [reduction.args[0] for reduction in reductions]
        for packet, scopes in self._packets([*terms, *(self._roots[i] for i in results)]):
            for term, each_row in zip(terms, totals, strict=True):
                values = [self._writer.compute([term], scope)[0] for scope in scopes]
                for row, total in enumerate(each_row):
                    total.add(values[row::rows], packet.valid[row::rows])
            self._store(results, packet, scopes)
        for reduction, each_row in zip(reductions, totals, strict=True):
            for scope, total in zip(self._of_rows, each_row, strict=True):
                scope[reduction] = total.of_row()

    def _packets(self, roots: Sequence[Expr]) -> Iterator[tuple[Packet, list[Scope]]]:
        """The thread's packets, each with a scope for every element that has what `roots` read."""
        schedule, row = self._schedule, self._row
        if schedule.resident:
            self._resident = self._resident or [
                self._loaded(self._roots, row.step(step)) for step in range(schedule.resident)
            ]
            for packet, scopes in self._resident:
                for j, scope in enumerate(scopes):
                    scope.update(self._of_rows[j % len(self._of_rows)])
                yield packet, scopes
            return
        start = f"{row.part} * {schedule.lanes} + {row.lane}"
        step = f"{row.parts} * {schedule.lanes}"
        with self._writer.loop(start, row.columns, step) as column:
            yield self._loaded(roots, row.packet(column))

    def _loaded(self, roots: Sequence[Expr], packet: Packet) -> tuple[Packet, list[Scope]]:
        rows = self._of_rows
        scopes = [dict(rows[j % len(rows)]) for j in range(packet.size)]
        self._load(roots, packet, scopes)
        return packet, scopes

    def _load(self, roots: Sequence[Expr], packet: Packet, scopes: Sequence[Scope]) -> None:
        needed = set(ordered(roots, scopes[0]))
        for i, leaf in enumerate(self._program.arguments):
            if leaf in needed:
                storage = packet.storage(i)
                for scope, item in zip(scopes, packet.load(i), strict=True):
                    scope[leaf] = storage.decode(item)
        if RANDOM in needed:
            for scope, word in zip(scopes, packet.draw(), strict=True):
                scope[RANDOM] = word

    def _store(self, results: Sequence[int], packet: Packet, scopes: Sequence[Scope]) -> None:
        for i in results:
            values = [self._writer.compute([self._roots[i]], scope)[0] for scope in scopes]
            packet.store(len(self._program.arguments) + i, values)
