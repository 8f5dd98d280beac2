"""Prints the loads, stores and conversions of elements that lie in a GPU's memory as raw words."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nonlin.approx import half
from nonlin.codegen.element import Element
from nonlin.codegen.text.dialects import Dialect, cuda
from nonlin.codegen.text.writer import Writer
from nonlin.expr.graph import Type

HALVES = {Element("float", 16): "float16", Element("bfloat", 16): "bfloat16"}

_CUDA_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_CUDA_INSTRUCTIONS = {
    "from_float16": 'float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"((unsigned short)x));',
    "to_float16": 'unsigned short y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));',
    "to_bfloat16": 'unsigned short y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x));',
}

CUDA_PACKET = """\
// Moved by one instruction for every 16 bytes.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) nonlin_packet {
    T at[N];
};

// A plain assignment may be split, to share its last word with a store in another branch.
template <class Packet> __device__ inline void nonlin_store(void *place, const Packet &packet) {
#ifdef __CUDA_ARCH__
    if (sizeof packet % 16 == 0) {
        for (int i = 0; i < (int)sizeof packet / 16; i++) {
            unsigned int w[4];
            memcpy(w, (const char *)&packet + 16 * i, 16);
            asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                         :: "l"(__cvta_generic_to_global((char *)place + 16 * i)),
                            "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
        }
        return;
    }
#endif
    *(Packet *)place = packet;
}
"""


def conversions(dialect: Dialect, elements: Collection[Element | None]) -> str:
    """Return functions that convert the 16-bit formats among `elements` to float32 and back.

    A shader's built-in conversions are not used, because they may round either way.
    """
    writer = Writer(dialect if dialect.shader else cuda(32))
    for format in (format for element, format in HALVES.items() if element in elements):
        _conversion(writer, f"from_{format}", "int", "float")
        _conversion(writer, f"to_{format}", "float", "int")
    return str(writer)


def _conversion(writer: Writer, name: str, given: Type, returned: Type) -> None:
    instruction = not writer.dialect.shader and _CUDA_INSTRUCTIONS.get(name)
    with writer.function(returned, f"nonlin_{name}", {"x": given}):
        if instruction:
            writer.line("#if __CUDA_ARCH__ >= 800", instruction, "return y;", "#else")
        (result,) = writer.apply(lambda x: [getattr(half, name)(x)], given, "x")
        writer.line(f"return {result};")
        if instruction:
            writer.line("#endif")


@dataclass(frozen=True)
class Storage(ABC):
    """A buffer, indexed in elements. An "item" is one element's bits, at the low end of a word."""

    writer: Writer
    name: str
    element: Element

    @property
    def word(self) -> str:
        return "unsigned long long" if self.element.bits == 64 else "u32"

    @property
    def per_word(self) -> int:
        return max(32 // self.element.bits, 1)

    def unpack(self, words: Sequence[str]) -> list[str]:
        if self.per_word == 1:
            return list(words)
        shifts = range(0, 32, self.element.bits)
        return [f"(({word} >> {shift}u) & {self._mask})" for word in words for shift in shifts]

    def pack(self, items: Sequence[str]) -> list[str]:
        shifted = [self.placed(item, i) for i, item in enumerate(items)]
        step = self.per_word
        return [" | ".join(shifted[i : i + step]) for i in range(0, len(items), step)]

    def placed(self, item: str, position: int) -> str:
        shift = position % self.per_word * self.element.bits
        return f"({item} << {shift}u)" if shift else item

    def decode(self, item: str) -> str:
        element = self.element
        if element in HALVES:
            value = f"nonlin_from_{HALVES[element]}({item})"
        elif element.is_float:
            value = self._floats.spell("from_bits", item)
        elif element.kind == "int" and self.writer.dialect.shader:
            value = self.writer.dialect.spell("signed", item)
        elif element.kind == "int":
            value = self.writer.cast(f"signed {_CUDA_INTEGERS[element.bits]}", item)
        else:
            value = f"{item} != 0u" if element.kind == "bool" else item
        return self.writer.let("float", self.writer.cast("float", value))

    def encode(self, value: str) -> str:
        if self.element in HALVES:
            return self.writer.let("u32", f"nonlin_to_{HALVES[self.element]}({value})")
        return self.writer.let(self.word, self._floats.spell("bits", value))

    @property
    def _mask(self) -> str:
        return f"{2**self.element.bits - 1:#x}u"

    @property
    def _floats(self) -> Dialect:
        return self.writer.dialect if self.writer.dialect.shader else cuda(self.element.bits)

    @abstractmethod
    def load_item(self, index: str) -> str: ...

    @abstractmethod
    def store_item(self, index: str, item: str) -> None: ...

    @abstractmethod
    def load_words(self, index: str, count: int) -> list[str]:
        """Load `count` words. `index` must be a multiple of the number of elements in them."""

    @abstractmethod
    def store_words(self, index: str, words: Sequence[str]) -> None: ...


@dataclass(frozen=True)
class ShaderStorage(Storage):
    """An array of 32-bit words. It must be `atomic` if 16-bit elements are stored in it."""

    atomic: bool = False

    def load_item(self, index: str) -> str:
        word = self._read(self._place(index))
        return word if self.per_word == 1 else f"(({word} >> {self._shift(index)}) & {self._mask})"

    def store_item(self, index: str, item: str) -> None:
        if self.per_word == 1:
            self.store_words(index, [item])
            return
        # Another invocation may be writing the other half, so flip only the bits of this one.
        flips = f"({self.load_item(index)} ^ {item}) << {self._shift(index)}"
        self.writer.line(self.writer.dialect.spell("atomic xor", self._place(index), flips) + ";")

    def load_words(self, index: str, count: int) -> list[str]:
        return [self._read(self._place(index, i)) for i in range(count)]

    def store_words(self, index: str, words: Sequence[str]) -> None:
        form = self.writer.dialect.forms["atomic store"] if self.atomic else "{0} = {1}"
        for i, word in enumerate(words):
            self.writer.line(form.format(self._place(index, i), word) + ";")

    def _read(self, place: str) -> str:
        return self.writer.dialect.spell("atomic load", place) if self.atomic else place

    def _place(self, index: str, further: int = 0) -> str:
        word = index if self.per_word == 1 else f"({index}) / {self.per_word}"
        return f"{self.name}[{word}{f' + {further}' if further else ''}]"

    def _shift(self, index: str) -> str:
        return self.writer.cast("u32", f"(({index}) & {self.per_word - 1}) * {self.element.bits}")


class CudaStorage(Storage):
    """A buffer that the kernel takes as a `void *`."""

    def load_item(self, index: str) -> str:
        return f"{self._items}[{index}]"

    def store_item(self, index: str, item: str) -> None:
        self.writer.line(f"{self._items}[{index}] = {item};")

    def load_words(self, index: str, count: int) -> list[str]:
        type = self._packet(count)
        packet = self.writer.let(type, f"*({type} *)&{self._items}[{index}]")
        return [f"{packet}.at[{i}]" for i in range(count)]

    def store_words(self, index: str, words: Sequence[str]) -> None:
        value = f"{self._packet(len(words))}{{{{{', '.join(words)}}}}}"
        self.writer.line(f"nonlin_store(&{self._items}[{index}], {value});")

    @property
    def _items(self) -> str:
        return f"((unsigned {_CUDA_INTEGERS[self.element.bits]} *){self.name})"

    def _packet(self, count: int) -> str:
        return f"nonlin_packet<unsigned {_CUDA_INTEGERS[max(self.element.bits, 32)]}, {count}>"
