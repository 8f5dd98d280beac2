"""Several inputs, parameters and their gradients, and derivatives that the author gives."""

import inspect

import numpy as np
import pytest
from ml_dtypes import bfloat16

import nonlin as nl
from nonlin.backends.cpu import plan
from tests.oracle.inputs import DTYPES, dense
from tests.support.layouts import assert_same_bits, normal
from tests.support.processes import at_thread_counts

X, DY = normal((5, 3, 7), float, 1), normal((5, 3, 7), float, 2)


@nl.activation
def snake(x, alpha=1.0):
    """Oscillates about the identity."""
    return x + np.sin(alpha * x) ** 2 / alpha


@nl.activation
def mix(a, b, weight=0.25):
    return weight * a * a + a * b


@nl.activation
def polynomial(x, c=(1.0, 2.0, 3.0)):
    return sum(coefficient * x**power for power, coefficient in enumerate(c))


@pytest.fixture
def compilations(monkeypatch):
    seen, compiled = [], plan.Compiled
    monkeypatch.setattr(plan, "Compiled", lambda *args: seen.append(args) or compiled(*args))
    return seen


def test_an_activation_keeps_its_functions_name_docstring_and_signature():
    assert (snake.__name__, snake.__doc__) == ("snake", "Oscillates about the identity.")
    assert str(inspect.signature(snake)) == "(x, /, alpha=1.0, *, out=None)"


def test_a_parameter_goes_by_name_or_position():
    expected = X + np.sin(2 * X) ** 2 / 2
    for y in (snake(X, alpha=2), snake(X, 2.0), snake(X, np.float32(2)), snake(X, [2] * 7)):
        np.testing.assert_allclose(y, expected, rtol=1e-13)


@pytest.mark.parametrize("shape", [(), (7,), (3, 1), (5, 1, 1), (5, 1, 7), (1, 3, 7), (5, 3, 7)])
def test_a_parameter_broadcasts_and_its_gradient_has_its_shape(shape):
    w = normal(shape, float, 3)
    np.testing.assert_array_equal(nl.leaky_relu(X, w), np.where(X > 0, X, w * X))
    dx, dw = nl.leaky_relu.backward(X, DY, negative_slope=w, wrt=("x", "negative_slope"))
    np.testing.assert_array_equal(dx, np.where(X > 0, DY, w * DY))
    summed = tuple(i for i, n in enumerate((1,) * (3 - len(shape)) + shape) if n == 1)
    assert dw.shape == shape
    np.testing.assert_allclose(dw, (np.minimum(X, 0) * DY).sum(summed).reshape(shape), rtol=1e-12)


@pytest.mark.parametrize(
    ("dtype", "own"),
    [(np.float16, np.float32), (bfloat16, np.float64), (np.float32, np.float16), (float, bfloat16)],
)
def test_a_parameter_leaves_the_dtype_alone_and_its_gradient_keeps_its_own(dtype, own):
    x, w = -np.ones((100, 3), dtype), np.full(3, 0.5, own)
    assert_same_bits(nl.leaky_relu(x, w), np.full((100, 3), -0.5, dtype))
    dx, dw = nl.leaky_relu.backward(x, x, w, wrt=("x", "negative_slope"))
    assert dx.dtype == dtype
    assert_same_bits(dw, np.full(3, 100, own))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("shape", "own"), [((2**21,), ()), ((2**19, 3), (3,)), ((3, 2**19), (3, 1))]
)
def test_a_long_sum_is_accurate_and_the_same_on_any_threads(dtype, shape, own):
    x, w = np.full(shape, -1, dtype), np.zeros(own, np.float32)
    dy = np.full(shape, -0.1, dtype)
    dy.flat[::1001] = 3
    first, *others = at_thread_counts(
        lambda: nl.leaky_relu.backward(x, dy, w, wrt="negative_slope")
    )
    exact = -dy.sum(shape.index(max(shape)), float).reshape(own)
    np.testing.assert_allclose(first, exact, rtol=2e-6)
    for other in others:
        assert_same_bits(other, first)


def test_a_sum_over_nothing_is_zero():
    x = np.empty((0, 3))
    assert nl.leaky_relu.backward(x, x, np.ones(3), wrt="negative_slope").tolist() == [0, 0, 0]


