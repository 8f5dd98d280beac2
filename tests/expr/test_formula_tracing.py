"""A NumPy formula means the same traced, and what cannot be traced is refused by name."""

import copy
import math
import pickle
import random
import threading

import numpy as np
import pytest
from numpy import inf, nan
from scipy import special

import nonlin as nl

X = np.linspace(-3.1, 3.3, 41)

SUPPORTED = {
    "arithmetic": lambda x: (2 - x) * (x + 3) / (5 + x) - 1 / (+x - 4) + -x,
    "whole powers": lambda x: x**2 + x**3 + (x + 4) ** -2 + x**0 + (x / 2) ** 11,
    "other powers": lambda x: (x + 4) ** 0.5 + (x + 4) ** -0.5 + (x + 4) ** 1.7,
    "varying powers": lambda x: 2**x + (x + 4) ** x + np.power(x + 4, np.float32(1.5)),
    "comparisons": lambda x: (x > 0) * x + (x <= 1) * 2.0 + (x >= 2) * 4.0 + (x < -1) * 8.0,
    "logic": lambda x: np.where(((x > -1) & (x < 1)) | ~(x < 2), x, (x != 0) * 3.0 + (x == 9)),
    "logic with a constant": lambda x: np.where(True & (x > 0), x, np.logical_or(x < -1, False)),
    "where": lambda x: np.where(x > 0, x * x, np.where(x < -1, 2, -x)),
    "clip": lambda x: np.clip(x, -1, 2) + np.clip(x, None, 0.5) + np.clip(x, -x - 2, None),
    "maximum and minimum": lambda x: np.maximum(x, 0.1 * x) + np.minimum(1, x),
    "abs and sign": lambda x: abs(x) + np.abs(x - 1) * np.sign(x),
    "floor": lambda x: x * np.floor(x),
    "sqrt": lambda x: np.sqrt(x + 4),
    "exp": lambda x: np.exp(x) + np.expm1(-x),
    "log": lambda x: np.log(x + 4) + np.log1p(x * x),
    "logaddexp": lambda x: np.logaddexp(x, 0) + np.logaddexp(2 * x, -x),
    "tanh": lambda x: np.tanh(x),
    "sin and cos": lambda x: np.sin(x) + np.cos(3 * x),
    "arctan and arcsinh": lambda x: np.arctan(x) + np.arcsinh(2 * x),
    "erf": lambda x: special.erf(x) + special.erfc(x / 2),
    "ndtr and expit": lambda x: special.ndtr(x) + special.expit(x),
    "activations": lambda x: nl.gelu(x) + nl.leaky_relu(x, 0.3) + nl.tanh.grad(x),
    "gates": lambda x: nl.swiglu(x, x + 1) + nl.get("elu", alpha=2.0)(x),
    "NumPy's numbers": lambda x: np.float32(2) * x + np.int64(3) + np.sqrt(2) * np.array(0.5),
    "a constant": lambda x: 0 * x + 2,
}


@pytest.mark.parametrize("function", SUPPORTED.values(), ids=list(SUPPORTED))
def test_a_supported_call_has_numpys_value_and_slope(function):
    act, step = nl.activation(function), 1e-6
    np.testing.assert_allclose(act(X), function(X), rtol=1e-13, atol=1e-14)
    slope = (function(X + step) - function(X - step)) / (2 * step)
    np.testing.assert_allclose(act.grad(X), slope, rtol=1e-6, atol=1e-7)


def test_a_formula_is_traced_once():
    calls = []
    act = nl.activation(lambda x, a=1.0: calls.append(x) or a * x)
    act(X), act(X, a=2.0), act.backward(X, X)
    assert len(calls) == 1


TRUTH_VALUES = {
    "a sum": lambda x: (x > 0) + (x > 1),
    "a product in a sum": lambda x: ((x > 0) * (x < 3) + (x > 1)) * x,
    "a constant": lambda x: ((x > 0) + True) * x + ((x > 0) * np.True_ + (x > 1)),
    "a number": lambda x: (x > 0) * 1 + (x > 1),
    "extrema": lambda x: np.maximum(x > 0, x > 2) + np.minimum(x > 1, x < 3),
    "where": lambda x: np.where(x > 0, x > 1, True) + (x > 2),
    "abs": lambda x: abs(x > 0) + (x > 1),
    "like": lambda x: np.ones_like(x > 0) + (x > 1),
    "a square": lambda x: np.square(x > 0) + (x > 1),
    "a cast": lambda x: (x > 0).astype(x.dtype) + (x > 1) + x.astype(bool),
    "NumPy's own on the left": lambda x: (np.True_ & (x > 0)) + np.logical_xor(x > 1, x > 2),
}


