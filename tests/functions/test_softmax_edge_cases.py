"""Infinities, NaN, empty rows, and inputs that other libraries' softmax has got wrong."""

import numpy as np
import pytest
from numpy import inf, nan

import nonlin as nl
from tests.functions.test_softmax import SCHEDULES
from tests.oracle.rows import Rows
from tests.support.instruction_sets import on_every_isa
from tests.support.layouts import normal

BIG = np.finfo(np.float32).max
PAIR, FAR = [0.2689414, 0.7310586], [0.01798621, 0.9820138]  # 1 apart, and 4
ONE_AXIS = {name: (shape, axis) for name, (shape, axis) in SCHEDULES.items() if type(axis) is int}
every_schedule = pytest.mark.parametrize(("shape", "axis"), ONE_AXIS.values(), ids=list(ONE_AXIS))

CASES = {
    "cancellation": (nl.log_softmax, [0, -20], [-2.061154e-9, -20]),
    "masked row": (nl.softmax, [-inf] * 127, [0] * 127),
    "masked row, whole vectors": (nl.softmax, [-inf] * 128, [0] * 128),
    "masked block": (nl.softmax, [-inf] * 4096 + [0], [0] * 4096 + [1]),
    "subnormal weights": (nl.softmax, [0, 0, -1e30], [0.5, 0.5, 0]),
    "the whole range": (nl.softmax, [BIG, -BIG, BIG], [0.5, 0, 0.5]),
    "the whole range, scaled": (nl.get("softmax", scale=2.0**-126), [-(2.0**127), 2.0**127], FAR),
    "a scale of 0": (nl.get("softmax", scale=0.0), [BIG, -BIG, -inf], [0.5, 0.5, 0]),
    "the largest scale": (nl.get("softmax", scale=float(BIG)), [1, 2, 0], [0, 1, 0]),
    "a large offset": (nl.softmax, [1e6, 1e6 + 1], PAIR),
    "segments": (lambda x: nl.sequence_softmax(x, [0, 2, 4]), [1000, 1001, -1000, -999], PAIR * 2),
    "empty": (nl.softmax, [], []),
    "empty sum": (nl.logsumexp, [], -inf),
    "largest sum": (nl.logsumexp, [BIG, BIG], BIG),
}


@pytest.mark.parametrize(("function", "x", "expected"), CASES.values(), ids=list(CASES))
def test_known_answer(function, x, expected):
    for isa, got in on_every_isa(function, np.float32(x)).items():
        np.testing.assert_allclose(got, expected, rtol=2e-6, err_msg=isa)


def test_subnormals_are_flushed_only_where_they_do_not_count():
    x, dy = np.float32([0, -88.5]), np.float32([0, 1e10])
    nl.softmax(x)
    assert np.float32(1e-38) / np.float32(4) > 0
    np.testing.assert_allclose(nl.softmax.backward(x, dy)[1], 1e10 * np.exp(-88.5), 2e-5)
    np.testing.assert_allclose(nl.log_softmax(x.repeat([1, 999]))[0], -999 * np.exp(-88.5), 2e-5)
    np.testing.assert_allclose(nl.softmax(np.float32([0, 2.0**-126]), scale=2.0**126), PAIR, 2e-6)


def test_a_copy_with_other_defaults_shares_no_shortcut():
    x = normal((5, 5))
    for _ in range(3):
        rows, columns = nl.softmax(x), nl.get("softmax", axis=0)(x)
    np.testing.assert_allclose([rows.sum(1), columns.sum(0)], 1, 1e-6)


def test_a_16_bit_row_is_summed_in_32_bits():
    for isa, got in on_every_isa(nl.softmax, np.zeros(4096, np.float16)).items():
        assert (got == 1 / 4096).all(), isa


@pytest.mark.parametrize(
    "function",
    [
        nl.softmax,
        lambda x: nl.softmax(np.repeat(x, 2)[::2]),
        lambda x: nl.sequence_softmax(x, [0, len(x)]),
        lambda x: nl.sequence_softmax(np.stack([x, x], axis=1), [0, len(x)])[:, 1],
        lambda x: nl.segment_softmax(x, np.zeros(len(x), int)),
    ],
    ids=["plain", "strided", "sequence", "sequence in columns", "scattered"],
)
def test_a_long_sum(function):
    x = np.full(10**6 + 1, -1, np.float32)
    x[0] = 0
    assert function(x)[0] == pytest.approx(1 / (1 + 1e6 / np.e), rel=1.2e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [128, 256, 2100])
def test_many_small_weights_that_all_round_the_same_way(dtype, length):
    def every_layout(x):
        columns = x.T.copy()
        folded = [nl.softmax(columns[:, i : i + 4].copy(), 0) for i in range(0, len(x), 4)]
        ragged = nl.sequence_softmax(x.ravel(), np.arange(len(x) + 1) * length).reshape(x.shape)
        return nl.softmax(x), nl.softmax(columns, 0).T, np.hstack(folded).T, ragged

    x = np.repeat(np.finfo(dtype).eps * np.linspace(0.2, 1.6, 100)[:, None], length, axis=1)
    x = np.log(x).astype(dtype)
    x[:, :2] = 0
    expected = Rows(x).softmax()
    for isa, results in on_every_isa(every_layout, x).items():
        for got in results:
            expected.check(got, isa)


