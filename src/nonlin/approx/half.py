"""float16 and bfloat16 conversions in 32-bit integer operations, for targets that have none."""

from collections.abc import Container

from nonlin.approx.floats import bits, from_bits
from nonlin.expr.graph import Expr
from nonlin.expr.ops import isnan, where
from nonlin.expr.walk import fold, rebuilt

_REBIAS = (127 - 15) << 23


def from_bfloat16(code: Expr) -> Expr:
    return from_bits(code << 16)


def to_bfloat16(x: Expr) -> Expr:
    return where(isnan(x), 0x7FC0, _round_off(bits(x), 16))


def as_bfloat16_selection(root: Expr, stored: Container[Expr]) -> Expr | None:
    """Return `root` in a form that needs no rounding to bfloat16, or None if it has none.

    It has one if it only selects among the bfloat16 leaves in `stored` and the parameters, because
    rounding the parameters beforehand is then enough.
    """

    def step(expr: Expr, *args: Expr | None) -> Expr | None:
        if expr.type != "float" or expr in stored or expr.equals(0):
            return expr
        if not expr.varies:
            return from_bfloat16(to_bfloat16(expr))
        rounded = [arg for arg in args if arg is not None]
        selects = expr.op in ("where", "max", "min", "neg", "abs") and len(rounded) == len(args)
        return rebuilt(expr, *rounded) if selects else None

    return fold([root], step)[0]


def from_float16(code: Expr) -> Expr:
    size = (code & 0x7FFF) << 13
    subnormal = from_bits(size + (_REBIAS + (1 << 23))) - 2.0**-14
    wide = where(size >= 0x7C00 << 13, size | 0x7F800000, size + _REBIAS)
    return from_bits(where(size < 1 << 23, bits(subnormal), wide) | ((code & 0x8000) << 16))


def to_float16(x: Expr) -> Expr:
    size = abs(x)
    subnormal = bits(size + 0.5) - bits(0.5)  # Floats near 0.5 have float16's finest spacing.
    code = where(size < 2.0**-14, subnormal, _round_off(bits(size) - _REBIAS, 13))
    code = where(isnan(x), 0x7E00, where(size >= 65520, 0x7C00, code))
    return code | ((bits(x) >> 16) & 0x8000)


def _round_off(i: Expr, count: int) -> Expr:
    """Drop `count` bits, rounding half to even."""
    return (i + ((1 << (count - 1)) - 1) + ((i >> count) & 1)) >> count
