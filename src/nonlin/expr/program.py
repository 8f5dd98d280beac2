"""A program is what one kernel computes, on any device. Every function of nonlin runs as one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from nonlin.expr import autodiff, ops
from nonlin.expr.autodiff import DY as DY
from nonlin.expr.formula import MAX_ARGUMENTS, Formula
from nonlin.expr.graph import Expr, Operand, lift
from nonlin.expr.keepdims import unsqueeze
from nonlin.expr.passes import Passes
from nonlin.expr.reductions import reads_rows
from nonlin.expr.walk import fold, ordered, rebuilt

DYS = (DY, *(ops.input(f"(dy[{i}])") for i in range(1, MAX_ARGUMENTS)))
"""The cotangent of each result in a backward pass."""

COTANGENTS = frozenset(DYS)

RANDOM = ops.input("(random)", "u32")
"""The element's random word.

A program that reads it takes no argument for it. The program is run with a `RandomWords`, and each
device draws the words in the way that suits it.
"""


class RandomWords(NamedTuple):
    """The element at position p draws word `origin + Σ p·strides` of the stream for `seed`."""

    seed: int
    origin: int = 0
    strides: tuple[int, ...] | None = None  # None stands for C order over the result's shape.
    is_fresh: bool = False  # The caller gave no seed, so any other random numbers would do.


@dataclass(frozen=True, eq=False)
class Program:
    """Results as expressions of arguments, which broadcast against each other.

    The "input" leaves among the arguments decide the dtype and the shape, and "parameter" leaves do
    not. A result has that whole shape unless `gradient_of` or `row_results` lists it.
    """

    name: str
    arguments: tuple[Expr, ...]

    results: tuple[Expr, ...]
    """What a kernel computes. Calls that hide reductions are expanded here, and markers dropped."""

    gradient_of: Mapping[int, int] = field(default_factory=dict)
    """Maps a result's position to that of the argument whose shape the result is summed to."""

    fixed: Mapping[Expr, float] = field(default_factory=dict)
    """The values of leaves that are compiled in. They give the same bits as arguments would."""

    well_conditioned: bool = False
    """Whether no step amplifies an earlier one's error, which allows shorter polynomials."""

    may_flush: bool = False
    """Whether any step's result may be 0 where it would be subnormal."""

    row_arguments: Mapping[Expr, bool] = field(default_factory=dict)
    """The arguments that are known to be constant along a row, each with its `keepdims`.

    One whose `keepdims` is false arrives without the row's axes, as a class label does.
    """

    row_results: Mapping[int, bool] = None  # type: ignore[assignment]
    """The results that have one value for each row, by position, each with its `keepdims`.

    By default they are those that follow a reduction and do not vary, and they keep their axes.
    """

    nan_sources: tuple[Expr, ...] = None  # type: ignore[assignment]
    """Every derivative is NaN where one of these is. The default is any elementwise inputs."""

    cotangent_limit: Expr | None = None
    """The argument to whose magnitude a framework's autograd clips each incoming cotangent."""

    source: tuple[Expr, ...] = ()
    """The results as they were given, which is the form that autodiff reads."""

    def __post_init__(self) -> None:
        compiled = autodiff.for_kernels(self.results)
        if list(map(id, autodiff.for_kernels(self.source))) != list(map(id, self.results)):
            vars(self)["source"] = tuple(self.results)
        vars(self)["results"] = compiled
        if self.row_results is None:
            shared = Passes.of(compiled, self.varying).per_row if self.reads_rows else frozenset()
            kept = [i for i, y in enumerate(compiled) if y in shared and i not in self.gradient_of]
            vars(self)["row_results"] = dict.fromkeys(kept, True)
        if self.nan_sources is None:
            inputs = (x for x in self.arguments if x.op == "input" and x not in COTANGENTS)
            vars(self)["nan_sources"] = () if self.reads_rows else tuple(inputs)

    @cached_property
    def reads_rows(self) -> bool:
        """Whether a result depends on other elements of its row, or on the row's length."""
        return reads_rows(self.results)

    @property
    def per_row(self) -> frozenset[Expr]:
        """The leaves that are known to be constant along a row."""
        return frozenset([*self.row_arguments, *self.fixed])

    @property
    def varying(self) -> frozenset[Expr]:
        """The leaves that may change along a row."""
        return frozenset([*self.arguments, RANDOM]) - self.per_row

    def gradients(
        self,
        wanted: Sequence[int],
        cotangents: Mapping[int, Expr],
        saved: Mapping[int, Expr] | None = None,
    ) -> tuple[Expr, ...]:
        """Return the gradients of the `wanted` arguments, given some results' `cotangents`.

        `saved` maps results to leaves that hold their values, which may spare computing them again.
        """
        gradients = autodiff.vjp(
            [self.source[j] for j in cotangents],
            list(cotangents.values()),
            [self.arguments[i] for i in wanted],
            self.per_row,
            [i for i, j in enumerate(cotangents) if j in self.row_results],
            {self.source[j]: leaf for j, leaf in (saved or {}).items()},
        )
        return tuple(keeping_nan(gradient, self) for gradient in gradients)

    def at(self, values: Sequence[Operand]) -> tuple[Expr, ...]:
        """Return the results at the given arguments, for use inside a formula."""
        bound = {
            leaf: lift(x) if self.row_arguments.get(leaf, True) else unsqueeze(lift(x))
            for leaf, x in zip(self.arguments, values, strict=True)
        }
        return tuple(fold(self.source, rebuilt, bound))

    def fixing(self, values: Sequence[float]) -> Program:
        """Return this program with its last arguments compiled in."""
        kept = len(self.arguments) - len(values)
        fixed = dict(zip(self.arguments[kept:], values, strict=True))
        return replace(self, arguments=self.arguments[:kept], fixed={**self.fixed, **fixed})

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that receives one program with each of its tasks compiles it only once."""
        parts = {part.name: getattr(self, part.name) for part in fields(self)}
        parts |= {name: tuple(parts[name].items()) for name in _MAPPINGS}
        return _restored, (tuple(parts.items()),)


_MAPPINGS = ("gradient_of", "fixed", "row_arguments", "row_results")


@lru_cache(maxsize=256)
def _restored(items: tuple[tuple[str, Any], ...]) -> Program:
    parts: dict[str, Any] = {name: dict(x) if name in _MAPPINGS else x for name, x in items}
    return Program(**parts)


def forward(formula: Formula, varying: frozenset[Expr] = frozenset()) -> Program:
    """Build the program that takes a formula's inputs, then its parameters, and gives its results.

    `varying` holds those of `formula.row_operands` that change along a row in this call.
    """
    leaves, squeezed = formula.signature.leaves, formula.squeezed
    program = Program(
        formula.name,
        leaves,
        formula.outputs(leaves),
        well_conditioned=formula.well_conditioned,
        may_flush=formula.may_flush,
        row_arguments={
            leaf: leaf not in squeezed.arguments
            for leaf in leaves
            if leaf in squeezed.arguments or leaf in formula.row_operands - varying
        },
    )
    if not squeezed.results:
        return program
    row_results = {**program.row_results, **dict.fromkeys(squeezed.results, False)}
    return replace(program, row_results=row_results)


def backward(
    formula: Formula,
    wrt: Sequence[int],
    given: Sequence[int] = (0,),
    varying: frozenset[Expr] = frozenset(),
) -> Program:
    """Build the program that gives a gradient for each leaf in `wrt`.

    It takes the inputs, then the cotangents of the `given` results, then the parameters.
    """
    primal, count = forward(formula, varying), len(formula.signature.inputs)
    leaves, cotangents = primal.arguments, [DYS[j] for j in given]
    row_arguments = {DYS[j]: primal.row_results[j] for j in given if j in primal.row_results}
    row_arguments |= primal.row_arguments
    return Program(
        f"{formula.name}.backward",
        (*leaves[:count], *cotangents, *leaves[count:]),
        primal.gradients(wrt, dict(zip(given, cotangents, strict=True))),
        {result: i + len(given) * (i >= count) for result, i in enumerate(wrt)},
        row_arguments=row_arguments,
        nan_sources=primal.nan_sources,
    )


def backward_from_output(formula: Formula, varying: frozenset[Expr] = frozenset()) -> Program:
    """Build the program that takes y, dy and the parameters, and gives the input's gradient."""
    name, primal = f"{formula.name}.backward_from_output", forward(formula, varying)
    x, *parameters = primal.arguments
    if formula.slope_from_output is not None:
        result = keeping_nan(ops.chain(DY, formula.slope_from_output), primal)
        return Program(name, (x, DY, *parameters), (result,), {0: 0})
    if formula.reads_rows and formula.is_one_to_one:
        y, rows = autodiff.OUTPUT, primal.row_arguments
        (result,) = primal.gradients([0], {0: DY}, saved={0: y})
        if x not in set(ordered([result])):
            return Program(name, (y, DY, *parameters), (result,), {0: 0}, row_arguments=rows)
    advice = "" if formula.reads_rows else ", or give the formula a grad_from_output"
    raise ValueError(f"{formula.name} has no backward_from_output: use backward(x, dy){advice}")


def keeping_nan(derivative: Expr, program: Program) -> Expr:
    """Make a derivative of `program` NaN wherever one of its `nan_sources` is."""
    return ops.keep_nan(derivative, program.nan_sources) if program.nan_sources else derivative


def argument_name(leaf: Expr) -> str:
    """Return what an error message calls a leaf."""
    return str(leaf.attr).strip("()")
