"""Prints any program as plain loops over one row: one for each pass, and one for the results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from nonlin.codegen.text.rewrites import lower_for
from nonlin.codegen.text.writer import Scope, Writer
from nonlin.expr import ops
from nonlin.expr.graph import Expr
from nonlin.expr.passes import Pass, Passes
from nonlin.expr.reductions import REDUCTIONS, Reduction
from nonlin.expr.walk import ordered

_LANES = 32  # partial results of a reduction, which a C compiler can keep in vector registers
_SHORT = 4 * _LANES  # a row that is known to be shorter gains nothing from them

Element: TypeAlias = Callable[[str], str]
"""Gives the text of an array's element, from the text of its index."""

Source: TypeAlias = Element | str | float
"""An array, or one value for the whole row as text or as a number."""


class Destination(NamedTuple):
    """Where a result goes: into an array, or with a `place` that is text, into one variable."""

    value: Expr
    place: Element | str
    operator: str = "="


def write_row(
    writer: Writer,
    label: str,
    length: int | str,
    sources: Mapping[Expr, Source],
    destinations: Sequence[Destination],
) -> None:
    """Write the loops for a row of `length` elements. Each loop's label starts with `label`.

    An element is stored only after its last read, so a destination may be one of the sources.
    """
    roots = lower_for(writer.dialect, [each.value for each in destinations])
    row = _Row(writer, length, sources, roots)
    for number, each in enumerate(Passes.of(roots, row.arrays).reducing, 1):
        row.reduce(each, f"{label}_pass{number}")
    pairs = list(zip(roots, destinations, strict=True))
    if stored := [(root, each) for root, each in pairs if callable(each.place)]:
        with writer.loop(0, length, label=f"{label}_loop") as i:
            _store(writer, stored, row.scope_at(i, [root for root, _ in stored]), i)
    _store(writer, [(root, each) for root, each in pairs if not callable(each.place)], row.known)


def _store(
    writer: Writer, results: Sequence[tuple[Expr, Destination]], scope: Scope, index: str = ""
) -> None:
    values = writer.compute([root for root, _ in results], scope)
    for (_, (_, place, operator)), value in zip(results, values, strict=True):
        writer.line(f"{place(index) if callable(place) else place} {operator} {value};")


class _Row:
    def __init__(
        self,
        writer: Writer,
        length: int | str,
        sources: Mapping[Expr, Source],
        roots: Sequence[Expr],
    ) -> None:
        self.writer, self.length = writer, length
        self.arrays = {leaf: x for leaf, x in sources.items() if callable(x)}
        numbers = {leaf: x for leaf, x in sources.items() if not callable(x)}
        numbers[ops.LENGTH] = writer.cast("float", length)
        self.known: Scope = {}  # the values that are the same all along the row
        for leaf in ordered(roots):
            if (x := numbers.get(leaf)) is not None:
                self.known[leaf] = writer.let(
                    "float", x if isinstance(x, str) else writer.literal(x)
                )

    def scope_at(self, index: str, roots: Sequence[Expr]) -> Scope:
        """Load the elements that `roots` read."""
        scope = dict(self.known)
        for leaf in ordered(roots, self.known):
            if leaf in self.arrays:
                scope[leaf] = self.writer.let("float", self.arrays[leaf](index))
            elif leaf is ops.POSITION:
                scope[leaf] = self.writer.let("float", self.writer.cast("float", index))
        return scope

    def reduce(self, each: Pass, label: str) -> None:
        writer, kinds = self.writer, [REDUCTIONS[reduction.op] for reduction in each.reductions]
        totals = [[writer.var("float", writer.literal(x)) for x in k.empty_state] for k in kinds]
        if writer.dialect.shader or (isinstance(self.length, int) and self.length < _SHORT):
            with writer.loop(0, self.length, label=label) as i:
                self._absorb(kinds, totals, self._terms(each, i))
        else:
            self._reduce_in_lanes(each, label, kinds, totals)
        self.known.update({x: state[0] for x, state in zip(each.reductions, totals, strict=True)})
        writer.compute(each.carried, self.known)

    def _reduce_in_lanes(
        self, each: Pass, label: str, kinds: Sequence[Reduction], totals: Sequence[Sequence[str]]
    ) -> None:
        writer, n = self.writer, self.length
        lanes = [[writer.array(_LANES) for _ in state] for state in totals]
        with writer.loop(0, _LANES, label=f"{label}_clear") as j:
            for kind, state in zip(kinds, lanes, strict=True):
                for name, start in zip(state, kind.empty_state, strict=True):
                    writer.line(f"{name}[{j}] = {writer.literal(start)};")
        with writer.loop(0, n, _LANES, label=f"{label}_blocks") as i:
            count = writer.let("index", f"{n} - {i} < {_LANES} ? {n} - {i} : {_LANES}")
            with writer.loop(0, count, label=f"{label}_lanes") as j:
                states = [[f"{name}[{j}]" for name in state] for state in lanes]
                self._absorb(kinds, states, self._terms(each, f"{i} + {j}"))
        used = writer.let("index", f"{n} < {_LANES} ? {n} : {_LANES}")
        with writer.loop(0, used, label=f"{label}_gather") as j:
            self._absorb(kinds, totals, [f"{state[0]}[{j}]" for state in lanes])

    def _terms(self, each: Pass, index: str) -> list[str]:
        return self.writer.compute(each.terms, self.scope_at(index, each.terms))

    def _absorb(
        self, kinds: Sequence[Reduction], states: Sequence[Sequence[str]], terms: Sequence[str]
    ) -> None:
        for kind, state, term in zip(kinds, states, terms, strict=True):
            new = self.writer.apply(
                lambda *values, kind=kind: kind.absorb(values[:-1], values[-1]),
                "float",
                *state,
                term,
            )
            self.writer.line(*(f"{x} = {value};" for x, value in zip(state, new, strict=True)))