@pytest.mark.parametrize("function", TRUTH_VALUES.values(), ids=list(TRUTH_VALUES))
def test_arithmetic_on_truth_values_is_numpys(function):
    np.testing.assert_array_equal(nl.activation(function)(X), function(X).astype(float))


DRAWS = {
    "np.random": lambda x: x + np.random.normal(),  # noqa: NPY002
    "a draw that only picks a branch": lambda x: x if np.random.rand() < 2 else -x,  # noqa: NPY002
    "random": lambda x: x * random.random(),
}


@pytest.mark.parametrize("function", DRAWS.values(), ids=list(DRAWS))
def test_random_numbers_are_refused_rather_than_frozen(function):
    with pytest.raises(nl.FormulaError, match=r"random numbers.*as an input"):
        nl.activation(function)


def test_a_draw_by_another_thread_does_not_spoil_a_trace():
    others = [threading.Thread(target=np.random.rand)]

    def formula(x):
        while others:
            thread = others.pop()
            thread.start()
            thread.join()
        return 2 * x

    assert nl.activation(formula)(3.0) == 6


def assigning(x):
    y = x.copy()
    y[x < 0] = 0
    return y


REFUSED = {
    "if": (lambda x: max(0, x), r"`if`.*np\.where"),
    "if on a parameter": (lambda x, a=1.0: x if a else 0, r"`if`.*np\.where"),
    "max": (lambda x: max(x, 0), r"`max`.*np\.maximum"),
    "chained comparison": (lambda x: 0 < x < 1, "chained.*&"),
    "math": (lambda x: math.exp(x), r"math.*np\.exp"),
    "an unknown ufunc": (lambda x: np.spacing(x), "spacing.*sin"),
    "SciPy's gamma": (lambda x: special.gamma(x), "gamma.*erf"),
    "a reduction": (lambda x: x - np.mean(x), "mean with axis=None.*axis=-1"),
    "a ufunc's method": (lambda x: np.add.reduce(x), "add"),
    "a ufunc's keyword": (lambda x: np.exp(x, dtype=float), "exp"),
    "an array's method": (lambda x: x.cumsum(), "cumsum"),
    "an array's attribute": (lambda x: x * x.shape[0], "shape"),
    "indexing": (lambda x: x[0], "index|subscript"),
    "another axis": (lambda x: x - x.max(axis=0), "max with axis=0"),
    "a reduction of a reduction": (lambda x: x.sum(axis=-1).sum(axis=-1), "keepdims=True"),
    "a new axis on an input": (lambda x: x[..., None], "add an axis"),
    "a function along a row": (lambda x: np.cumsum(x, axis=-1), r"np\.cumsum.*before or after"),
    "a namesake of a known function": (lambda x: np.emath.sqrt(x), "sqrt"),
    "SciPy's softmax": (lambda x: special.softmax(x, -1), r"special\.softmax: call nonlin's"),
    "SciPy's logsumexp": (lambda x: special.logsumexp(x, -1), r"special\.logsumexp: call"),
    "finfo": (lambda x: x + np.finfo(x.dtype).eps, "finfo.*plain number"),
    "size": (lambda x: x / x.size, r"x\.shape\[-1\]"),
    "an assignment": (assigning, r"y = np\.where"),
    "a narrow cast": (lambda x: x.astype(np.float16), "float16"),
    "out=": (lambda x: np.exp(x, out=x), "exp in place"),
    "where with one argument": (lambda x: np.where(x > 0), "where"),
    "asarray": (lambda x: np.asarray(x), "array"),
    "an array constant": (lambda x: x * np.ones(3), "parameter"),
    "a complex constant": (lambda x: x * 1j, "real"),
    "& between numbers": (lambda x: x & x, r"\(x > 0\) & "),
    "no result": (lambda x: None, "return"),
    "no results": (lambda x: (), "must return a value"),
    "no input": (lambda a=1.0: a, "input"),
    "*args": (lambda *xs: xs[0], "xs"),
    "a reserved name": (lambda x, out=1.0: x, "out"),
    "a default that is text": (lambda x, mode="fast": x, "mode"),
}


@pytest.mark.parametrize(("function", "message"), REFUSED.values(), ids=list(REFUSED))
def test_what_cannot_be_traced_is_named(function, message):
    with pytest.raises(nl.FormulaError, match=message):
        nl.activation(function)


def test_only_a_function_can_be_traced():
    with pytest.raises(TypeError, match="function"):
        nl.activation("x * 2")


def repeated(count):
    def formula(x):
        for _ in range(count):
            x = x * 0.5 + 1
        return x

    return formula


