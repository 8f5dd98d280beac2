"""NumPy's functions that formulas build from other operations: values, edges and slopes."""

import numpy as np
import pytest
from numpy import inf, nan
from scipy import special

import nonlin as nl
from tests.backends.gpu.tools import run_tool, webgpu
from tests.exporting.test_c import SELFTEST, build
from tests.support.instruction_sets import on_every_isa

EDGES = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, -1.5, 2.5, -2.5, 2, -2, 3, 8, -27, 0.1, inf, -inf, nan]

# Each function, and the error that it may have in ULPs.
UNARY = {
    "round": (np.round, 0),
    "Python's round": (lambda x: np.round(x) if isinstance(x, np.ndarray) else round(x), 0),
    "trunc": (np.trunc, 0),
    "ceil": (np.ceil, 0),
    "sinh": (np.sinh, 4),
    "cosh": (np.cosh, 4),
    "tan": (np.tan, 6),
    "arcsin": (np.arcsin, 4),
    "arccos": (np.arccos, 4),
    "arccosh": (np.arccosh, 4),
    "arctanh": (np.arctanh, 4),
    "exp2": (np.exp2, 2),
    "cbrt": (np.cbrt, 2),
    "log_expit": (special.log_expit, 4),
    "signbit": (lambda x: np.signbit(x) & ~np.isnan(x), 0),
    "isfinite": (lambda x: np.isfinite(x) * 2.0 + np.isinf(x), 0),
}
BINARY = {
    "mod": (lambda a, b: a % b, 0),
    "fmod": (np.fmod, 0),
    "hypot": (np.hypot, 3),
    "arctan2": (np.arctan2, 4),
    "heaviside": (np.heaviside, 0),
    "copysign": (lambda a, b: np.copysign(a, np.where(np.isnan(b), 1, b)), 0),
    "fmax": (lambda a, b: np.fmax(a, b) - np.fmin(a, 0), 0),
    "xlogy": (special.xlogy, 4),
}


def samples(dtype, seed):
    rng, size = np.random.default_rng(seed), np.dtype(dtype).itemsize
    anywhere = np.frombuffer(rng.bytes(3000 * size), dtype)
    near = np.concatenate([rng.uniform(-limit, limit, 2000) for limit in (1, 4, 90, 720)])
    return rng.permutation(
        np.concatenate([anywhere[np.isfinite(anywhere)][:2500], near.astype(dtype)])
    )


def assert_within(function, got, arguments, ulps):
    """float64 is compared with NumPy's float64, which may be off by one ULP itself."""
    dtype = got.dtype
    with np.errstate(all="ignore"):
        exact = np.asarray(function(*(x.astype(np.float64) for x in arguments)), np.float64)
        rounded = exact.astype(dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~finite], rounded[~finite])
        exact = exact if ulps else rounded
        errors = np.abs(got - exact)[finite] / np.spacing(np.abs(rounded[finite]))
    assert errors.max() <= ulps + (ulps and dtype == np.float64)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("function", "ulps"), UNARY.values(), ids=list(UNARY))
def test_a_function_of_one_argument_is_accurate(function, ulps, dtype):
    x = np.concatenate([np.array(EDGES, dtype), samples(dtype, 0)])
    assert_within(function, nl.activation(lambda x: function(x))(x), [x], ulps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("function", "ulps"), BINARY.values(), ids=list(BINARY))
def test_a_function_of_two_arguments_is_accurate(function, ulps, dtype):
    pairs = np.meshgrid(*[np.array(EDGES, dtype)] * 2)
    a, b = (np.concatenate([pairs[i].ravel(), samples(dtype, i)]) for i in range(2))
    assert_within(function, nl.activation(lambda a, b: function(a, b))(a, b), [a, b], ulps)


