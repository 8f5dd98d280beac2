"""Rewrites the operations that a C-like language lacks, or that a shader driver gets wrong."""

from collections.abc import Sequence

from nonlin.approx.floats import bits
from nonlin.approx.lowering import lower
from nonlin.codegen.text.dialects import Dialect
from nonlin.expr.graph import Expr, combine, lift
from nonlin.expr.ops import where
from nonlin.expr.walk import fold, rebuilt

_INFINITY = 0x7F800000


def lower_for(dialect: Dialect, roots: Sequence[Expr]) -> list[Expr]:
    """Lower `roots` to the operations that `dialect` can print."""
    return adapt(dialect, lower(roots, dialect.target))


def adapt(dialect: Dialect, roots: Sequence[Expr]) -> list[Expr]:
    """Do the last step of `lower_for`, on a graph that holds only lowered operations."""
    compare = _compare_in_shader if dialect.shader else combine

    def step(expr: Expr, *args: Expr) -> Expr:
        if expr.op in ("max", "min"):
            x, bound = args
            beyond = compare("lt", x, bound) if expr.op == "max" else compare("lt", bound, x)
            return where(beyond, bound, x)
        if expr.op in ("lt", "le", "eq", "ne") and args[0].type == "float":
            return compare(expr.op, *args)
        if expr.op == "lookup":
            return _pick([lift(entry, expr.type) for entry in expr.attr], args[0])
        if dialect.shader and expr.op == "isnan":
            return _size(args[0]) > _INFINITY
        if dialect.shader and expr.op == "sub" and expr.type == "float" and args[0].equals(0):
            return where(_size(args[1]) == 0, 0, -args[1])  # a driver would make 0 - 0 into -0
        if dialect.shader and expr.op == "mulhi":
            return _high_product(*args)
        return rebuilt(expr, *args)

    return fold(roots, step)


def _size(x: Expr) -> Expr:
    return bits(x) & 0x7FFFFFFF


def _compare_in_shader(op: str, a: Expr, b: Expr) -> Expr:
    """Compare floats, and test their bits for NaN.

    A driver may invert a comparison, or turn a selection into its own `max`, and both change what
    happens to a NaN. It cannot do either to a test on integers.
    """
    result = combine("eq" if op == "ne" else op, a, b)
    for x in (a, b):
        if x.op != "const":
            result &= _size(x) <= _INFINITY
    return ~result if op == "ne" else result


def _pick(entries: Sequence[Expr], index: Expr) -> Expr:
    half = len(entries) // 2
    if not half:
        return entries[0]
    return where((index & half) == 0, _pick(entries[:half], index), _pick(entries[half:], index))


def _high_product(a: Expr, b: Expr) -> Expr:
    """Return the high 32 bits of a·b, from products of 16-bit halves."""
    (a_low, a_high), (b_low, b_high) = _halves(a), _halves(b)
    middle = a_high * b_low + ((a_low * b_low) >> 16)
    return a_high * b_high + (middle >> 16) + ((a_low * b_high + (middle & 0xFFFF)) >> 16)


def _halves(x: Expr) -> tuple[Expr, Expr]:
    if x.op == "const":
        return lift(x.attr & 0xFFFF, x.type), lift((x.attr >> 16) & 0xFFFF, x.type)
    return x & 0xFFFF, x >> 16
