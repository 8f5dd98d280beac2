"""Reductions: within a thread, and then across the threads that share a row."""

from __future__ import annotations

from collections.abc import Sequence

from nonlin.approx.floats import bits, from_bits
from nonlin.codegen.gpu.languages import Language
from nonlin.codegen.text.reductions import COMBINE, EMPTY, compensated_add
from nonlin.expr.graph import Expr

_RADIX = 32  # values that a thread gathers between two barriers


class Total:
    """One reduction of one row. A `long` sum carries its rounding error along."""

    def __init__(self, language: Language, op: str, *, long: bool) -> None:
        self._language, self._writer = language, language.writer
        self._combine, self._nothing = COMBINE[op], self._writer.literal(EMPTY[op])
        self._value = self._writer.var("float", self._nothing)
        self._excess = long and op == "row_sum" and self._writer.var("float", self._nothing)

    def add(self, values: Sequence[str], valid: Sequence[str]) -> None:
        writer = self._writer
        if len(set(valid)) == 1:
            values, valid = [self._tree(values)], valid[:1]
        pairs = zip(valid, values, strict=True)
        step = self._tree([writer.select("float", c, x, self._nothing) for c, x in pairs])
        if not self._excess:
            writer.line(f"{self._value} = {self._tree([self._value, step])};")
            return
        if writer.dialect.shader:
            zero = self._language.word("zero", "float")
            total, excess = writer.apply(
                _add_in_shader, "float", self._value, self._excess, step, zero
            )
        else:
            total, excess = writer.apply(compensated_add, "float", self._value, self._excess, step)
        writer.line(f"{self._excess} = {excess};", f"{self._value} = {total};")

    def of_row(self) -> str:
        """Every lane of the row gets this."""
        language, schedule, value = self._language, self._language.schedule, self._value
        distance, left = 1 if schedule.across else schedule.rows_per_group, schedule.lanes
        while left > 1:
            if distance < language.warp:
                radix, values = 2, [value, language.shuffle(value, distance)]
            else:
                radix = min(left, _RADIX)
                values = self._gather(value, distance, radix)
            value, distance, left = self._tree(values), distance * radix, left // radix
        return value

    def _gather(self, value: str, distance: int, count: int) -> list[str]:
        writer, barrier = self._writer, self._language.barrier
        writer.line(f"exchange[thread] = {value};", barrier)
        first = writer.let("index", f"thread - (thread & {(count - 1) * distance})")
        values = [writer.let("float", f"exchange[{first} + {i * distance}]") for i in range(count)]
        writer.line(barrier)
        return values

    def _tree(self, values: Sequence[str]) -> str:
        half = len(values) // 2
        if not half:
            return values[0]
        halves = self._tree(values[:half]), self._tree(values[half:])
        return self._writer.apply(lambda a, b: [self._combine(a, b)], "float", *halves)[0]


def _add_in_shader(total: Expr, excess: Expr, term: Expr, zero: Expr) -> list[Expr]:
    """The driver cannot know that `zero` changes no bit."""
    return compensated_add(total, excess, term, lambda x: from_bits(bits(x) ^ bits(zero)))
