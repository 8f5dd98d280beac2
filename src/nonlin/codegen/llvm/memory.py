"""Loads and stores vectors of any element type, at any stride."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from nonlin.approx import half
from nonlin.codegen.element import Element
from nonlin.codegen.llvm.builder import Value, Word
from nonlin.codegen.llvm.vectors import FLOATS, Vectors
from nonlin.expr import ops
from nonlin.expr.graph import Expr, Type

# How an operand moves from one lane to the next. A "scalar" is passed by value, as a float64.
Walk = Literal["scalar", "repeated", "dense", "reversed", "strided"]

# How a value is rounded to bfloat16: by the "quick" instruction, which flushes subnormals, or by
# "exact" integer arithmetic, or not at all because that is "done" already.
Rounding = Literal["quick", "exact", "done"]


class Access(NamedTuple):
    element: Element
    walk: Walk


SCALAR = Access(Element("float", 64), "scalar")


def walk_of(stride: int, element: Element) -> Walk:
    if abs(stride) == element.size:
        return "dense" if stride > 0 else "reversed"
    return "strided" if stride else "repeated"


@dataclass(frozen=True)
class Line:
    """Evenly spaced elements in memory: the first one's address, and the stride in bytes."""

    vectors: Vectors
    access: Access
    start: Value
    stride: Value

    def shifted(self, offset: Word) -> Line:
        return replace(self, start=self.start + offset)

    def load(self, index: Word, mask: Value | None = None) -> Value:
        """Load working floats from element `index` on. Lanes outside `mask` touch no memory."""
        return decode(self.vectors, self.load_raw(index, mask), self.access.element)

    def load_raw(self, index: Word, mask: Value | None = None) -> Value:
        vectors, function, raw = self.vectors, self.vectors.function, self.raw
        if self.access.walk == "repeated":
            return vectors.splat(self.start.load(raw))
        if self.access.walk == "strided":
            return vectors.gather(self._pointers(index), raw, mask) if mask else self._pick(index)
        place, zeros = self._place(index), vectors.constant(0, raw)
        if mask is None:
            return self._in_memory_order(place.load(zeros.type))
        name, mask = f"masked.load.{vectors.suffix(raw)}.p0", self._in_memory_order(mask)
        unaligned = function.constant(1, "i32")
        return self._in_memory_order(function.call(zeros.type, name, place, unaligned, mask, zeros))

    def store_raw(
        self, index: Word, value: Value, mask: Value | None = None, *, streaming: bool = False
    ) -> None:
        """Store an encoded vector. A `streaming` store is non-temporal, and must be aligned."""
        vectors, function = self.vectors, self.vectors.function
        suffix, unaligned = vectors.suffix(self.raw), function.constant(1, "i32")
        if self.access.walk == "strided" and mask is None:
            for lane, place in enumerate(self._places(index)):
                place.store(vectors.lane(value, lane))
            return
        if self.access.walk == "strided" and mask:
            name = f"masked.scatter.{suffix}.{vectors.suffix('ptr')}"
            function.call("void", name, value, self._pointers(index), unaligned, mask)
            return
        place, value = self._place(index), self._in_memory_order(value)
        if mask is not None:
            mask = self._in_memory_order(mask)
            function.call("void", f"masked.store.{suffix}.p0", value, place, unaligned, mask)
        elif streaming:
            function.write(f"store {value}, {place}, align {self.vector_bytes}, !nontemporal !0")
        else:
            place.store(value)

    def store(self, index: Word, value: Value, mask: Value | None = None) -> None:
        self.store_raw(index, encode(self.vectors, value, self.access.element), mask)

    def prefetch(self, index: Word) -> None:
        read, keep, data = (self.vectors.function.constant(flag, "i32") for flag in (0, 3, 1))
        self.vectors.function.call("void", "prefetch.p0", self._place(index), read, keep, data)

    @property
    def takes_pairs(self) -> bool:
        return self.access == (Element("bfloat", 16), "dense") and _has_bfloat16(self.vectors)

    @property
    def raw(self) -> str:
        return raw_type(self.access.element)

    @property
    def vector_bytes(self) -> int:
        return self.vectors.lanes * self.access.element.size

    def _place(self, index: Word) -> Value:
        size = self.access.element.size
        if self.access.walk == "reversed":
            return self.start + index * -size + (size - self.vector_bytes)
        return self.start + index * size

    def _in_memory_order(self, x: Value) -> Value:
        if self.access.walk != "reversed":
            return x
        return self.vectors.shuffle(x, x, range(self.vectors.lanes)[::-1])

    def _pick(self, index: Word) -> Value:
        """Load a strided vector with plain loads, which are quicker than a gather instruction."""
        vectors, function, size = self.vectors, self.vectors.function, self.access.element.size
        picked = function.variable(vector := function.constant("poison", vectors.type(self.raw)))
        with function.when(every_other := self.stride.equals(2 * size)):
            first, lanes = self.start + self.stride * index, vectors.lanes
            halves = (first.load(vector.type), (first + (lanes - 1) * size).load(vector.type))
            picked.value = vectors.shuffle(
                *halves, [i + (i >= lanes) for i in range(0, 2 * lanes, 2)]
            )
        with function.when(every_other ^ 1):
            for lane, place in enumerate(self._places(index)):
                instruction = f"insertelement {vector}, {place.load(self.raw)}, i32 {lane}"
                vector = function.emit(vector.type, instruction)
            picked.value = vector
        return picked.value

    def _places(self, index: Word) -> list[Value]:
        first = self.start + self.stride * index
        return [first + self.stride * lane for lane in range(self.vectors.lanes)]

    def _pointers(self, index: Word) -> Value:
        vectors = self.vectors
        offsets = vectors.splat(self.stride) * vectors.listed(range(vectors.lanes), "i64")
        first = self.start + self.stride * index
        return vectors.function.emit(vectors.type("ptr"), f"getelementptr i8, {first}, {offsets}")


