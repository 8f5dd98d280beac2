"""sparsemax and entmax15 are exact to rounding on every schedule, and differentiable."""

import numpy as np
import pytest

import nonlin as nl
from nonlin.expr import program
from nonlin.expr.loops import rolled_up
from nonlin.expr.simplify import simplify
from tests.backends.cpu.test_rows import SCHEDULES
from tests.oracle.inputs import JUDGED_DTYPES
from tests.oracle.sparse import POWERS, sparse_from_output, sparse_softmax
from tests.support.instruction_sets import ISAS, worker
from tests.support.layouts import assert_same_bits, fenced, normal

pytestmark = pytest.mark.parametrize("name", POWERS)


def check_bounds(name, shape, axis, dtype, masked, scale):
    function, dy = getattr(nl, name), normal(shape, dtype, 2)
    where = np.random.default_rng(3).random(shape) < 0.7 if masked else None
    options = {"axis": axis, "where": where, "scale": scale}
    for spread in (3, 0.1, 1e-5):
        x = fenced(normal(shape, dtype, 1, spread))
        y = function(x, **options)
        sparse_softmax(name, x, axis, True if where is None else where, scale).check(y, spread)
        expected = sparse_from_output(name, y, dy, axis, scale)
        expected.check(function.backward_from_output(y, dy, **options), spread)
        if x.itemsize > 2:
            expected.check(function.backward(x, dy, **options), spread)
        assert_same_bits(function(x, **options, out=x), y)


@pytest.mark.parametrize(
    ("number", "turn"),
    [
        pytest.param(number, turn, marks=() if turn == 0 and number % 3 == 1 else pytest.mark.slow)
        for number in range(len(SCHEDULES))
        for turn in range(2)
    ],
)
def test_bounds(name, number, turn):
    shape, axes, _ = list(SCHEDULES.values())[number]
    dtype = JUDGED_DTYPES[(number + turn) % len(JUDGED_DTYPES)]
    options = [(False, 1.0), (True, 1.0), (True, -0.375)][(number // 3 + turn) % 3]
    worker(ISAS[(number // 2 + turn) % 3])(check_bounds, name, shape, axes, dtype, *options)


def slowest_row(length, kept):
    """Return a row on which each of sparsemax's steps keeps the share `kept` of its support."""
    counts = np.unique(np.round(length * kept ** np.arange(200)).clip(2).astype(int))[::-1]
    dropped = -np.diff(counts)
    steps = np.cumprod([1, *(0.99 * dropped / counts[1:])[:-1]])
    steps *= 0.4 / steps.sum()
    levels = -0.5 - np.cumsum(steps[::-1])[::-1] + 0.01 * steps
    return np.array([0, 0, *np.repeat(levels, dropped)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hard_rows(name, dtype):
    length = 6000
    ramp, rng = np.arange(length), np.random.default_rng(0)
    rows = [
        np.zeros(length),
        -ramp / length**2,
        np.where(ramp, -0.9, 0),
        np.where(ramp, -1.9, 0),
        np.where(ramp, np.nextafter(dtype(-1), 0), 0),
        1000 + rng.standard_normal(length) * 1e-3,
        -(rng.random(length) ** 8),
        -np.log1p(ramp) / 1000,
        rng.standard_normal(length) * 1e30,
        *(slowest_row(length, kept) for kept in (0.5, 0.6, 0.75)),
    ]
    x = np.array(rows, dtype)
    sparse_softmax(name, x).check(getattr(nl, name)(x))


def test_infinities_nan_and_empty_rows(name):
    function, inf, nan = getattr(nl, name), np.inf, np.nan
    x = np.array(
        [[inf, 0, inf], [-inf, -inf, -inf], [-inf, 1, 1], [nan, 9, 0], [3e38, -3e38, 0]], "f4"
    )
    expected = [[0.5, 0, 0.5], [0, 0, 0], [0, 0.5, 0.5], [nan] * 3, [1, 0, 0]]
    np.testing.assert_allclose(function(x), expected, 3e-7)
    dx = function.backward(x, np.ones_like(x))
    np.testing.assert_allclose(dx, np.where(np.isnan(expected), nan, 0), atol=1e-7)
    assert function(x[3], where=np.isfinite(x[3])).tolist() == [0, 1, 0]
    assert function.backward(x[3], x[0], where=np.zeros(3, bool)).tolist() == [0, 0, 0]
    assert function(np.zeros((3, 0))).shape == (3, 0)


def test_causal_rows_match_a_mask(name):
    function, x = getattr(nl, name), normal((2, 70, 70), scale=0.2)
    sparse_softmax(name, x, where=np.tri(70, dtype=bool)).check(function(x, causal=True))


@pytest.mark.parametrize("options", [{}, {"where": True, "scale": 2.0}], ids=str)
def test_the_steps_compile_as_one_loop(name, options):
    formula = getattr(nl, name).with_defaults(**options).formula
    for each in (program.forward(formula), program.backward(formula, [0])):
        passes, loops = rolled_up(simplify(each.results), each.varying)
        assert len(loops) == 1
        assert len(passes.reducing) <= 6


def test_derivatives_of_two_orders_through_autograd(name):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(normal((3, 7), np.float64, scale=0.5)).requires_grad_()
    assert torch.autograd.gradcheck(getattr(nl, name), x)
    assert torch.autograd.gradgradcheck(getattr(nl, name), x)


def test_the_oracle_rejects_a_threshold_that_has_not_converged(name):
    x = normal((20, 50), scale=0.3)
    y = getattr(nl, name)(x)
    with pytest.raises(AssertionError, match="wrong"):
        sparse_softmax(name, x).check(np.maximum(y - np.float32(1e-5), 0))


@pytest.mark.slow
def test_other_libraries_run_the_steps_written_out(name):
    jax, da = pytest.importorskip("jax"), pytest.importorskip("dask.array")
    function, x = getattr(nl, name), normal((6, 40), scale=0.3)
    sparse_softmax(name, x).check(jax.jit(function)(x))
    sparse_softmax(name, x).check(function(da.from_array(x, (2, -1))).compute())
