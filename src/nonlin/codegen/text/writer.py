"""Prints lowered expressions as statements of a C-like language."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count

import numpy as np

from nonlin.codegen.text.dialects import Dialect
from nonlin.codegen.text.rewrites import adapt
from nonlin.expr import ops
from nonlin.expr.graph import Expr, Type
from nonlin.expr.walk import ordered

Scope = dict[Expr, str]  # the nodes already computed for one element, and their names


_WIDTH = 96  # of a comment's lines
_PER_LINE = 6  # numbers of an array


class Writer:
    """Gathers lines of source. A method that declares something returns its new name."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._lines: list[str] = []
        self._depth = 0
        self._numbers = count()

    def __str__(self) -> str:
        return "\n".join(self._lines).rstrip() + "\n"

    def line(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line if line else "" for line in lines]

    def comment(self, paragraphs: Iterable[str]) -> None:
        """Write paragraphs as a comment. Each is wrapped, unless it is indented."""
        blocks = [p if p.startswith(" ") else textwrap.fill(p, _WIDTH) for p in paragraphs if p]
        self.line(*(f"// {line}".rstrip() for line in "\n\n".join(blocks).split("\n")), "")

    @contextmanager
    def block(self, head: str, end: str = "}") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line(end)

    @contextmanager
    def function(self, returns: str, name: str, arguments: Mapping[str, str]) -> Iterator[str]:
        """Open a function and yield its signature. `arguments` maps names to types."""
        spell, types = self.dialect.spell, self.dialect.types
        listed = ", ".join(spell("argument", types.get(t, t), x) for x, t in arguments.items())
        self._numbers = count()
        with self.block(signature := spell("function", types.get(returns, returns), name, listed)):
            yield signature
        self.line("")

    @contextmanager
    def loop(self, start: object, stop: object, step: object = 1, label: str = "") -> Iterator[str]:
        """Open a loop and yield its index. Shaders have no labels, so they ignore `label`."""
        i = f"k{next(self._numbers)}"  # an "i" would sooner or later make WGSL's type i32
        label = "" if self.dialect.shader else label
        first = self.dialect.spell("var", self.dialect.types["index"], i, start)
        with self.block(f"{label}{label and ': '}for ({first}; {i} < {stop}; {i} += {step})"):
            yield i

    def let(self, type: str, value: object) -> str:
        return self._declare("let", type, value)

    def var(self, type: str, value: object) -> str:
        return self._declare("var", type, value)

    def array(self, length: int) -> str:
        """Declare an array of floats, with no initial values."""
        name = f"v{next(self._numbers)}"
        self.line(self.dialect.spell("array", name, length) + ";")
        return name

    def constant_array(self, name: str, values: np.ndarray) -> None:
        """Declare a constant array of float32 or, in C, of integers."""
        type = "float" if values.dtype.kind == "f" else f"{values.dtype.name}_t"
        opening, closing = self.dialect.spell("constant array", name, values.size, type).split("@")
        items = [self.number(x) if type == "float" else str(x) for x in values.flat]
        lines = (", ".join(items[i : i + _PER_LINE]) for i in range(0, len(items), _PER_LINE))
        self.line(opening, *textwrap.indent(",\n".join(lines), "    ").split("\n"), f"{closing};")

    def number(self, value: np.float32) -> str:
        """Return a float32 as a constant expression. In a shader it must be finite."""
        if np.isfinite(value):
            tiny = self.dialect.shader and abs(value) < np.finfo(np.float32).smallest_normal
            return "0.0" if tiny else f"{value!s}{'' if self.dialect.shader else 'f'}"
        return "NAN" if np.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"

    def cast(self, type: str, value: object) -> str:
        return self.dialect.spell("cast", self.dialect.types.get(type, type), value)

    def select(self, type: str, condition: str, chosen: object, otherwise: object) -> str:
        return self.let(type, self._form("where", type).format(condition, chosen, otherwise))

    def literal(self, value: float, type: str = "float") -> str:
        width = 32 if type == "u32" else self.dialect.target.width
        if type == "bool":
            return self.dialect.spell("true" if value else "false")
        if type != "float":
            word = int(value) % 2**width
            return (f"{word}" if word < 1024 else f"{word:#x}") + ("u" if width == 32 else "ull")
        with np.errstate(over="ignore"):
            number = np.array(value, f"f{width // 8}")
        if number == 0 or np.finfo(number.dtype).smallest_normal <= abs(number) < np.inf:
            return f"{number[()]!s}{'f' if width == 32 else ''}"
        # WGSL refuses an infinity in a constant expression, so the bits go through a name.
        word_text = self.literal(int(number.view(f"u{width // 8}")), "int")
        return self.dialect.spell("from_bits", self.let("int", word_text))

    def compute(self, roots: Sequence[Expr], scope: Scope) -> list[str]:
        """Print each node of `roots` that `scope` lacks, add it there, and return their names."""
        for expr in ordered(roots, scope, _eager_arguments):
            if expr.op == "const":
                scope[expr] = self.literal(expr.attr, expr.type)
            elif expr.op == "rarely":
                scope[expr] = self._branch(expr, scope)
            else:
                scope[expr] = self.let(expr.type, self._operation(expr, scope))
        return [scope[root] for root in roots]

    def apply(self, function: Callable[..., Sequence[Expr]], type: Type, *names: str) -> list[str]:
        """Print `function`, which uses only lowered operations, at variables of one type."""
        leaves = [ops.input(f"({i})", type) for i in range(len(names))]
        roots = adapt(self.dialect, function(*leaves))
        return self.compute(roots, dict(zip(leaves, names, strict=True)))

    def _branch(self, expr: Expr, scope: Scope) -> str:
        condition, slow, fast = expr.args
        result = self.var(expr.type, scope[fast])
        with self.block(f"if ({scope[condition]})"):
            self.line(f"{result} = {self.compute([slow], dict(scope))[0]};")
        return result

    def _operation(self, expr: Expr, scope: Scope) -> str:
        op, given, spell = expr.op, expr.args[-1].type, self.dialect.spell
        args = [scope[arg] for arg in expr.args]
        if all(arg.op == "const" for arg in expr.args):  # a constant overflow does not compile
            args[0] = self.let(expr.args[0].type, args[0])
        if op == "bitcast":
            return spell("from_bits" if expr.type == "float" else "bits", *args)
        if op == "convert" and given == "float":
            whole = self.cast("index", *args) if self.dialect.shader else spell("signed", *args)
            return self.cast(expr.type, whole)
        if op == "convert":
            return self.cast(expr.type, spell("signed", *args) if given == "int" else args[0])
        if op == "sar":
            return self.cast("int", spell("shr", spell("signed", args[0]), args[1]))
        if op in ("lt", "le") and given == "int":
            args = [spell("signed", arg) for arg in args]
        return self._form(op, given).format(*args)

    def _form(self, op: str, type: str) -> str:
        return self.dialect.forms.get(f"{op} {type}") or self.dialect.forms[op]

    def _declare(self, kind: str, type: str, value: object) -> str:
        name = f"v{next(self._numbers)}"
        spelled = self.dialect.types.get(type, type)
        self.line(self._form(kind, type).format(spelled, name, value) + ";")
        return name


def _eager_arguments(expr: Expr) -> Sequence[Expr]:
    return expr.args[::2] if expr.op == "rarely" else expr.args