def scalar(vectors: Vectors, word: Value) -> Value:
    """Return the float64 whose bits `word` holds, as a working float in every lane."""
    return vectors.splat(word.cast("bitcast", "double").cast("fptrunc", vectors.float))


def raw_type(element: Element) -> str:
    plain = element.kind == "float" and element.bits >= 32 and not element.swapped
    return FLOATS[element.bits] if plain else f"i{element.bits}"


def decode(vectors: Vectors, raw: Value, element: Element) -> Value:
    raw, floats = _in_native_order(vectors, raw, element), vectors.type(vectors.float)
    if element.kind == "bool":
        return raw.differs(vectors.constant(0, "i8")).cast("uitofp", floats)
    if not element.is_float:
        return raw.cast("sitofp" if element.kind == "int" else "uitofp", floats)
    if element.kind == "bfloat" and _has_bfloat16(vectors):
        value = _widened_bfloat16(vectors, raw)
    elif element.kind == "bfloat" or (element.bits == 16 and vectors.isa.is_plain_x86):
        widen = half.from_bfloat16 if element.kind == "bfloat" else half.from_float16
        value = _apply(vectors, widen, raw.cast("zext", vectors.type("i32")), "int")
    else:
        value = raw.cast("bitcast", vectors.type(FLOATS[element.bits]))
    if element.bits == 16:
        value = vectors.resize(value, "float")
    return vectors.resize(value, vectors.float)


def encode(vectors: Vectors, value: Value, element: Element, rounding: Rounding = "quick") -> Value:
    raw = vectors.type(raw_type(element))
    value = vectors.resize(value, FLOATS[element.working_width])
    if element.kind == "bfloat" and rounding == "done":
        halves = value.cast("bitcast", f"<{2 * vectors.lanes} x i16>")
        value = vectors.shuffle(halves, halves, range(1, 2 * vectors.lanes, 2))
    elif element.kind == "bfloat" and rounding == "quick" and _has_bfloat16(vectors):
        name = "x86.avx512bf16.cvtneps2bf16.512"
        value = vectors.function.call(vectors.type("bfloat"), name, value)
    elif element.kind == "bfloat" or (element.bits == 16 and vectors.isa.is_plain_x86):
        narrow = half.to_bfloat16 if element.kind == "bfloat" else half.to_float16
        value = _apply(vectors, narrow, value, "float").cast("trunc", raw)
    else:
        value = vectors.resize(value, FLOATS[element.bits])
    return _in_native_order(vectors, value.cast("bitcast", raw), element)


def in_pairs(line: Line, values: Sequence[Value]) -> tuple[Line, list[Value]]:
    """Round vectors to bfloat16 two at a time. Return a line with twice the lanes, and these."""
    vectors, name = replace(line.vectors, lanes=32), "x86.avx512bf16.cvtne2ps2bf16.512"
    pairs = zip(values[1::2], values[::2], strict=True)
    rounded = [vectors.function.call(vectors.type("bfloat"), name, *pair) for pair in pairs]
    return replace(line, vectors=vectors), [x.cast("bitcast", vectors.type("i16")) for x in rounded]


def _has_bfloat16(vectors: Vectors) -> bool:
    return "avx512bf16" in vectors.isa.features and vectors.lanes == 16


def _widened_bfloat16(vectors: Vectors, raw: Value) -> Value:
    """Widen with one masked shuffle.

    The mask is loaded from memory, because LLVM picks slower instructions for a constant one.
    """
    function = vectors.function
    function.module.globals["@odd"] = f"@odd = private global i32 {0xAAAAAAAA - 2**32}"
    odd = function.constant("@odd", "ptr").load("i32").cast("bitcast", "<32 x i1>")
    twice = vectors.shuffle(raw, raw, [lane // 2 for lane in range(32)])
    zeros = function.constant("zeroinitializer", twice.type)
    return function.select(odd, twice, zeros).cast("bitcast", vectors.type("float"))


def _in_native_order(vectors: Vectors, raw: Value, element: Element) -> Value:
    if not element.swapped:
        return raw
    return vectors.function.call(raw.type, f"bswap.{vectors.suffix(raw_type(element))}", raw)


def _apply(vectors: Vectors, convert: Callable[[Expr], Expr], value: Value, type: Type) -> Value:
    leaf = ops.input("value", type)
    root, scope = convert(leaf), {leaf: value}
    replace(vectors, width=32).compute([root], [scope])
    return scope[root]
