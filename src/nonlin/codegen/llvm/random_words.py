"""Draws the random words of a tile."""

from __future__ import annotations

from dataclasses import dataclass, replace

from nonlin.approx import philox
from nonlin.codegen.llvm.builder import Value
from nonlin.codegen.llvm.vectors import Scope, Vectors
from nonlin.expr import ops

MAX_TILE = 4096  # elements in a tile whose words are drawn ahead
_INTERLEAVED = 4  # a round's latency is about four times its cost

_NUMBER = (ops.input("low", "u32"), ops.input("high", "u32"))
_SEED = (ops.parameter("low", "u32"), ops.parameter("high", "u32"))


@dataclass(frozen=True)
class RandomSource:
    vectors: Vectors
    seed: Value

    def scattered(self, first: Value, stride: Value) -> Value:
        """The words at any stride. Each lane runs the generator, and keeps one word of four."""
        vectors, word = self.vectors, philox.element_word(_NUMBER, _SEED)
        steps = vectors.listed(range(vectors.lanes), "i64") * vectors.splat(stride)
        scope = self._scope(vectors, vectors.splat(first) + steps)
        vectors.compute([word], [scope])
        return scope[word]

    def buffer(self) -> Value:
        return self.vectors.function.allocate("i32", MAX_TILE + 2 * _INTERLEAVED * 64)

    def fill(self, buffer: Value, first: Value, count: Value) -> Value:
        """Draw `count` consecutive words, using all that the generator gives. Returns the first."""
        vectors = replace(self.vectors, width=32, lanes=self.vectors.isa.lanes(32))
        lanes, words = vectors.lanes, philox.block_words(_NUMBER, _SEED)
        skipped = first & 3
        blocks = (skipped + count + 3) >> 2
        with vectors.function.loop(0, blocks, lanes * _INTERLEAVED) as block:
            start = vectors.splat((first >> 2) + block)
            scopes = [
                self._scope(vectors, start + vectors.listed(range(i, i + lanes), "i64"))
                for i in range(0, lanes * _INTERLEAVED, lanes)
            ]
            vectors.compute(words, scopes)
            for i, scope in enumerate(scopes):
                in_order = _zip(vectors, *(scope[word] for word in words))
                (buffer + (block + i * lanes) * 16).store(in_order)
        return buffer + skipped * 4

    def _scope(self, vectors: Vectors, number: Value) -> Scope:
        def halves(x: Value) -> list[Value]:
            high = x >> vectors.constant(32, "i64")
            return [part.cast("trunc", vectors.type("i32")) for part in (x, high)]

        values = [*halves(number), *halves(vectors.splat(self.seed))]
        return dict(zip((*_NUMBER, *_SEED), values, strict=True))


def _zip(vectors: Vectors, a: Value, b: Value, c: Value, d: Value) -> Value:
    """a0 b0 c0 d0 a1 b1 ..."""

    def pairs(x: Value, y: Value, lanes: int) -> Value:
        return vectors.shuffle(x, y, [i // 2 + i % 2 * lanes for i in range(2 * lanes)])

    lanes = vectors.lanes
    return pairs(pairs(a, c, lanes), pairs(b, d, lanes), 2 * lanes)