def test_wrt_as_a_string_gives_an_array_and_as_a_tuple_a_tuple_in_its_order():
    dx, dalpha = snake.backward(X, DY, wrt=("x", "alpha"))
    assert_same_bits(snake.backward(X, DY), dx)
    assert snake.backward(X, DY, wrt="alpha") == pytest.approx(dalpha, rel=1e-13)
    assert [np.shape(g) for g in snake.backward(X, DY, wrt=("alpha", "x"))] == [(), X.shape]
    assert type(snake.backward(X, DY, wrt=("x",))) is tuple


def test_several_inputs_broadcast_and_each_gets_a_gradient_of_its_shape():
    a, b = X[:, :1], X[0]
    np.testing.assert_allclose(mix(a, b), 0.25 * a * a + a * b, atol=1e-13)
    da, db = mix.backward(a, b, DY)
    np.testing.assert_allclose(da, (DY * (0.5 * a + b)).sum(1, keepdims=True), atol=1e-12)
    np.testing.assert_allclose(db, (DY * a).sum(0), atol=1e-12)
    with pytest.raises(TypeError, match="backward"):
        mix.grad(a, b)


def test_gradients_go_to_a_tuple_of_outs():
    a, b, db = X.copy(), DY.copy(), np.empty_like(X)
    expected = mix.backward(a, b, DY)
    got = mix.backward(a, b, DY, out=(b, a))
    assert got[0] is b
    assert_same_bits(got, expected)
    assert mix.backward(X, DY, DY, out=(None, db))[1] is db
    assert_same_bits(db, expected[1])


def test_a_vector_of_coefficients():
    np.testing.assert_allclose(polynomial(X), 1 + 2 * X + 3 * X**2, rtol=1e-13)
    c = np.float32([0.5, -1, 2])
    np.testing.assert_allclose(polynomial(X, c=c), 0.5 - X + 2 * X**2, rtol=1e-13)
    dx, dc = polynomial.backward(X, DY, c=c, wrt=("x", "c"))
    np.testing.assert_allclose(dx, DY * (4 * X - 1), atol=1e-12)
    assert dc.dtype == c.dtype
    np.testing.assert_allclose(dc, [(DY * X**power).sum() for power in range(3)], rtol=1e-6)


def test_each_coefficient_may_be_an_array():
    c, dc = normal((3, 7), float), np.empty((3, 7))
    np.testing.assert_allclose(polynomial(X, c), c[0] + c[1] * X + c[2] * X**2, atol=1e-12)
    assert polynomial.backward(X, DY, c, wrt="c", out=dc) is dc
    np.testing.assert_allclose(dc, [(DY * X**power).sum((0, 1)) for power in range(3)], atol=1e-10)


def test_the_most_coefficients_allowed_all_get_gradients():
    act = nl.activation(lambda x, c=(1.0,) * 63: sum(k * i * x for i, k in enumerate(c)))
    assert act.backward(np.ones(5), np.ones(5), wrt="c").tolist() == [5 * i for i in range(63)]


def test_new_values_compile_nothing(compilations):
    act, x = nl.activation(lambda x, a=1.0: a * x), X.ravel()
    act(x), act(x, a=2.0), act.backward(x, x, a=2.0)
    assert len(compilations) == 3
    for value in (3.0, -1, 0.0, 1.0, 1e30):
        assert_same_bits(act(x, a=value), value * x)
        assert_same_bits(act.with_defaults(a=value)(x[:50]), value * x[:50])
        act.backward(x, x, a=value)
    assert len(compilations) == 3


def test_an_array_default_is_read_at_each_call():
    w = np.array(0.5)
    act = nl.get("leaky_relu", negative_slope=w)
    x = -np.ones(4)
    act(x), act(x)
    w[...] = 0.25
    assert act(x).tolist() == [-0.25] * 4


@pytest.mark.parametrize("name", [n for n in nl.names("elementwise") if nl.get(n).defaults])
def test_the_defaults_give_the_same_bits_however_they_are_passed(name):
    act, x = nl.get(name), dense(np.dtype(np.float32))
    x = x[~np.isnan(x)]
    assert_same_bits(act(x, **act.defaults), act(x))
    assert_same_bits(act.backward(x, x, **act.defaults), act.backward(x, x))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_parameter_gives_the_same_bits_as_a_number_and_as_an_array(dtype):
    x = normal(100, dtype)
    assert_same_bits(snake(x, np.full(100, 0.3)), snake(x, 0.3))


def test_a_given_slope_replaces_the_symbolic_one_also_inside_other_formulas():
    @nl.activation(grad=lambda x, gain: gain * (abs(x) < 1))
    def straight_through(x, gain=2.0):
        return gain * np.sign(x)

    assert straight_through.grad([-3, 0.5]).tolist() == [0, 2]
    assert straight_through.backward([-3, 0.5], [1, 4], gain=3, wrt="x").tolist() == [0, 12]
    assert straight_through.backward([-3, 0.5], [1, 4], wrt="gain") == 3
    assert nl.activation(lambda x: 5 * straight_through(x / 4)).grad(2.0) == 2.5