def test_floor_division_agrees_with_the_remainder():
    a, b = np.array([1, -1, 7, -7, 6, 1, 0.3]), np.array([0.1, 0.1, -2, -2, 3, 0, 0.1])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(nl.activation(lambda a, b: a // b)(a, b), a // b)


def test_powers_of_two_and_cube_roots_of_cubes_are_exact():
    whole = np.arange(-100, 100, dtype=np.float32)
    np.testing.assert_array_equal(nl.activation(lambda x: np.exp2(x))(whole), 2.0**whole)
    np.testing.assert_array_equal(nl.activation(lambda x: np.cbrt(x))(whole**3), whole)


SMOOTH_INSIDE = {
    "hyperbolic": lambda x: np.sinh(x) + np.cosh(2 * x) + np.arctanh(x) + np.arccosh(x + 2),
    "circular": lambda x: np.tan(x) + np.arcsin(x) + 2 * np.arccos(x) + np.arctan2(x, x * x - 0.1),
    "roots": lambda x: np.cbrt(x + 1.5) + np.hypot(x, 2 * x + 1) + np.exp2(x),
    "sinc": lambda x: np.sinc(x) + np.sinc(5 * x),
    "steps": lambda x: x * np.round(3 * x, 1) + np.heaviside(x, 0.5) + np.copysign(x, x - 0.5),
    "mod": lambda x: x % 0.3 + 2 % (x + 2.6) + np.fmod(x, 0.7) + x // 0.3,
    "select": lambda x: np.select([x < -0.5, x < 0.5], [x * x, 2], default=np.sin(x)),
    "piecewise": lambda x: np.piecewise(x, [x < 0.5, x < -0.5], [np.sin, 3, lambda t: t * t]),
    "polyval": lambda x: np.polyval([1, -2, 0, 4], x) + np.polynomial.polynomial.polyval(x, [1, 2]),
    "logit": lambda x: special.logit(x / 2 + 0.5),
}


@pytest.mark.parametrize("function", SMOOTH_INSIDE.values(), ids=list(SMOOTH_INSIDE))
def test_the_value_is_numpys_and_two_derivatives_match_differences(function):
    act, x, step = nl.activation(function), np.linspace(-0.9071, 0.9313, 37), 1e-6
    np.testing.assert_allclose(act(x), function(x), rtol=1e-13, atol=1e-14)
    for f in (act, act.grad):
        slope = (f(x + step) - f(x - step)) / (2 * step)
        np.testing.assert_allclose(f.grad(x), slope, rtol=1e-6, atol=1e-6)


def test_slopes_at_and_near_zero_do_not_cancel():
    sinc = nl.activation(lambda x: np.sinc(x))
    assert (sinc(0.0), sinc(3.0), sinc.grad(0.0)) == (1, 0, 0)
    assert sinc.grad(np.float32(1e-5)) == pytest.approx(-(np.pi**2) / 3 * 1e-5, rel=1e-6)
    for function in (np.sinh, np.arcsin, np.arctanh, np.tan):
        assert nl.activation(applying(function)).grad(0.0) == 1


def applying(function):
    return lambda x: function(x)


def test_polyval_takes_coefficients_that_are_a_parameter():
    act = nl.activation(lambda x, c=(1.0, 0.0, 0.0): np.polyval(c, x))
    assert act(2.0, c=(3, 2, 1)) == 17
    assert list(act.backward(2.0, 1.0, wrt="c")) == [4, 2, 1]


def test_stop_gradient_keeps_the_value_and_drops_the_slope():
    act = nl.activation(lambda x: x + nl.stop_gradient(np.round(x) - x))
    assert (act(2.25), act.grad(2.25)) == (2, 1)
    x = np.ones(3)
    assert nl.stop_gradient(x) is x


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_remainder_is_exact_on_every_instruction_set(dtype):
    a, b = samples(dtype, 0), samples(dtype, 1)
    for isa, got in on_every_isa(nl.activation(lambda a, b: np.fmod(a, b)), a, b).items():
        np.testing.assert_array_equal(got, np.fmod(a, b), err_msg=isa)


def everything(x):
    return sum(f(x) for name, f in SMOOTH_INSIDE.items() if name != "steps") + np.round(4 * x)


def through_jax(function, x):
    return function(pytest.importorskip("jax.numpy").asarray(x))


def through_the_array_api(function, x):
    return np.from_dlpack(function(pytest.importorskip("array_api_strict").asarray(x)))


def through_webgpu(function, x):
    return function(nl.to_device(x, webgpu("Vulkan").name))


@pytest.mark.slow
@pytest.mark.parametrize("run", [through_jax, through_the_array_api, through_webgpu])
def test_other_targets_have_every_function(run):
    act, x = nl.activation(everything), np.linspace(-0.9071, 0.9313, 37, dtype=np.float32)
    for function in (act, act.grad):
        np.testing.assert_allclose(run(function, x), function(x), rtol=1e-5, atol=1e-5)


@pytest.mark.slow
def test_exported_c_has_every_function(tmp_path):
    source = nl.export([nl.activation(everything)], "c", selftest=True, backward=True)
    run_tool(build(tmp_path, source + SELFTEST, "-O2"))
