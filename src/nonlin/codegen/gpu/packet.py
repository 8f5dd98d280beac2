"""The neighbouring elements that one thread moves together."""

from __future__ import annotations

from collections.abc import Sequence

from nonlin.approx import philox
from nonlin.codegen.element import Element
from nonlin.codegen.gpu.languages import Language
from nonlin.codegen.text.storage import Storage
from nonlin.expr.graph import Expr
from nonlin.expr.ops import where

WORD = Element("uint", 32)


class Packet:
    """Positions `first` to `first + size` of a loop, which may stick out of 0 to `extent`.

    `places` has each operand's index at `first`, and `loop` names the loop's strides.
    """

    def __init__(
        self,
        language: Language,
        places: Sequence[str],
        loop: str,
        first: str,
        extent: str,
        size: int,
        ragged: bool = True,
    ) -> None:
        self._language, self._places, self._loop, self.size = language, places, loop, size
        self._writer = writer = language.writer
        self._ragged = ragged and language.schedule.ragged and size > 1
        if not self._ragged:
            self._whole = self._any = writer.let("bool", f"{first} < {extent}")
            self.valid = [self._whole] * size
            return
        skewed = language.schedule.skewed_by is not None
        start = self._clamped(f"-{first}") if skewed else "0u"
        stop = self._clamped(f"{extent} - {first}")
        self.valid = [writer.let("bool", f"{start} <= {j}u && {j}u < {stop}") for j in range(size)]
        self._whole = writer.let("bool", f"{start} == 0u && {stop} == {size}u")
        self._any = writer.let("bool", f"{start} < {stop}")

    def load(self, operand: int) -> list[str]:
        """The items of an operand. They are decoded apart, so that no load waits for another."""
        writer, storage = self._writer, self.storage(operand)
        walk = self._language.schedule.accesses[operand].walk
        if walk == "repeated":
            return [self._load_if(self._any, storage, self._places[operand])] * self.size
        indices = self._indices(operand)
        if walk == "strided" or self.size == 1:
            return [self._load_if(c, storage, i) for c, i in zip(self.valid, indices, strict=True)]
        words = [writer.var(storage.word, "0u") for _ in range(self.size // storage.per_word)]
        with writer.block(f"if ({self._whole})"):
            loaded = storage.load_words(indices[0], len(words))
            writer.line(*(f"{word} = {value};" for word, value in zip(words, loaded, strict=True)))
        if self._ragged:
            with writer.block("else"):
                for j, (valid, index) in enumerate(zip(self.valid, indices, strict=True)):
                    item = storage.placed(storage.load_item(index), j)
                    writer.line(f"if ({valid}) {{ {words[j // storage.per_word]} |= {item}; }}")
        return storage.unpack(words)

    def store(self, operand: int, values: Sequence[str]) -> None:
        writer, storage, indices = self._writer, self.storage(operand), self._indices(operand)
        items = [storage.encode(value) for value in values]
        if self._language.schedule.accesses[operand].walk != "dense" or self.size == 1:
            self._store_each(storage, indices, items)
            return
        with writer.block(f"if ({self._whole})"):
            storage.store_words(indices[0], storage.pack(items))
        if self._ragged:
            with writer.block("else"):
                self._store_each(storage, indices, items)

    def storage(self, operand: int) -> Storage:
        access = self._language.schedule.accesses[operand]
        return self._language.storage(access.buffer, access.element)

    def draw(self) -> list[str]:
        """Each element's random word. A dense packet uses all four that the generator gives."""
        language, operand = self._language, len(self._language.schedule.accesses)
        indices, dense = self._indices(operand), language.schedule.random == "dense"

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
            for word in self._writer.apply(words, "u32", *self._halves(index), *shared)
        ]

    def _clamped(self, position: str) -> str:
        """Within the packet, so that 32 bits can compare it."""
        writer, size = self._writer, self.size
        position = writer.let("index", position)
        position = writer.select("index", f"{position} < 0", 0, position)
        return writer.let(
            "u32",
            writer.cast("u32", writer.select("index", f"{position} < {size}", position, size)),
        )

    def _seed(self) -> list[str]:
        language, buffer = self._language, self._language.schedule.seed
        if buffer is None:
            return [language.word(f"seed{i}", "u32") for i in range(2)]
        seed = language.storage(buffer, WORD)
        return [seed.load_item(f"{language.word('seed_at')} + {i}") for i in range(2)]

    def _halves(self, index: str) -> list[str]:
        writer = self._writer
        high = f"({index}) >> {'31u' if writer.dialect.shader else 32}"
        return [writer.let("u32", writer.cast("u32", part)) for part in (index, high)]

    def _indices(self, operand: int) -> list[str]:
        schedule, place = self._language.schedule, self._places[operand]
        walks = [*(access.walk for access in schedule.accesses), schedule.random]
        if self.size == 1:
            return [place]
        dense = walks[operand] == "dense"
        stride = "" if dense else f" * {self._language.word(f'{self._loop}_{operand}')}"
        return [f"{place} + {j}{stride}" if j else place for j in range(self.size)]

    def _load_if(self, condition: str, storage: Storage, index: str) -> str:
        item = self._writer.var(storage.word, "0u")
        self._writer.line(f"if ({condition}) {{ {item} = {storage.load_item(index)}; }}")
        return item

    def _store_each(self, storage: Storage, indices: Sequence[str], items: Sequence[str]) -> None:
        for valid, index, item in zip(self.valid, indices, items, strict=True):
            with self._writer.block(f"if ({valid})"):
                storage.store_item(index, item)
