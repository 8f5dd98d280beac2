"""Reductions: first within a thread, and then across the lanes that share a row."""

from __future__ import annotations

from collections.abc import Sequence

from nonlin.approx.floats import bits, from_bits
from nonlin.codegen.gpu.languages import Language
from nonlin.codegen.gpu.packet import Packet
from nonlin.expr.graph import Expr
from nonlin.expr.reductions import Reduction


class Total:
    """One reduction of one row. Where a lane loops over many packets, a sum is compensated."""

    def __init__(self, language: Language, reduction: Reduction) -> None:
        self._language, self._writer, self._reduction = language, language.writer, reduction
        start = reduction.empty_state[: 1 if language.schedule.resident else None]
        self._state = [self._writer.var("float", self._writer.literal(x)) for x in start]

    def add(self, packet: Packet, terms: Sequence[str]) -> None:
        """Take in the terms that `packet` holds of this row."""
        writer = self._writer
        if self._reduction.compensated:  # a sum by pairs has less error than one in sequence
            terms = [self._by_pairs(terms)]
        state = self._state
        for term in terms:
            state = self._absorb(state, term)
        for old, new in zip(self._state, state, strict=True):
            writer.line(f"{old} = {writer.select('float', packet.valid or 'true', new, old)};")

    def of_row(self) -> str:
        """Combine the lanes' results. Every lane of the row gets the same bits."""
        identity = self._writer.literal(self._reduction.identity)
        self._language.combine_lanes(self._state[0], self._combine, identity)
        return self._state[0]

    def _absorb(self, state: Sequence[str], term: str) -> list[str]:
        writer, absorb = self._writer, self._reduction.absorb
        if len(state) == 1:
            return [self._combine(state[0], term)]
        if not writer.dialect.shader:
            return writer.apply(lambda x, *state: absorb(state, x), "float", term, *state)

        def in_shader(zero: Expr, x: Expr, *state: Expr) -> list[Expr]:
            """The driver cannot know that `zero` changes no bit, so it cannot cancel terms."""
            return absorb(state, x, lambda y: from_bits(bits(y) ^ bits(zero)))

        return writer.apply(in_shader, "float", self._language.word("zero", "float"), term, *state)

    def _by_pairs(self, values: Sequence[str]) -> str:
        half = len(values) // 2
        if not half:
            return values[0]
        return self._combine(self._by_pairs(values[:half]), self._by_pairs(values[half:]))

    def _combine(self, a: str, b: str) -> str:
        return self._writer.apply(lambda x, y: [self._reduction.combine(x, y)], "float", a, b)[0]
