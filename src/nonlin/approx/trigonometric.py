"""sin, cos and arctan, for every finite argument."""

import math
from functools import cache

from nonlin.approx import coefficients
from nonlin.approx.floats import (
    bits,
    clamp,
    convert,
    flip_sign,
    high_product,
    lookup,
    nearest,
    rarely,
    split_constant,
)
from nonlin.approx.rational import fma
from nonlin.approx.target import Target
from nonlin.expr.graph import Expr
from nonlin.expr.ops import where


def sin(target: Target, x: Expr) -> Expr:
    """The sine, within 3 ULP."""
    return flip_sign(target, _shifted_sin(target, abs(x), 0), bits(x))


def cos(target: Target, x: Expr) -> Expr:
    return _shifted_sin(target, abs(x), 0.5)


def arctan(target: Target, x: Expr) -> Expr:
    """The arc tangent, within 2 ULP."""
    steep = abs(x) > 1
    t = where(steep, 1 / abs(x), abs(x))
    angle = fma(t * (t * t), coefficients.ARCTAN[target.width](t * t), t)
    head, tail = _pi_parts(target.fraction_bits + 1, target.fraction_bits + 1)
    return flip_sign(target, where(steep, head / 2 + (tail / 2 - angle), angle), bits(x))


@cache
def _pi_parts(*digits: int) -> list[float]:
    return split_constant(coefficients.PI, digits)


def _shifted_sin(target: Target, x: Expr, shift: float) -> Expr:
    """sin(x + shift·π) for x >= 0."""
    digits = target.fraction_bits + 1
    exponent = (digits - 1) // 2 + (4 if target.fma else 0)
    # Without FMA each part of π is short, so that its product with n is exact.
    parts = _pi_parts(*([digits] * 3 if target.fma else [digits - exponent] * 4 + [digits]))
    n, count = nearest(target, x, 1 / math.pi, offset=shift)
    r = x
    for part in parts:
        r = fma(n - shift if shift else n, -part, r)
    near = flip_sign(target, r, count << (target.width - 1))
    r = rarely(x > 2.0**exponent, _reduce_far(target, x, shift), near)
    return clamp(fma(r * (r * r), coefficients.SIN[target.width](r * r), r), -1, 1)


def _reduce_far(target: Target, x: Expr, shift: float) -> Expr:
    """An angle within ±π/2 whose sine is that of x + shift·π (Payne and Hanek's reduction).

    x is an integer m times 2ᵉ. Its share of a turn is m times the bits of 1/2π from bit e on.
    """
    width, point = target.width, target.fraction_bits
    m = (bits(x) & ((1 << point) - 1)) | (1 << point)
    first, second, third = _turn_words(target, (bits(x) >> point) - (target.bias + point))
    middle = m * second
    low = middle + high_product(m, third)
    carry = (middle & (low ^ -1)) >> (width - 1)
    high = m * first + high_product(m, second) + carry + int(shift * 2 ** (width - 1))
    high = high + (low >> (width - 1))  # From here on, `low` is read as signed.
    half_turn = (high + (1 << (width - 2))) & target.sign_bit
    high = high - half_turn
    coarse = convert(high, "float")
    fine = fma(convert(low, "float"), 2.0**-width, convert(high - convert(coarse, "int"), "float"))
    head, tail = (part * 2.0 ** (1 - width) for part in _pi_parts(point + 1, point + 1))
    angle = fma(coarse, head, fma(coarse, tail, fine * head))
    return where(x < math.inf, flip_sign(target, angle, half_turn), math.nan)


def _turn_words(target: Target, first_bit: Expr) -> list[Expr]:
    """Three words of 1/2π, from bit `first_bit` after the point. That may be slightly negative."""
    width = target.width
    padded = coefficients.TURNS << 2048
    table = [
        (padded >> (coefficients.FIXED_POINT + 2048 - width * i)) % (1 << width)
        for i in range(8 if width == 32 else 32)
    ]
    position = first_bit + width
    index, offset = position >> (width.bit_length() - 1), position & (width - 1)
    words = [lookup(table, index + i, "int") for i in range(4)]
    return [(words[i] << offset) | (words[i + 1] >> 1 >> (width - 1 - offset)) for i in range(3)]
