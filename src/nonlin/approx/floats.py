"""Operations on the bits and exponents of floats, from which the approximations are built."""

import math
import struct
from collections.abc import Sequence
from fractions import Fraction

from nonlin.approx.coefficients import FIXED_POINT
from nonlin.approx.rational import fma
from nonlin.approx.target import Target
from nonlin.expr.graph import Expr, Operand, Type, combine, lift, node
from nonlin.expr.ops import at_least, at_most, where


def bits(x: Operand) -> Expr:
    return node("bitcast", lift(x), type="int")


def from_bits(i: Expr) -> Expr:
    return node("bitcast", i)


def convert(x: Expr, type: Type) -> Expr:
    """Convert between "int" and "float" by value, or between integers by dropping high bits."""
    return node("convert", x, type=type)


def shift_signed(i: Expr, count: Operand) -> Expr:
    return combine("sar", i, count)


def high_product(a: Expr, b: Operand) -> Expr:
    """The upper half of an unsigned product."""
    return combine("mulhi", a, b)


def lookup(table: Sequence[float], index: Expr, type: Type = "float") -> Expr:
    """table[index mod length], where the length is a power of two."""
    return node("lookup", index, type=type, attr=tuple(table))


def rarely(condition: Expr, slow: Expr, fast: Expr) -> Expr:
    """`where`, with a hint that `slow` is worth branching around."""
    return node("rarely", condition, slow, fast)


def seldom(condition: Expr, slow: Expr, fast: Expr) -> Expr:
    """`rarely`, for a condition that holds too often for a loop to leave its quick form over it."""
    return node("rarely", condition, slow, fast, attr="seldom")


def eager_arguments(expr: Expr) -> Sequence[Expr]:
    """The arguments that are always computed: all but the slow one of `rarely`."""
    return expr.args[::2] if expr.op == "rarely" else expr.args


def usually(condition: Expr, quick: Expr, general: Expr) -> Expr:
    """The value of `general`. Where `condition` holds, `quick` must give exactly the same bits."""
    return node("usually", condition, quick, general)


def flip_sign(target: Target, x: Expr, source: Expr) -> Expr:
    """-x where the integer `source` has its top bit set, else x."""
    return from_bits(bits(x) ^ (source & target.sign_bit))


def ceiling(x: Expr) -> float:
    """An upper bound on `x` that follows from its last few operations, or infinity."""
    if x.op == "neg" and x.args[0].op == "abs":
        return 0
    if x.op == "mul" and _is_negative_multiple(*x.args):
        return 0
    if x.op == "min" and x.args[1].op == "const":
        return float(x.args[1].attr)
    if x.op == "max" and x.args[1].op == "const":
        return max(ceiling(x.args[0]), float(x.args[1].attr))
    return math.inf


def _is_negative_multiple(a: Expr, b: Expr) -> bool:
    return a.op == "mul" and a.args[0].op == "const" and a.args[0].attr < 0 and a.args[1] is b


def clamp(x: Expr, low: float, high: float) -> Expr:
    if high < ceiling(x):
        x = at_most(x, high)
    return at_least(x, low) if low > -math.inf else x


def nearest(
    target: Target, x: Expr, scale: float, steps: float = 1, offset: float = 0, bias: int = 0
) -> tuple[Expr, Expr]:
    """Round x·scale + offset to a multiple n of 1/steps.

    Return n, and (n + bias)·steps as an integer, of which only the lower half of the bits is valid.
    """
    if target.reassociates:
        count = node("round", fma(x, scale * steps, offset * steps))
        return count * (1 / steps), convert(count, "int") + bias * steps
    # At this size floats are 1/steps apart, so the sum rounds, and its low bits hold the count.
    shift = 1.5 * 2.0**target.fraction_bits / steps + bias
    shifted = fma(x, scale, offset) + shift if offset else _scaled_plus(x, scale, shift)
    return shifted - shift, bits(shifted)


def _scaled_plus(x: Expr, scale: float, shift: float) -> Expr:
    return x + shift if scale == 1 else fma(x, scale, shift)


def _bits_of(target: Target, x: float) -> int:
    return int.from_bytes(struct.pack(">f" if target.width == 32 else ">d", x))


def small_to_float(target: Target, i: Expr) -> Expr:
    if target.width == 32:
        return convert(i, "float")
    shift = 1.5 * 2.0**target.fraction_bits  # Few processors convert vectors of 64-bit integers.
    return from_bits(i + _bits_of(target, shift)) - shift


def floor(target: Target, x: Expr) -> Expr:
    if target.floor:
        return node("floor", x)
    whole_from = 2.0**target.fraction_bits
    rounded = flip_sign(target, (abs(x) + whole_from) - whole_from, bits(x))
    return where(abs(x) < whole_from, rounded - (rounded > x), x)


def power_of_two(target: Target, biased: Expr, steps: int = 1) -> Expr:
    """The power of two whose exponent field is `biased // steps`. The extremes give 0 and ∞."""
    fields = biased << (target.fraction_bits + 1 - steps.bit_length())
    return from_bits(fields if steps == 1 else fields & (-1 << target.fraction_bits))


def scale(target: Target, x: Expr, n: Expr) -> Expr:
    """x·2ⁿ for a whole n. Just outside the normal exponents, 2ⁿ may count as 0 or ∞."""
    if target.scalef:
        return node("scalef", x, n)
    return x * power_of_two(target, nearest(target, n, 1, bias=target.bias)[1])


def ldexp(target: Target, x: Expr, n: Expr) -> Expr:
    """x·2ⁿ for twice the range of n that `scale` takes. Where both work, they agree."""
    if target.scalef:
        return scale(target, x, n)
    first = clamp(n, 1 - target.bias, target.bias)
    return scale(target, scale(target, x, first), n - first)


def product_plus(target: Target, a: Expr, b: Expr, c: Expr) -> Expr:
    """a·b + c for a `c` that nearly cancels the product, which therefore must not be rounded."""
    if target.fma:
        return fma(a, b, c)
    head, rest = product_parts(target, a, b)
    return (head + c) + rest


def product_parts(target: Target, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Split a·b, without FMA, into the exact product of the upper halves and a small rest."""
    upper_half = -1 << (target.fraction_bits // 2 + 1)
    a_high, b_high = (from_bits(bits(x) & upper_half) for x in (a, b))
    return a_high * b_high, a_high * (b - b_high) + (a - a_high) * b


def split_constant(fixed_point: int, digits: Sequence[int]) -> list[float]:
    """Split a fixed-point constant into a sum of floats with these numbers of significant bits."""
    rest, pieces = Fraction(fixed_point, 1 << FIXED_POINT), []
    for count in digits:
        unit = Fraction(2) ** (math.frexp(rest)[1] - count)
        pieces.append(float(round(rest / unit) * unit))
        rest -= Fraction(pieces[-1])
    return pieces
