"""The norms keep their bounds on every schedule and dtype, and on rows of any size or offset."""

import numpy as np
import pytest

import nonlin as nl
from tests.functions.test_softmax import SCHEDULES
from tests.oracle.bounds import widen
from tests.oracle.inputs import JUDGED_DTYPES
from tests.oracle.norms import Norm
from tests.support.layouts import fenced, normal

NAMES = ["layer_norm", "rms_norm", "l2_normalize"]
ALONG_ONE_AXIS = {name: case for name, case in SCHEDULES.items() if isinstance(case[1], int)}


def check(name, x, axis=-1, eps=None):
    function, shape = nl.get(name), [1] * x.ndim
    shape[axis] = x.shape[axis]
    weights = {} if name == "l2_normalize" else {"weight": normal(shape, x.dtype, 3)}
    biases = {"bias": normal(shape, x.dtype, 4)} if name == "layer_norm" else {}
    eps = function.defaults["eps"] if eps is None else eps
    options, dy = {**weights, **biases, "eps": eps, "axis": axis}, normal(x.shape, x.dtype, 2)
    oracle, wide = Norm(name, x, eps, axis), [widen(p) for p in (weights | biases).values()]
    oracle.value(*wide).check(function(fenced(x), **options), name)
    dx, *more = function.backward(fenced(x), fenced(dy), **options, wrt=("x", *weights))
    oracle.gradient(dy, *wide[:1]).check(dx, f"{name}.backward")
    for dweight in more:
        others = tuple(i for i in range(x.ndim) if i != axis % x.ndim)
        oracle.weight_gradient(dy, others).check(dweight.ravel(), f"{name}'s weight")


@pytest.mark.parametrize("schedule", ALONG_ONE_AXIS)
def test_every_schedule(schedule):
    (shape, axis), turn = SCHEDULES[schedule], list(SCHEDULES).index(schedule)
    check(NAMES[turn % 3], normal(shape, JUDGED_DTYPES[turn % len(JUDGED_DTYPES)], 1, 5), axis)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", JUDGED_DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_every_schedule_in_every_dtype(name, dtype):
    for shape, axis in ALONG_ONE_AXIS.values():
        check(name, normal(shape, dtype, 1, 5), axis)


NOISE = normal((5, 300), np.float64, 5)
HARD_ROWS = {
    "1000 ± 0.1": 1000 + 0.1 * NOISE,
    "1e30": 1e30 * NOISE,
    "1e-30": 1e-30 * NOISE,
    "near the largest float": 3e38 * np.tanh(NOISE),
    "one outlier": np.where(np.arange(300) == 7, 1e6, NOISE),
    "1e30 ± 1e25": 1e30 + 1e25 * NOISE,
    "constant": np.full((5, 300), 0.1) * [[1e-20], [1], [777], [1e20], [1e31]],
    "zeros": np.zeros((5, 300)),
}


@pytest.mark.parametrize("rows", HARD_ROWS)
@pytest.mark.parametrize("name", NAMES)
def test_rows_that_overflow_or_cancel_in_the_textbook_form(name, rows):
    check(name, HARD_ROWS[rows].astype(np.float32))


@pytest.mark.parametrize("name", NAMES)
def test_tiny_rows_without_eps(name):
    check(name, HARD_ROWS["1e-30"].astype(np.float32), eps=0.0)


@pytest.mark.parametrize("name", NAMES)
def test_a_nan_or_an_infinity_spoils_only_its_row(name):
    x = normal((4, 40), np.float32, 1)
    clean = nl.get(name)(x)
    x[0, 3], x[1, 0], x[2, 39] = np.nan, np.inf, -np.inf
    y = nl.get(name)(x)
    assert np.isnan(y[:3]).all()
    np.testing.assert_array_equal(y[3], clean[3])


@pytest.mark.parametrize("name", NAMES)
def test_a_negative_eps_is_refused(name):
    with pytest.raises(ValueError, match="eps"):
        nl.get(name)(np.ones(3), eps=-1.0)


def test_none_stands_for_no_weight_or_bias():
    x = normal((2, 5), np.float32, 1)
    np.testing.assert_array_equal(nl.layer_norm(x, None, None), nl.layer_norm(x))
