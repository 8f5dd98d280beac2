"""Immutable expression nodes. Equal expressions are one object, so common work is shared."""

from __future__ import annotations

import numbers
import operator
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias

import numpy as np

from nonlin import system

# "float" takes its width from the kernel, and "int" is a signed integer of that same width.
Type: TypeAlias = Literal["float", "bool", "int", "u32", "u64"]
Operand: TypeAlias = "Expr | float"

# How an expression answers NumPy, PyTorch and the operators that need more than one node.
# `tracing` fills this, because the answers are built from expressions themselves.
PROTOCOLS: dict[str, Callable[..., Any]] = {}

# Called before a new node is made, so that a trace which has grown too large can stop.
BEFORE_NEW_NODE: ContextVar[Callable[[], None] | None] = ContextVar("before_new_node", default=None)

_NODES: weakref.WeakValueDictionary[object, Expr] = weakref.WeakValueDictionary()
_ADDING = threading.RLock()
system.at_fork(after_in_child=lambda: globals().update(_ADDING=threading.RLock()))
_FOLDS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
}


class FormulaError(TypeError):
    """A formula does something that cannot be traced."""


def _operator(op: str, *, swap: bool = False) -> Callable[[Expr, Operand], Expr]:
    def method(self: Expr, other: Operand) -> Expr:
        return combine(op, other, self) if swap else combine(op, self, other)

    return method


def _protocol(name: str, *, swap: bool = False) -> Callable[..., Expr]:
    def method(self: Expr, *others: object) -> Expr:
        result: Expr = PROTOCOLS[name](*((*others, self) if swap else (self, *others)))
        return result

    return method


def _refusal(what: str, instead: str) -> Callable[..., NoReturn]:
    def method(*_: object) -> NoReturn:
        raise FormulaError(f"a formula cannot use {what}: write {instead}")

    return method


