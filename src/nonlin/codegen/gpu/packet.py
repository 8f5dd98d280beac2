"""The neighbouring elements that one thread loads and stores together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from nonlin.approx import philox
from nonlin.codegen.element import Element
from nonlin.codegen.gpu.languages import Language
from nonlin.codegen.gpu.schedule import COUNTER
from nonlin.codegen.text.storage import Storage
from nonlin.expr.graph import Expr
from nonlin.expr.ops import where

WORD = Element("uint", 32)


@dataclass(frozen=True, eq=False)
class Packet:
    """`size` consecutive positions of the loop named `loop`.

    `places` holds each operand's index at the first position. A packet lies wholly inside its loop
    or wholly outside, and the condition `valid` says which. A packet that is known to lie inside
    has no condition.
    """

    language: Language
    places: Sequence[str]
    loop: str
    size: int
    valid: str | None = None

    def element(self, offset: str) -> Packet:
        """Return the packet of the one element at `offset`, which must lie inside the loop."""
        places = [self._index(i, offset) for i in range(len(self.places))]
        return Packet(self.language, places, self.loop, 1)

    @contextmanager
    def when_valid(self) -> Iterator[None]:
        """Open a block that only a valid packet runs."""
        with self.language.writer.block(f"if ({self.valid})" if self.valid else ""):
            yield

    def load(self, operand: int) -> Callable[[], list[str]]:
        """Load an operand, and return a function that converts its elements to floats.

        The two steps are apart so that a thread can start all its loads before it waits for one.
        """
        writer, access = self.language.writer, self.language.schedule.accesses[operand]
        indices = self._indices(operand)[: 1 if access.walk == "repeated" else None]
        repeats = self.size // len(indices)
        if access.element == COUNTER:
            return lambda: [writer.let("float", writer.cast("float", i)) for i in indices] * repeats
        storage, dense = self._storage(operand), self._is_dense(operand)
        count = self.size // storage.per_word if dense else len(indices)
        words = [writer.var(storage.word, "0u") for _ in range(count)]
        with self.when_valid():
            read = (
                storage.load_words(indices[0], count) if dense else map(storage.load_item, indices)
            )
            writer.line(*(f"{word} = {value};" for word, value in zip(words, read, strict=True)))
        return lambda: [*map(storage.decode, storage.unpack(words) if dense else words)] * repeats

    def store(self, operand: int, values: Sequence[str]) -> None:
        storage, indices = self._storage(operand), self._indices(operand)
        with self.when_valid():
            if self._is_dense(operand):
                storage.store_words(indices[0], self.language.encode_words(storage, values))
                return
            for index, value in zip(indices, values, strict=True):
                storage.store_item(index, storage.encode(value))

    def draw(self) -> list[str]:
        """Return each element's random word. A dense packet uses all four of a Philox block."""
        language, operand = self.language, len(self.language.schedule.accesses)
        indices, dense = self._indices(operand), self._is_dense(operand)

        def words(*parts: Expr) -> Sequence[Expr]:
            offset, offset_high, origin, origin_high, *seed = parts
            low = origin + offset
            high = origin_high + offset_high
            high = where(low < origin, high + 1, high)
            if dense:
                return philox.block_words([(low >> 2) | (high << 30), high >> 2], seed)
            return [philox.element_word([low, high], seed)]

        shared = [language.word(f"origin{i}", "u32") for i in range(2)] + self._seed()
        return [
            word
            for index in (indices[::4] if dense else indices)
            for word in language.writer.apply(words, "u32", *self._halves(index), *shared)
        ]

    def _seed(self) -> list[str]:
        language, buffer = self.language, self.language.schedule.seed
        if buffer is None:
            return [language.word(f"seed{i}", "u32") for i in range(2)]
        seed = language.storage(buffer, WORD)
        return [seed.load_item(f"{language.word('seed_at')} + {i}") for i in range(2)]

    def _halves(self, index: str) -> list[str]:
        writer = self.language.writer
        high = f"({index}) >> {'31u' if writer.dialect.shader else 32}"
        return [writer.let("u32", writer.cast("u32", part)) for part in (index, high)]

    def _storage(self, operand: int) -> Storage:
        access = self.language.schedule.accesses[operand]
        return self.language.storage(access.buffer, access.element)

    def _is_dense(self, operand: int) -> bool:
        return self.size > 1 and self.language.schedule.walks[operand] == "dense"

    def _indices(self, operand: int) -> list[str]:
        return [self.places[operand], *(self._index(operand, j) for j in range(1, self.size))]

    def _index(self, operand: int, offset: object) -> str:
        place, walk = self.places[operand], self.language.schedule.walks[operand]
        if walk == "strided":
            return f"{place} + {offset} * {self.language.word(f'{self.loop}_{operand}')}"
        return f"{place} + {offset}" if walk == "dense" else place