@every_schedule
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_huge_dy_does_not_overflow_on_its_way(shape, axis, dtype):
    x = normal(shape, dtype)
    dy = np.where(normal(shape, seed=1) > -1, 0.9, -0.9).astype(dtype) * np.finfo(dtype).max
    expected = Rows(x, axis).softmax_backward(dy / 4)  # a quarter, which the oracle can hold
    expected.check(nl.softmax.backward(x, dy, axis) / 4)
    expected.check(nl.softmax.backward_from_output(nl.softmax(x, axis), dy, axis) / 4)


def test_a_scale_does_not_overflow_dy_before_it_is_weighed():
    x, dy = np.zeros(100, np.float32), np.float32(1e38)
    Rows(x, scale=8.0).logsumexp_backward(np.array([dy])).check(
        nl.logsumexp.backward(x, dy, scale=8.0)
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda x: nl.softmax(x, scale=1e39),
        lambda x: nl.logsumexp(x, scale=-1e39),
        lambda x: nl.log_softmax.backward(x, x, scale=1e39),
    ],
)
def test_a_scale_beyond_float32_needs_float64(call):
    assert np.isfinite(call(np.array([1e-10, 0]))).all()
    for _ in range(3):
        with pytest.raises(ValueError, match="scale is too large for float32"):
            call(np.float32([1e-10, 0]))


def with_first_row(values, shape, axis):
    """An array whose first row is `values[0]`, but starts and ends with the other two."""
    x = normal(shape)
    index = tuple(slice(None) if i == axis % len(shape) else 0 for i in range(len(shape)))
    x[index] = values[0]
    x[index][[0, -1]] = values[1:]
    others = np.ones(shape, bool)
    others[index] = False
    return x, index, others


@every_schedule
class TestSpecialRows:
    @pytest.mark.parametrize("values", [(1, 2, nan), (-inf, nan, -inf), (0, inf, nan)], ids=str)
    def test_a_nan_makes_its_row_nan_and_no_other(self, values, shape, axis):
        x, _, others = with_first_row(values, shape, axis)
        for function in (nl.softmax, nl.log_softmax):
            np.testing.assert_array_equal(np.isnan(function(x, axis)), ~others)
        np.testing.assert_array_equal(
            np.isnan(nl.softmax.backward(x, normal(shape), axis)), ~others
        )
        np.testing.assert_array_equal(np.isnan(nl.logsumexp(x, axis)), ~others.all(axis))

    def test_entries_at_infinity_share_the_row(self, shape, axis):
        x, row, _ = with_first_row((BIG, inf, inf), shape, axis)
        on_top = np.isinf(x[row])
        np.testing.assert_array_equal(nl.softmax(x, axis)[row], on_top / 2)
        np.testing.assert_allclose(
            nl.log_softmax(x, axis)[row], np.where(on_top, -np.log(2), -inf), 1e-6
        )
        assert np.ravel(nl.logsumexp(x, axis))[0] == inf

    def test_a_row_at_minus_infinity_has_no_weight_and_no_gradient(self, shape, axis):
        x, row, _ = with_first_row((-inf, -inf, -inf), shape, axis)
        dy = np.full_like(x, inf)
        assert not nl.softmax(x, axis)[row].any()
        assert (nl.log_softmax(x, axis)[row] == -inf).all()
        assert np.ravel(nl.logsumexp(x, axis))[0] == -inf
        assert not nl.softmax.backward(x, dy, axis)[row].any()


@pytest.mark.parametrize("function", [nl.softmax, nl.log_softmax], ids=repr)
def test_what_is_masked_counts_for_nothing_even_a_nan(function):
    x, dy = normal((3, 40)), normal((3, 40), seed=1)
    where = x > -1
    where[1] = False
    y, dx = function(x, where=where), function.backward(x, dy, where=where)
    assert (y[~where] == (0 if function is nl.softmax else -inf)).all()
    assert not dx[~where].any()
    from_output = function.backward_from_output(y, dy, where=where)
    for junk in (nan, inf):
        x[~where] = dy[~where] = junk
        np.testing.assert_array_equal(function(x, where=where), y)
        np.testing.assert_array_equal(function.backward(x, dy, where=where), dx)
        np.testing.assert_array_equal(
            function.backward_from_output(y, dy, where=where), from_output
        )


def test_every_backward_of_a_row_at_minus_infinity_is_zero():
    x, dy = np.full(40, -inf, np.float32), normal(40)
    for function in (nl.softmax, nl.log_softmax):
        assert not function.backward(x, dy).any()
        assert not function.backward_from_output(function(x), dy).any()
    assert not nl.logsumexp.backward(x, inf).any()


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)], ids=str)
@pytest.mark.parametrize("axis", [0, 1, None])
def test_empty_arrays(shape, axis):
    x = np.empty(shape, np.float32)
    assert nl.softmax(x, axis).shape == nl.softmax.backward(x, x, axis).shape == shape
    np.testing.assert_array_equal(nl.logsumexp(x, axis), x.max(axis, initial=-inf), strict=True)


def test_a_number_is_a_row_of_one():
    assert (nl.softmax(3.0), nl.log_softmax(3.0), nl.logsumexp(3.0)) == (1, 0, 3)
