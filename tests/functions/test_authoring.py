"""What `nl.activation` takes besides the function: slopes, surrogates and static parameters."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import nonlin as nl

X = np.linspace(-2, 3, 41) + 0.013
ONES = np.ones_like(X)


def bump(u):
    return 1 / (1 + 10 * abs(u)) ** 2


def spike(x, threshold=1.0, height=2.0):
    return height * (x > threshold)


def test_a_slope_may_be_given_for_any_argument():
    slopes = {"x": lambda x, threshold: bump(x - threshold), "threshold": lambda x: 3 * x}
    dx, dthreshold, dheight = nl.activation(spike, grad=slopes).backward(
        X, ONES, threshold=ONES, wrt=("x", "threshold", "height")
    )
    np.testing.assert_allclose([dx, dthreshold], [bump(X - 1), 3 * X])
    assert dheight == np.count_nonzero(X > 1)


def test_each_coefficient_may_have_a_slope():
    line = nl.activation(lambda x, c=(1.0, 2.0): c[0] + c[1] * x, grad={"c": lambda x: (2, -x)})
    np.testing.assert_allclose(line.backward(X, ONES, wrt="c"), [2 * X.size, -X.sum()])


def test_a_threshold_learns_from_the_surrogate_of_its_step():
    function = nl.activation(spike, grad=lambda x, threshold, height: height * bump(x - threshold))
    for f in function, pickle.loads(pickle.dumps(function)):
        dthreshold, dheight = f.backward(X, ONES, threshold=0.5, wrt=("threshold", "height"))
        np.testing.assert_allclose(dthreshold, -2 * bump(X - 0.5).sum())
        assert dheight == np.count_nonzero(X > 0.5)


def test_a_quantiser_learns_its_step_size_from_a_straight_through_slope():
    quantise = nl.activation(lambda x, step=0.25: np.floor(x / step) * step, grad=lambda x: 1.0)
    expected = np.floor(X / 0.25) - X / 0.25
    np.testing.assert_allclose(quantise.backward(X, ONES, step=ONES / 4, wrt="step"), expected)


def test_a_second_input_follows_the_surrogate_too():
    fires = nl.activation(lambda v, level: 1.0 * (v > level), grad={"v": lambda v, w: bump(v - w)})
    dv, dlevel = fires.backward(X, ONES, ONES)
    np.testing.assert_allclose([dv, dlevel], [bump(X - 1), -bump(X - 1)])


def test_a_slope_that_does_not_follow_from_the_surrogate_is_refused():
    ternary = nl.activation(lambda x, t=0.5: 1.0 * (x > t) - (x < -t), grad=lambda x: 1.0)
    np.testing.assert_array_equal(ternary.backward(X, ONES), ONES)
    with pytest.raises(ValueError, match=r'grad=\{"x": \.\.\., "t": \.\.\.\}'):
        ternary.backward(X, ONES, wrt="t")


def test_a_remainder_is_a_step_too():
    quantise = nl.activation(lambda x, step=1.0: x - np.fmod(x, step), grad=lambda x: 1.0)
    np.testing.assert_allclose(quantise.backward(X, ONES, wrt="step"), (np.trunc(X) - X).sum())


def test_a_true_slope_is_no_surrogate():
    def shrink(x, t=0.5):
        return np.where(x > t, x - t, np.where(x < -t, x + t, 0))

    given = nl.activation(shrink, grad=lambda x, t: 1.0 * (abs(x) > t))
    assert given.backward(X, ONES, wrt="t") == nl.activation(shrink).backward(X, ONES, wrt="t")


def chebyshev(x, degree=3, gain=1.0, squash=False):
    x = np.tanh(x) if squash else x
    low, high = 1.0, x
    for _ in range(degree - 1):
        low, high = high, 2 * x * high - low
    return gain * high


def test_a_static_parameter_is_traced_once_for_each_value():
    degrees = []

    def source(x, degree=3, gain=1.0):
        degrees.append(degree)
        return chebyshev(x, degree, gain)

    function = nl.activation(source, static=("degree",))
    for degree, gain in [(2, 1.5), (5, 2.5), (3, 0.5)] * 4:
        np.testing.assert_allclose(function(X, degree, gain), chebyshev(X, degree, gain))
    assert degrees == [3, 2, 5]
    np.testing.assert_allclose(function.backward(X, ONES, degree=2), 4 * X)


def test_a_static_float_is_never_taken_for_an_ordinary_one():
    function = nl.activation(lambda x, p=1.0, g=1.0: g * (x if p > 1 else -x), static="p")
    for i in range(12):
        p, g = 0.5 + i % 2 + i / 100, 2.0 + i
        np.testing.assert_allclose(function(X, p=p, g=g), g * X * (1 if p > 1 else -1))


def test_other_static_defaults_serve_wherever_an_activation_does():
    function = nl.activation(chebyshev, static=("degree", "squash"))
    second = function.with_defaults(degree=2, gain=3.0)
    np.testing.assert_allclose(second.grad(X), 12 * X)
    np.testing.assert_allclose(nl.gated(second)(X, ONES), chebyshev(X, 2, 3.0))
    np.testing.assert_allclose(nl.fused(second)(X, 0.5), chebyshev(X + 0.5, 2, 3.0))
    np.testing.assert_allclose(
        nl.activation(lambda x: second(x, squash=True))(X), second(np.tanh(X))
    )
    restored = pickle.loads(pickle.dumps(second))
    np.testing.assert_array_equal(restored(X), second(X))
    with pytest.raises(ValueError, match="pickled before it was traced"):
        restored(X, degree=9)


def test_bad_options():
    with pytest.raises(nl.FormulaError, match="static names 'x'"):
        nl.activation(chebyshev, static=("x",))
    with pytest.raises(nl.FormulaError, match=r'static=\("mode",\)'):
        nl.activation(lambda x, mode="tanh": x)
    with pytest.raises(nl.FormulaError, match="grad maps arguments"):
        nl.activation(spike, grad={"thresold": bump})
    with pytest.raises(TypeError, match="hashable"):
        nl.activation(chebyshev, static=("degree", "squash"))(X, degree=np.arange(2))


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (nl.leaky_relu, "negative_slope"),
        (nl.softmax, "axis"),
        (nl.glu, "axis"),
        (nl.gelu, "defaults"),
        *[
            (nl.fused("elu", 0.5), x)
            for x in ("dropout", "error_clip", "scaling", "activation", "alpha")
        ],
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(function, name):
    with pytest.raises(AttributeError):
        setattr(function, name, 0.0)


def test_a_dropped_formula_is_freed_with_all_that_was_derived_from_it():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    function = nl.activation(lambda x: x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 0.321))
    for _ in range(3):
        function(torch.ones(2, 3, requires_grad=True)).sum().backward()
        function(np.ma.masked_less(X, 0)), function.backward(X, X)
    function(jax.numpy.ones(3))
    body = weakref.ref(function.formula.body)
    del function
    jax.clear_caches()
    gc.collect(), gc.collect()
    assert body() is None