class Expr:
    """One value for each element. `attr` is a leaf's name, a constant's value or a table."""

    __slots__ = ("__weakref__", "args", "attr", "op", "type", "varies")

    def __init__(self, op: str, args: tuple[Expr, ...], type: Type, attr: Any) -> None:
        self.op, self.args, self.type, self.attr = op, args, type, attr
        self.varies: bool = op in ("input", "position") or any(arg.varies for arg in args)

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")  # `>>` shifts zeros in
    __hash__ = object.__hash__

    def __neg__(self) -> Expr:
        return self.args[0] if self.op == "neg" else combine("neg", self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        if self.type == "bool":
            return self
        return abs(self.args[0]) if self.op in ("neg", "abs") else combine("abs", self)

    def __invert__(self) -> Expr:
        return self ^ True

    def __bool__(self) -> NoReturn:
        raise FormulaError(
            "a formula cannot use `if`, `and`, `or`, `not`, `max`, `min` or a chained comparison "
            "on its arguments: write np.where(condition, a, b), `&`, `|`, `~`, np.maximum or "
            "np.minimum"
        )

    def __float__(self) -> NoReturn:
        raise FormulaError(
            "a formula cannot pass its arguments to float() or the math module: "
            "write NumPy's function, such as np.exp(x) for math.exp(x)"
        )

    __mod__, __rmod__ = _protocol("mod"), _protocol("mod", swap=True)
    __floordiv__, __rfloordiv__ = _protocol("floor_divide"), _protocol("floor_divide", swap=True)
    __round__, __getitem__ = _protocol("round"), _protocol("index")
    __int__ = _refusal("int() on its arguments", "np.trunc, or list the argument in static=")
    __len__ = _refusal("len() on its arguments", "x.shape[-1] for the length of a row")
    __iter__ = _refusal("a loop over its arguments", "what happens to one element")
    __matmul__ = __rmatmul__ = _refusal("@", "np.sum(a * b, axis=-1) for the product of two rows")
    __setitem__ = _refusal("an assignment such as y[x < 0] = 0", "y = np.where(x < 0, 0, y)")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise FormulaError(
            "a formula cannot put its arguments in an array, as np.asarray, nl.dropout and nl.glu "
            "do: use the arguments directly, and call such functions before or after the formula"
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return PROTOCOLS["ufunc"](ufunc, method, *args, **kwargs)

    def __array_function__(self, function: Any, _: object, args: Any, kwargs: Any) -> Any:
        return PROTOCOLS["numpy_function"](function, args, kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Any, _: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        return PROTOCOLS["torch_function"](function, args, kwargs)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            return PROTOCOLS["attribute"](self, name)

    def __repr__(self) -> str:
        return f"<{self.op}{'' if self.attr is None else f' {self.attr}'}>"

    def equals(self, value: float) -> bool:
        """Whether this is the constant `value`."""
        return self.op == "const" and self.attr == value


def node(op: str, *args: Expr, type: Type = "float", attr: Any = None) -> Expr:
    """Return the node with exactly these parts. It is made only if no equal one exists."""
    key = (op, type, repr(attr) if op == "const" else attr, *map(id, args))
    if (found := _NODES.get(key)) is not None:
        return found
    if watcher := BEFORE_NEW_NODE.get():
        watcher()
    with _ADDING:
        return _NODES.setdefault(key, Expr(op, args, type, attr))


def lift(value: Operand, type: Type = "float") -> Expr:
    """`value` as an expression of `type`. A truth value counts as 0 or 1, as in NumPy."""
    if isinstance(value, Expr):
        if value.type == "bool" and type == "float":
            return node("where", value, lift(1), lift(0))
        return value
    if not isinstance(value, numbers.Real):
        value = _number(value)
    return node("const", type=type, attr=float(value) if type == "float" else int(value))


def operand(value: Operand) -> Expr:
    """`value` as an expression. Unlike in `lift`, a truth value stays one."""
    if isinstance(value, Expr):
        return value
    value = value if isinstance(value, numbers.Real) else _number(value)
    return lift(value, "bool" if isinstance(value, bool) else "float")


def _number(value: Any) -> float:
    """The Python number in a NumPy scalar, or in a constant array or tensor of one element."""
    if getattr(value, "requires_grad", False):
        raise FormulaError(
            "a formula cannot use a tensor that requires a gradient as a constant, because its "
            "value would be frozen: make it a parameter, and pass the tensor in the call"
        )
    if callable(value):
        raise FormulaError(
            "a formula cannot use a function or a method as a number: call it, or for x.size write "
            "x.shape[-1]"
        )
    number = value.item() if getattr(value, "shape", None) in ((), (1,)) else value
    if not isinstance(number, numbers.Real):
        raise FormulaError(
            f"a formula works on its arguments and on real numbers, not {value!r:.60}: "
            "pass an array as a parameter"
        )
    return number if isinstance(number, int) else float(number)


def combine(op: str, *operands: Operand) -> Expr:
    """Apply `op` to operands of one type. Constants are folded, and a factor of 1 is dropped."""
    types = [x.type for x in operands if isinstance(x, Expr)] or ["float"]
    if op in ("add", "mul") and types[0] == "bool":
        truths = all(operand(x).type == "bool" for x in operands)
        op = {"add": "or", "mul": "and"}[op] if truths else op  # as in NumPy
    logical = op in ("and", "or", "xor", "shl", "shr")
    if logical and "float" in types:
        raise FormulaError("`&`, `|`, `^` and `~` combine comparisons: write (x > 0) & (x < 1)")
    type: Type = "float" if types[0] == "bool" and not logical else types[0]
    args = [lift(x, type) for x in operands]
    if op in _FOLDS and all(arg.op == "const" for arg in args):
        return lift(_FOLDS[op](*(arg.attr for arg in args)), type)
    if op in ("mul", "div", "pow") and args[1].equals(1):
        return args[0]
    if op == "mul" and args[0].equals(1):
        return args[1]
    return node(op, *args, type="bool" if op in ("lt", "le", "eq", "ne") else type)