def test_several_inputs_take_a_given_slope_each():
    act = nl.activation(lambda a, b: a * b, grad=lambda a, b: (10 * b, 100 * a))
    assert act.backward(2.0, 3.0, 1.0) == (30, 200)
    with pytest.raises(nl.FormulaError, match="2 slopes"):
        nl.activation(lambda a, b: a * b, grad=lambda a, b: b)


def test_backward_from_output_needs_a_slope_from_the_output():
    act = nl.activation(lambda x, k=2.0: np.exp(k * x), grad_from_output=lambda y, k: k * y)
    assert_same_bits(act.backward_from_output(act(X, k=4), DY, k=4), DY * (4 * act(X, k=4)))
    for without in (snake, nl.gelu):
        with pytest.raises(ValueError, match="backward_from_output"):
            without.backward_from_output(X, DY)
    with pytest.raises(ValueError, match="negative_slope"):
        nl.leaky_relu.backward_from_output(X, DY, negative_slope=-1.0)


BAD_CALLS = {
    "an unknown parameter": (lambda: snake(X, beta=1), "beta.*alpha"),
    "a parameter twice": (lambda: snake(X, 1, alpha=1), "alpha"),
    "too many arguments": (lambda: snake(X, 1, 2), "alpha"),
    "a missing input": (lambda: mix(X), "a, b"),
    "a missing dy": (lambda: snake.backward(X), "dy"),
    "a parameter larger than x": (lambda: snake(X[0], X), "alpha"),
    "a dy larger than x": (lambda: snake.backward(X[0], DY), "dy"),
    "inputs that do not broadcast": (lambda: mix(X, X.T), "a .* b "),
    "too few coefficients": (lambda: polynomial(X, c=(1, 2)), "c must hold 3"),
    "a number for coefficients": (lambda: polynomial(X, c=1.0), "c must hold 3"),
    "an unknown wrt": (lambda: snake.backward(X, DY, wrt="beta"), "wrt.*beta"),
    "a repeated wrt": (lambda: snake.backward(X, DY, wrt=("x", "x")), "wrt"),
    "an empty wrt": (lambda: snake.backward(X, DY, wrt=()), "wrt"),
    "a number for wrt": (lambda: snake.backward(X, DY, wrt=0), "wrt"),
}


@pytest.mark.parametrize(("call", "message"), BAD_CALLS.values(), ids=list(BAD_CALLS))
def test_a_bad_call_names_the_argument(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_numbers_gradient_is_a_scalar_wherever_wrt_names_it():
    x = np.float32([-1, -2, 3])
    for _ in range(3):
        slope, dx = nl.leaky_relu.backward(x, x, 0.5, wrt=("negative_slope", "x"))
        assert (type(slope), slope, dx.shape) == (np.float64, 5, (3,))


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [
        ("leaky_relu", "negative_slope", 1e300),
        ("leaky_relu", "negative_slope", np.float64(-1e39)),
        ("elu", "alpha", 10**40),
        ("celu", "alpha", 1e-300),
        ("softplus", "beta", 1e-40),
    ],
)
def test_a_number_beyond_float32_is_refused_where_it_would_be_rounded(name, parameter, value):
    act, zero = nl.get(name, **{parameter: value}), np.float32([0])
    for call in [
        lambda: act(zero),
        lambda: act(zero.astype(np.float16)),
        lambda: nl.get(name)(zero, value),
        lambda: nl.fused(act)(zero),
        lambda: nl.export(act, to="c"),
        lambda: nl.export(act, to="wgsl", fixed=True),
    ]:
        with pytest.raises(ValueError, match=f"{parameter} is too .* for float32"):
            call()
    assert np.isfinite(act(zero.astype(np.float64))).all()
    assert nl.export(act, to="cuda", dtype="float64")


def test_the_backward_pass_refuses_it_too():
    with pytest.raises(ValueError, match="negative_slope is too large"):
        nl.leaky_relu.backward(np.float32([0]), 0.0, 1e300)


def test_an_infinite_bound_and_a_vanishing_factor_suit_float32():
    x = np.float32([-1, 2])
    assert nl.hardtanh(x, 0, np.inf).tolist() == nl.leaky_relu(x, 1e-300).tolist() == [0, 2]