def test_a_formula_deeper_than_pythons_stack_runs():
    assert nl.activation(repeated(600))(7.0) == 2


def test_a_formula_past_the_size_limits_is_refused():
    for count in (5000, 10**12):
        with pytest.raises(nl.FormulaError, match="over 5000 operations"):
            nl.activation(repeated(count))
    inner = nl.activation(repeated(1000), grad=lambda x: 0)
    with pytest.raises(nl.FormulaError, match="over 5000 operations"):
        nl.activation(lambda x: inner(inner(inner(x))))
    with pytest.raises(nl.FormulaError, match=r"over \d+ arguments"):
        nl.activation(lambda x, c=(1.0,) * 1000: x * c[0])


@pytest.mark.parametrize("function", [repeated(2000), lambda x: np.where(x > 0, -0.0, np.nan)])
def test_an_unpickled_expression_is_the_same_object(function):
    body = nl.activation(function).formula.body
    assert pickle.loads(pickle.dumps(body)) is body is copy.deepcopy(body)


def test_shared_work_is_not_expanded_into_a_tree():
    def doubling(x):
        for _ in range(100):
            x = (x + x) * 0.5
        return x

    act = nl.activation(doubling)
    assert (act(3.0), act.grad(3.0)) == (3, 1)


TIES = {
    "where, chosen": (lambda x: np.where(x >= 1, 2 * x, 3 * x), 2),
    "where, otherwise": (lambda x: np.where(x > 1, 2 * x, 3 * x), 3),
    "maximum": (lambda x: np.maximum(x, 1), 0.5),
    "maximum, bound first": (lambda x: np.maximum(1, x), 0.5),
    "maximum, parameter first": (lambda x, bound=1.0: np.maximum(bound, x), 0.5),
    "maximum, moving bound": (lambda x: np.maximum(x, 3 * x - 2), 2),
    "minimum": (lambda x: np.minimum(x, 1), 0.5),
    "softplus": (lambda x: np.maximum(x - 1, 0) + np.log1p(np.exp(-abs(x - 1))), 0.5),
    "a built-in": (lambda x: nl.relu(x - 1), 0),
    "clip, below": (lambda x: np.clip(x, 1, 2), 0),
    "clip, above": (lambda x: np.clip(x, 0, 1), 0),
    "abs": (lambda x: abs(x - 1), 0),
}


@pytest.mark.parametrize(("function", "slope"), TIES.values(), ids=list(TIES))
def test_the_slope_at_a_tie(function, slope):
    assert nl.activation(function).grad(1.0) == slope


@pytest.mark.parametrize("pick", [np.maximum, np.minimum])
def test_a_tie_shares_the_gradient_evenly(pick):
    act = nl.activation(lambda x, bound=1.0: pick(x, bound))
    assert act.backward(1.0, 5.0, wrt=("x", "bound")) == (2.5, 2.5)


def test_logaddexp_has_a_gradient_where_its_arguments_are_infinite():
    act = nl.activation(lambda a, b, c: np.logaddexp(np.logaddexp(a, b), c))
    assert act.backward(-inf, -inf, 2.0, 1.0) == (0, 0, 1)
    assert act.backward(inf, inf, 2.0, 1.0) == (0.5, 0.5, 0)
    assert nl.activation(lambda x, a=1.0: np.logaddexp(x, a)).grad.grad(1.0) == 0.25


FLAT_BELOW_ZERO = {
    "where": lambda x: np.where(x > 0, x, 3),
    "a NaN in the other branch": lambda x: np.where(x > 0, np.log(x), 0),
    "a square": lambda x: np.maximum(x, 0) ** 2,
    "an infinite outer slope": lambda x: np.sqrt(np.maximum(x, 0)),
    "a product": lambda x: np.clip(x, 0, 1) * x,
    "a comparison": lambda x: (x > 0) * x,
    "floor": lambda x: np.floor(x),
    "sign": lambda x: np.sign(x),
    "an activation": lambda x: nl.tanh(nl.relu(x)),
}


@pytest.mark.parametrize("function", FLAT_BELOW_ZERO.values(), ids=list(FLAT_BELOW_ZERO))
def test_a_flat_region_gives_zero_for_any_dy_but_passes_on_a_nan_in_x(function):
    dx = nl.activation(function).backward([-2.5, -2.5, -2.5, nan], [inf, -inf, nan, 1])
    np.testing.assert_array_equal(dx, [0, 0, 0, nan])


@pytest.mark.parametrize("pick", [np.maximum, np.minimum])
def test_an_extremum_passes_on_a_nan_from_either_side(pick):
    assert np.isnan(nl.activation(lambda a, b: pick(a, b))([nan, 1], [1, nan])).all()
