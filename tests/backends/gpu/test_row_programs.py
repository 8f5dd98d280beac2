"""Seeded random row programs agree with NumPy, in every way that threads can share a row."""

from itertools import pairwise

import numpy as np
import pytest

from nonlin.backends.gpu.segments import Segments
from nonlin.expr import ops
from nonlin.expr.program import Program
from nonlin.expr.reductions import REDUCTIONS
from nonlin.expr.walk import fold
from tests.backends.gpu.tools import each_language

slow, pytestmark = pytest.mark.slow, each_language

X, DY = ops.input("x"), ops.input("dy")
WEIGHT, LABEL, SCALE = (ops.parameter(name) for name in ("weight", "label", "scale"))
NUMPY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "abs": np.abs,
    "max": np.maximum,
    "tanh": np.tanh,
    "eq": np.equal,
    "lt": np.less,
    "where": np.where,
}


def random_program(seed, depth):
    """Return dx, a value for each row, one that is broadcast, and terms to sum in three ways."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    value, statistic = X, LABEL * SCALE
    for _ in range(depth):
        term = pick(value * WEIGHT, value + DY, ops.where(ops.POSITION == LABEL, DY, value))
        mean = ops.row_sum(term) / ops.at_least(ops.LENGTH, 1)
        statistic = ops.tanh(pick(mean, mean + ops.row_max(value) * SCALE) + statistic)
        shifted = ops.where(statistic < 2, value - statistic, 0)
        value = pick(shifted, ops.tanh(shifted) + ops.POSITION / ops.LENGTH)
    term = abs(value * DY)
    results = (value * WEIGHT, statistic, statistic + ops.LENGTH, term, term * X * X, term + 1)
    arguments = (X, DY, WEIGHT, LABEL, SCALE)
    return Program("random", arguments, results, gradient_of={0: 0, 3: 2, 4: 3, 5: 4})


def in_numpy(program, arguments, axes):
    """Return each result in float64, with the whole shape."""
    shape = arguments[0].shape
    row = [n if i in axes else 1 for i, n in enumerate(shape)]
    known = {leaf: np.float64(x) for leaf, x in zip(program.arguments, arguments, strict=True)}
    known |= {ops.LENGTH: np.prod(row), ops.POSITION: np.arange(np.prod(row)).reshape(row)}

    def step(expr, *args):
        if reduction := REDUCTIONS.get(expr.op):
            terms = np.broadcast_to(args[0], shape)
            return reduction.ufunc.reduce(terms, axes, keepdims=True, initial=reduction.identity)
        return expr.attr if expr.op == "const" else NUMPY[expr.op](*args)

    with np.errstate(all="ignore"):
        return fold(program.results, step, known)


def arguments_for(shape, axes, dtype):
    rng = np.random.default_rng(0)
    per_row = [1 if i in axes else n for i, n in enumerate(shape)]
    per_column = [n if i in axes else 1 for i, n in enumerate(shape)]
    x, dy = rng.standard_normal((2, *shape)).astype(dtype)
    labels = rng.integers(max(np.prod(per_column), 1), size=per_row, dtype=np.int32)
    return [x, dy, rng.uniform(1, 2, per_column).astype(np.float32), labels, 0.25]


def run(gpu, program, arguments, shapes, in_place=False, **rows):
    arrays = [gpu.put(x) if isinstance(x, np.ndarray) else x for x in arguments]
    dtypes = [arguments[0].dtype, *[np.float32] * (len(shapes) - 1)]
    results = [gpu.put(np.full(s, np.nan, dtype)) for s, dtype in zip(shapes, dtypes, strict=True)]
    results[0] = arrays[1] if in_place else results[0]
    device = gpu.device(arrays[0])
    views = [[device.view_of(x) or x for x in each] for each in (arrays, results)]
    device.run(program, 32, arguments[0].shape, *views, **rows)
    return [gpu.get(x) for x in results]


def check(program, results, expected, whole):
    for i, (got, value) in enumerate(zip(results, expected, strict=True)):
        if i in program.gradient_of:
            own = (1,) * (len(whole) - got.ndim) + got.shape
            summed = tuple(axis for axis, n in enumerate(own) if n == 1)
            value = np.broadcast_to(value, whole).sum(summed).reshape(got.shape)
        tolerance = 1e-3 if got.dtype == np.float16 else 2e-5
        np.testing.assert_allclose(got, np.broadcast_to(value, got.shape), tolerance, tolerance)


def check_along_axes(gpu, shape, axes, dtype=np.float32, depth=2, in_place=False):
    program = random_program(sum(shape), depth)
    x, _, weight, labels, _ = arguments = arguments_for(shape, axes, dtype)
    shapes = [x.shape, labels.shape, x.shape, weight.shape, labels.shape, ()]
    results = run(gpu, program, arguments, shapes, in_place, axes=axes)
    check(program, results, in_numpy(program, arguments, axes), shape)


@pytest.mark.parametrize(
    ("shape", "axes", "options"),
    [
        ((70, 5), (1,), {}),
        ((9, 301), (1,), {"in_place": True}),
        ((10, 36), (0,), {}),
        ((3, 0), (1,), {}),
        pytest.param((0, 3), (1,), {}, marks=slow),
        pytest.param((8, 1), (1,), {}, marks=slow),
        pytest.param((), (), {}, marks=slow),
        pytest.param((5, 16), (1,), {"depth": 0}, marks=slow),
        pytest.param((3, 1001), (1,), {"dtype": np.float16}, marks=slow),
        pytest.param((3, 4, 5, 8), (1, 3), {"depth": 3}, marks=slow),
        pytest.param((2, 700, 7), (1,), {"in_place": True}, marks=slow),
        pytest.param((2, 20001), (1,), {}, marks=slow),
        pytest.param((1, 300_001), (1,), {"in_place": True}, marks=slow),
        pytest.param((20_000, 4), (0,), {}, marks=slow),
    ],
    ids=str,
)
def test_along_axes(gpu, shape, axes, options):
    check_along_axes(gpu, shape, axes, **options)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((40, 50), 1),
        *(pytest.param(*case, marks=slow) for case in [((30, 8), 0), ((2, 20000), 1)]),
    ],
)
def test_a_repeated_pass_runs_as_a_loop(gpu, shape, axis):
    """Each step finds the mean of the elements above the last, so rows stop at different steps."""
    level = ops.row_sum(X) / ops.LENGTH
    for _ in range(12):
        above = level < X
        level = ops.at_least(level, ops.row_sum(ops.where(above, X, 0)) / (ops.row_sum(above) + 1))
    program = Program("levels", (X,), (X - level,))
    x = np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)
    results = run(gpu, program, [x], [shape], axes=(axis,))
    check(program, results, in_numpy(program, [x], (axis,)), shape)


@slow
@pytest.mark.parametrize(("shape", "depth"), [((2, 3000), 1), ((3, 2000), 0), ((60, 64), 1)])
def test_rows_that_one_launch_cannot_reach(gpu, monkeypatch, shape, depth):
    monkeypatch.setattr(gpu.limited, "limits", gpu.limited.limits._replace(span=2**14))
    check_along_axes(gpu, shape, (1,), depth=depth)


@pytest.mark.parametrize(
    ("lengths", "trailing", "shuffled"),
    [
        ([3, 0, 1, 5], (2, 3), True),
        pytest.param([2, 100, 0, 33000, 90], (), False, marks=slow),
        pytest.param([1, 1, 9], (4,), False, marks=slow),
        pytest.param([], (3,), False, marks=slow),
    ],
)
def test_over_segments(gpu, lengths, trailing, shuffled):
    """The weight has a value for each column of the array, and the label one for each position."""
    whole = random_program(len(lengths), depth=1)
    program = Program("random", whole.arguments, whole.results, gradient_of={3: 2, 5: 4})
    ids = np.arange(len(lengths)).repeat(lengths)
    ids = np.random.default_rng(1).permutation(ids) if shuffled else ids
    shape = (len(ids), *trailing)
    x, dy, weight, labels, scale = arguments_for(shape, range(1, len(shape)), np.float32)
    arguments, segments = [x, dy, weight, labels, scale], Segments.of_ids(ids)
    shapes = [shape, shape, shape, weight.shape, shape, ()]
    results = run(gpu, program, arguments, shapes, segments=segments)
    expected = np.empty((len(shapes), *shape))
    for start, stop in pairwise(segments.offsets):
        own = np.argsort(ids, kind="stable")[start:stop]
        values = in_numpy(program, [x[own], dy[own], weight, labels[own], scale], (0,))
        for i, value in enumerate(values):
            expected[i, own] = value
    check(program, results, expected, shape)
