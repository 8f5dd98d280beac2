"""Writes LLVM IR as text, with Python's operators and `with` blocks for control flow."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import TypeAlias

from nonlin.system import STACK_PROBE

Word: TypeAlias = "Value | int"

# A large frame touches each of its pages, so that it cannot step over a small stack's guard.
_ATTRIBUTES = f'nounwind "probe-stack"="{STACK_PROBE}"'


def _operator(opcode: str) -> Callable[[Value, Word], Value]:
    def method(self: Value, other: Word) -> Value:
        return self.binary(opcode, other)

    return method


def _text(value: Word) -> str:
    return value.text if isinstance(value, Value) else str(value)


def _typed(value: Word) -> str:
    return str(value) if isinstance(value, Value) else f"i64 {value}"


class Value:
    """An IR value. Operators are for signed integers; indexing reads and writes 64-bit words."""

    __slots__ = ("function", "text", "type")

    def __init__(self, function: Function, type: str, text: str) -> None:
        self.function, self.type, self.text = function, type, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __add__(self, other: Word) -> Value:
        if self.type == "ptr":
            return self.function.emit("ptr", f"getelementptr i8, {self}, {_typed(other)}")
        return self.binary("add", other)

    __sub__, __mul__ = _operator("sub"), _operator("mul")
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")
    __lt__, __le__ = _operator("icmp slt"), _operator("icmp sle")
    __gt__, __ge__ = _operator("icmp sgt"), _operator("icmp sge")
    equals, differs = _operator("icmp eq"), _operator("icmp ne")

    def binary(self, opcode: str, other: Word) -> Value:
        type = re.sub(r"\w+(?=>?$)", "i1", self.type) if "cmp" in opcode else self.type
        return self.function.emit(type, f"{opcode} {self}, {_text(other)}")

    def cast(self, opcode: str, type: str) -> Value:
        return self if type == self.type else self.function.emit(type, f"{opcode} {self} to {type}")

    def pointer(self) -> Value:
        return self.cast("inttoptr", "ptr")

    def address(self) -> Value:
        return self.cast("ptrtoint", "i64")

    def word(self, index: Word) -> Value:
        """A pointer to the word at `index` from here."""
        return self.function.emit("ptr", f"getelementptr i64, {self.pointer()}, {_typed(index)}")

    def load(self, type: str) -> Value:
        return self.function.emit(type, f"load {type}, {self.pointer()}, align 1")

    def store(self, value: Word) -> None:
        self.function.write(f"store {_typed(value)}, {self.pointer()}, align 1")

    def __getitem__(self, index: Word) -> Value:
        return self.word(index).load("i64")

    def __setitem__(self, index: Word, value: Word) -> None:
        self.word(index).store(value)

    def atomic_load(self) -> Value:
        return self.function.emit("i64", f"load atomic i64, {self} seq_cst, align 8")

    def publish(self, value: Word) -> None:
        """Store the word here after all earlier stores, without waiting for any of them."""
        self.function.write(f"store atomic {_typed(value)}, {self} release, align 8")

    def atomic(self, operation: str, value: Word) -> Value:
        """Update the word at this address atomically, and return its old value."""
        return self.function.emit("i64", f"atomicrmw {operation} {self}, {_typed(value)} seq_cst")


class Variable:
    """A mutable value, which LLVM keeps in a register."""

    def __init__(self, function: Function, initial: Word) -> None:
        self._type = initial.type if isinstance(initial, Value) else "i64"
        self._slot = function.allocate(self._type)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._slot.load(self._type)

    @value.setter
    def value(self, value: Word) -> None:
        self._slot.store(value)


class Module:
    def __init__(self) -> None:
        self.globals: dict[str, str] = {}
        self._functions: list[Function] = []

    def function(self, name: str, returns: str, *types: str) -> Function:
        self._functions.append(Function(self, name, returns, types))
        return self._functions[-1]

    def __str__(self) -> str:
        return "\n".join([*self.globals.values(), *map(str, self._functions), "!0 = !{i32 1}"])


class Function:
    def __init__(self, module: Module, name: str, returns: str, types: tuple[str, ...]) -> None:
        self.module, self.name, self.returns = module, name, returns
        self.arguments = [Value(self, type, f"%a{i}") for i, type in enumerate(types)]
        self._numbers = count()
        self._allocations: list[str] = []
        self._lines: list[str] = []

    def __str__(self) -> str:
        arguments = ", ".join(map(str, self.arguments))
        head = f"define {self.returns} @{self.name}({arguments}) {_ATTRIBUTES} {{"
        end = "ret void" if self.returns == "void" else "unreachable"
        return "\n".join([head, *self._allocations, *self._lines, end, "}"])

    def write(self, line: str) -> None:
        self._lines.append(line)

    def emit(self, type: str, instruction: str) -> Value:
        value = Value(self, type, f"%v{next(self._numbers)}")
        self.write(f"{value.text} = {instruction}")
        return value

    def constant(self, value: object, type: str = "i64") -> Value:
        return Value(self, type, str(value))

    def reference(self, other: Function) -> Value:
        return self.constant(f"@{other.name}", "ptr")

    def allocate(self, type: str, length: int = 1) -> Value:
        """Stack memory that lasts for the whole call."""
        slot = Value(self, "ptr", f"%v{next(self._numbers)}")
        array = f", i64 {length}, align 64" if length > 1 else ""
        self._allocations.append(f"{slot.text} = alloca {type}{array}")
        return slot

    def variable(self, initial: Word) -> Variable:
        return Variable(self, initial)

    def call(self, returns: str, callee: Function | Word | str, *args: Word) -> Value:
        """Call a function of this module, an address, or an intrinsic by name."""
        if isinstance(callee, Function):
            name = f"@{callee.name}"
        elif isinstance(callee, str):
            name = f"@llvm.{callee}"
            types = ", ".join(a.type if isinstance(a, Value) else "i64" for a in args)
            self.module.globals[name] = f"declare {returns} {name}({types})"
        else:
            name = (callee if isinstance(callee, Value) else self.constant(callee)).pointer().text
        instruction = f"call {returns} {name}({', '.join(map(_typed, args))})"
        if returns == "void":
            self.write(instruction)
            return self.constant("poison")
        return self.emit(returns, instruction)

    def select(self, condition: Value, chosen: Word, otherwise: Word) -> Value:
        type = chosen.type if isinstance(chosen, Value) else "i64"
        return self.emit(type, f"select {condition}, {_typed(chosen)}, {_typed(otherwise)}")

    def smaller(self, a: Word, b: Word) -> Value:
        return self.call("i64", "smin.i64", a, b)

    def larger(self, a: Word, b: Word) -> Value:
        return self.call("i64", "smax.i64", a, b)

    def leave(self, value: Word | None = None) -> None:
        self.write(f"ret {'void' if value is None else _typed(value)}")
        self.write(f"{self._label()}:")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self._label(), self._label()
        self.write(f"br {condition}, label %{inside}, label %{after}\n{inside}:")
        yield
        self.write(f"br label %{after}\n{after}:")

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """Loop until the yielded function meets a true condition."""
        top, after = self._label(), self._label()

        def stop_if(condition: Value) -> None:
            onward = self._label()
            self.write(f"br {condition}, label %{after}, label %{onward}\n{onward}:")

        self.write(f"br label %{top}\n{top}:")
        yield stop_if
        self.write(f"br label %{top}\n{after}:")

    @contextmanager
    def loop(self, start: Word, stop: Word, step: Word = 1) -> Iterator[Value]:
        """`for index in range(start, stop, step)`."""
        counter = self.variable(start)
        with self.when(counter.value < stop), self.repeat() as stop_if:
            index = counter.value
            yield index
            counter.value = following = index + step
            stop_if(following >= stop)

    def _label(self) -> str:
        return f"b{next(self._numbers)}"
