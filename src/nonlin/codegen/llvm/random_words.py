"""Draws the random words of a tile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nonlin.approx import philox
from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.memory import Line
from nonlin.codegen.llvm.vectors import Scope, Vectors
from nonlin.expr import ops
from nonlin.expr.graph import Expr, Type

MAX_TILE = 4096  # elements in a tile whose words are drawn ahead
_MAX_STEP = 256  # words


@dataclass(frozen=True)
class RandomSource:
    """Emits Philox for one seed. The generator gives four consecutive words at a time."""

    vectors: Vectors
    seed: Value

    def scattered(self, first: Value, stride: Value) -> Value:
        """Draw a vector of words at any stride. Each lane keeps one of its four words."""
        vectors, (number, seed) = self.vectors, _leaves("u32")
        word = philox.element_word(number, seed)
        steps = vectors.listed(range(vectors.lanes), "i64") * vectors.splat(stride)
        scope = _halves(vectors, number, vectors.splat(first) + steps)
        scope |= _halves(vectors, seed, vectors.splat(self.seed))
        vectors.compute([word], [scope])
        return scope[word]

    def buffer(self) -> Value:
        return self.vectors.function.allocate("i32", MAX_TILE + 2 * _MAX_STEP)

    def fill(self, buffer: Value, first: Value, count: Value, upcoming: Sequence[Line]) -> Value:
        """Draw `count` consecutive words into `buffer`, and return a pointer to the first.

        Memory is idle meanwhile, so this also prefetches as many elements of the `upcoming` lines.
        """
        isa, function = self.vectors.isa, self.vectors.function
        # x86 multiplies the low halves of wide lanes, so there narrow ones would need shuffling.
        wide = isa.architecture == "x86_64"
        vectors = replace(self.vectors, lanes=isa.lanes(64 if wide else 32))
        number, seed = _leaves("u64" if wide else "u32")
        words = philox.block_words(number, seed)
        keys = _halves(vectors, seed, vectors.splat(self.seed))
        vectors.hoist(words, keys)
        interleaved = 8 if "avx512f" in isa.features else 4  # to hide a round's latency
        starts, skipped = range(0, interleaved * vectors.lanes, vectors.lanes), first & 3
        with function.loop(0, (skipped + count + 3) >> 2, starts.stop) as block:
            for line in upcoming:
                for index in range(0, 4 * starts.stop, 64 // line.access.element.size):
                    line.prefetch(block * 4 + index)
            base = vectors.splat((first >> 2) + block)
            numbers = [base + vectors.listed(range(i, i + vectors.lanes), "i64") for i in starts]
            scopes = [keys | _halves(vectors, number, blocks) for blocks in numbers]
            vectors.compute(words, scopes)
            for start, scope in zip(starts, scopes, strict=True):
                in_order = _zip(vectors, *(scope[word] for word in words))
                (buffer + (block + start) * 16).store(in_order)
        return buffer + skipped * 4


def _leaves(type: Type) -> tuple[list[Expr], list[Expr]]:
    """Return symbols for the two halves of a counter, and for those of the seed."""
    names = ("low", "high")
    return [ops.input(name, type) for name in names], [ops.parameter(name, type) for name in names]


def _halves(vectors: Vectors, leaves: Sequence[Expr], number: Value) -> Scope:
    parts = number, number >> vectors.constant(32, "i64")
    type = vectors.type(vectors.element(leaves[0]))
    return {leaf: part.cast("trunc", type) for leaf, part in zip(leaves, parts, strict=True)}


def _zip(vectors: Vectors, a: Value, b: Value, c: Value, d: Value) -> Value:
    """Interleave four vectors, as a0 b0 c0 d0 a1 b1 and so on."""
    lanes, words = vectors.lanes, vectors.isa.lanes(32)

    def pairs(x: Value, y: Value) -> Value:
        x, y = (part.cast("bitcast", f"<{words} x i32>") for part in (x, y))
        picks = [i + side for i in range(0, words, words // lanes) for side in (0, words)]
        return vectors.shuffle(x, y, picks).cast("bitcast", vectors.type("i64"))

    return vectors.shuffle(
        pairs(a, b), pairs(c, d), [i // 2 + i % 2 * lanes for i in range(2 * lanes)]
    )
