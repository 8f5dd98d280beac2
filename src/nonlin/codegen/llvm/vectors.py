"""Prints lowered expressions as vector instructions."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from nonlin.approx.floats import eager_arguments
from nonlin.codegen.llvm.builder import Function, Value, Word
from nonlin.codegen.llvm.isa import Isa
from nonlin.expr.graph import Expr
from nonlin.expr.reductions import REDUCTIONS
from nonlin.expr.walk import ordered

Scope = dict[Expr, Value]  # the nodes already computed, for one vector of elements

FLOATS = {16: "half", 32: "float", 64: "double"}
_SUFFIXES = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}
_FLOAT_OPCODES = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_OPCODES = {"shr": "lshr", "sar": "ashr"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "fma": "fma"}
_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}


def add(a: Value, b: Value) -> Value:
    return a.binary("fadd", b)


def element_type(vector: Value) -> str:
    return vector.type[1:-1].split(" x ")[1]


def length(vector: Value) -> int:
    return int(vector.type[1:].split(" x ")[0])


@dataclass(frozen=True)
class Vectors:
    """Vectors of `lanes` elements, in which a "float" has `width` bits."""

    function: Function
    isa: Isa
    width: int
    lanes: int

    @property
    def float(self) -> str:
        return FLOATS[self.width]

    def type(self, element: str) -> str:
        return f"<{self.lanes} x {element}>"

    def suffix(self, element: str) -> str:
        """How an intrinsic's name spells a vector of `element`."""
        return f"v{self.lanes}{_SUFFIXES.get(element, element)}"

    def element(self, expr: Expr) -> str:
        named = {"float": self.float, "bool": "i1", "u32": "i32", "u64": "i64"}
        return named.get(expr.type, f"i{self.width}")

    def constant(self, value: object, element: str) -> Value:
        return Value(self.function, self.type(element), f"splat ({_literal(value, element)})")

    def listed(self, values: Iterable[object], element: str) -> Value:
        items = [_literal(value, element) for value in values]
        return Value(self.function, f"<{len(items)} x {element}>", f"<{', '.join(items)}>")

    def splat(self, scalar: Value) -> Value:
        type = self.type(scalar.type)
        first = self.function.emit(type, f"insertelement {type} poison, {scalar}, i32 0")
        return self.shuffle(first, first, [0] * self.lanes)

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        type = f"<{len(picks)} x {element_type(a)}>"
        return self.function.emit(type, f"shufflevector {a}, {b}, {self.listed(picks, 'i32')}")

    def resize(self, x: Value, element: str) -> Value:
        """Convert a vector of floats to another width."""
        widths = {name: width for width, name in FLOATS.items()}
        opcode = "fpext" if widths[element] > widths[element_type(x)] else "fptrunc"
        return x.cast(opcode, f"<{length(x)} x {element}>")

    def first(self, count: Word) -> Value:
        """A mask of the first `count` lanes, where `count` is not negative."""
        if isinstance(count, int):
            return self.listed((lane < count for lane in range(self.lanes)), "i1")
        count = self.function.smaller(count, self.lanes)
        if "avx512f" in self.isa.features:
            ones = (self.function.constant(1) << count) - 1
            return ones.cast("trunc", f"i{self.lanes}").cast("bitcast", self.type("i1"))
        limit = self.splat(count.cast("trunc", "i32"))
        return limit > self.listed(range(self.lanes), "i32")

    def any(self, mask: Value) -> Value:
        return mask.cast("bitcast", f"i{self.lanes}").differs(0)

    def reduce(self, x: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine the lanes of `x` pairwise, and return the result in every lane."""
        step = self.lanes
        while step := step // 2:
            x = combine(x, self.shuffle(x, x, [lane ^ step for lane in range(self.lanes)]))
        return x

    def lane(self, x: Value, index: int = 0) -> Value:
        return self.function.emit(element_type(x), f"extractelement {x}, i32 {index}")

    def hoist(self, roots: Sequence[Expr], scope: Scope) -> None:
        """Compute the parts of `roots` that depend only on `scope`, outside any later loop."""
        for expr in ordered(roots, scope, eager_arguments):
            leaf = expr.op != "const" and not expr.args
            ready = all(arg in scope for arg in eager_arguments(expr))
            if ready and not leaf and expr.op not in REDUCTIONS:
                self.compute([expr], [scope])

    def compute(self, roots: Sequence[Expr], scopes: Sequence[Scope]) -> None:
        """Add `roots` to each scope, interleaving the scopes' work to hide its latency."""
        for expr in ordered(roots, scopes[0], eager_arguments):
            if expr.op == "rarely":
                self._branch(expr, scopes)
            else:
                for scope in scopes:
                    scope[expr] = self._instruction(expr, *(scope[arg] for arg in expr.args))

    def _branch(self, expr: Expr, scopes: Sequence[Scope]) -> None:
        """Compute a `rarely`. One test covers all scopes, and a second finds those that need it."""
        function, (condition, slow, fast) = self.function, expr.args
        results = [function.variable(scope[fast]) for scope in scopes]
        with function.when(self.any(reduce(operator.or_, (scope[condition] for scope in scopes)))):
            for scope, result in zip(scopes, results, strict=True):
                with function.when(self.any(scope[condition])):
                    self.compute([slow], [inside := dict(scope)])
                    result.value = function.select(scope[condition], inside[slow], scope[fast])
        for scope, result in zip(scopes, results, strict=True):
            scope[expr] = result.value

    def _instruction(self, expr: Expr, *args: Value) -> Value:
        op, element = expr.op, self.element(expr)
        if op == "const":
            return self.constant(expr.attr, element)
        if op == "where":
            return self.function.select(*args)
        if op == "bitcast":
            return args[0].cast("bitcast", self.type(element))
        if op == "convert":
            return self._convert(expr, args[0])
        if op == "lookup":
            return self._lookup(expr.attr, element, args[0])
        if expr.args[0].type == "float":
            return self._float_instruction(op, *args)
        return self._integer_instruction(op, expr.args[0].type == "int", *args)

    def _float_instruction(self, op: str, *args: Value) -> Value:
        a, b = args[0], args[-1]
        if op in _FLOAT_OPCODES:
            return a.binary(_FLOAT_OPCODES[op], b)
        if op in _COMPARISONS:
            return a.binary(f"fcmp {_COMPARISONS[op]}", b)
        if op == "isnan":
            return a.binary("fcmp uno", a)
        if op == "neg":
            return self.function.emit(a.type, f"fneg {a}")
        if op in ("max", "min"):
            beyond = b.binary("fcmp ogt" if op == "max" else "fcmp olt", a)
            return self.function.select(beyond, b, a)
        if op == "fma" and self.isa.is_plain_x86:
            return a.binary("fmul", args[1]).binary("fadd", b)
        if op == "scalef":
            every, rounding = Value(self.function, f"i{self.lanes}", "-1"), _i32(self.function, 4)
            name = f"x86.avx512.mask.scalef.{'ps' if self.width == 32 else 'pd'}.512"
            return self.function.call(a.type, name, a, b, a, every, rounding)
        return self.function.call(a.type, f"{_INTRINSICS[op]}.{self.suffix(self.float)}", *args)

    def _integer_instruction(self, op: str, signed: bool, *args: Value) -> Value:
        a, b = args[0], args[-1]
        element = element_type(a)
        if op in _COMPARISONS:
            kind = "" if op in ("eq", "ne") else "s" if signed else "u"
            return a.binary(f"icmp {kind}{op}", b)
        if op == "neg":
            return self.constant(0, element) - a
        if op == "mulhi":
            wide = f"i{2 * int(element[1:])}"
            product = a.cast("zext", self.type(wide)) * b.cast("zext", self.type(wide))
            return (product >> self.constant(int(element[1:]), wide)).cast("trunc", a.type)
        return a.binary(_OPCODES.get(op, op), b)

    def _convert(self, expr: Expr, x: Value) -> Value:
        type = self.type(self.element(expr))
        if expr.args[0].type == "float":
            return self.function.emit(type, f"freeze {x.cast('fptosi', type)}")
        return x.cast("sitofp" if expr.type == "float" else "trunc", type)

    def _lookup(self, table: Sequence[object], element: str, index: Value) -> Value:
        call, type = self.function.call, self.type(element)
        target = self.isa.target(self.width)
        if element == self.float and len(table) in (target.table, target.widest_table):
            if len(table) == 2 * self.lanes:
                halves = (self.listed(table[i : i + self.lanes], element) for i in (0, self.lanes))
                name = f"x86.avx512.vpermi2var.{'ps' if self.width == 32 else 'pd'}.512"
                return call(type, name, next(halves), index, next(halves))
            name = "x86.avx512.permvar.sf.512" if self.lanes == 16 else "x86.avx2.permps"
            return call(type, name, self.listed(table, element), index)
        known = self.function.module.globals
        name, items = f"@table{hash(table) % 2**64}", self.listed(table, element).text[1:-1]
        known[name] = f"{name} = private constant [{len(table)} x {element}] [{items}]"
        index &= self.constant(len(table) - 1, element_type(index))
        places = f"getelementptr {element}, ptr {name}, {index}"
        return self.gather(self.function.emit(self.type("ptr"), places), element)

    def gather(self, pointers: Value, element: str, mask: Value | None = None) -> Value:
        name = f"masked.gather.{self.suffix(element)}.{self.suffix('ptr')}"
        mask = mask or self.constant(1, "i1")
        zeros = self.constant(0, element)
        return self.function.call(zeros.type, name, pointers, _i32(self.function, 1), mask, zeros)


def _i32(function: Function, value: int) -> Value:
    return function.constant(value, "i32")


def _literal(value: object, element: str) -> str:
    assert isinstance(value, int | float)
    if element == "i1":
        return f"i1 {'true' if value else 'false'}"
    if element.startswith("i"):
        half_range = 1 << (int(element[1:]) - 1)
        return f"{element} {(int(value) + half_range) % (2 * half_range) - half_range}"
    if element == "float":
        overflows = abs(value) >= 2.0**128 - 2.0**103
        value = (
            math.copysign(math.inf, value)
            if overflows
            else struct.unpack("f", struct.pack("f", value))[0]
        )
    return f"{element} 0x{struct.pack('>d', value).hex().upper()}"
