"""Higher derivatives, parameter gradients, slopes from the output, and slopes at kinks."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import nonlin as nl
from tests.oracle import expectation, inputs, reference, textbook
from tests.oracle.bounds import SLOPE, Expectation
from tests.support.instruction_sets import assert_on_every_isa

NAMES = nl.names(kind="elementwise")

# No kink lies on these: near zero, round the bend, and out in both tails.
SMOOTH_POINTS = np.array([1e-6, 1e-3, 0.07, 0.3, 0.9, 1.7, 2.9, 4.3, 8.1, 11.3, 19, 38, 77])
SMOOTH_POINTS = np.concatenate([SMOOTH_POINTS, -SMOOTH_POINTS])

SLOPES_FROM_OUTPUT = {
    "brelu": lambda y, max_val: (y > 0) & (y < max_val),
    "elu": lambda y, alpha: np.where(y > 0, 1, y + alpha),
    "exponential": lambda y: y,
    "hardtanh": lambda y, min_val, max_val: (y > min_val) & (y < max_val),
    "leaky_relu": lambda y, negative_slope: np.where(y > 0, 1, negative_slope),
    "linear": lambda y, a, b: np.full_like(y, a),
    "relu": lambda y: y > 0,
    "relu6": lambda y: (y > 0) & (y < 6),
    "selu": lambda y, alpha, scale: scale * np.where(y > 0, 1, y / scale + alpha),
    "sigmoid": lambda y: y * (1 - y),
    "softplus": lambda y, beta: -np.expm1(-beta * y),
    "sqrt": lambda y: 0.5 / y,
    "stanh": lambda y, a, b: (a - y) * (a + y) * b / a,
    "tanh": lambda y: (1 - y) * (1 + y),
}

KINKS = {
    "abs": (torch.abs, [0]),
    "brelu": (partial(functional.hardtanh, min_val=0, max_val=24), [0, 24]),
    "celu": (functional.celu, [0]),
    "elu": (functional.elu, [0]),
    "hardshrink": (functional.hardshrink, [-0.5, 0.5]),
    "hardsigmoid": (functional.hardsigmoid, [-3, 3]),
    "hardswish": (functional.hardswish, [-3, 3]),
    "hardtanh": (functional.hardtanh, [-1, 1]),
    "leaky_relu": (functional.leaky_relu, [0]),
    "log_sigmoid": (functional.logsigmoid, [0]),
    "relu": (functional.relu, [0]),
    "relu6": (functional.relu6, [0, 6]),
    "selu": (functional.selu, [0]),
    "softplus": (functional.softplus, [0]),
    "softshrink": (functional.softshrink, [-0.5, 0.5]),
    "softsign": (functional.softsign, [0]),
    "squared_relu": (lambda x: functional.relu(x) ** 2, [0]),
    "threshold": (partial(functional.threshold, threshold=1, value=0), [1]),
}

wide_dtypes = inputs.judged(inputs.WIDE, quick=inputs.SINGLE)


@wide_dtypes
@pytest.mark.parametrize("order", [2, *(pytest.param(n, marks=pytest.mark.slow) for n in (3, 4))])
@pytest.mark.parametrize("name", NAMES)
def test_higher_derivative(name, order, dtype):
    x, derivative = inputs.differentiable(name, SMOOTH_POINTS.astype(dtype)), nl.get(name)
    if (name, order) == ("golu", 3):  # It has a root at 0, where no relative error is small.
        x = x[abs(x) > 0.01]
    for _ in range(order):
        derivative = derivative.grad
    expectation(name, x, order).check(derivative(x))
    assert np.isnan(derivative(np.array([np.nan], dtype))).all()


@pytest.mark.parametrize("name", NAMES)
def test_second_derivative_has_limits_and_makes_no_nan(name):
    x = inputs.differentiable(name, inputs.dense(np.dtype(np.float32)))
    second = nl.get(name).grad.grad
    np.testing.assert_array_equal(x[np.isnan(second(x))], [np.nan])
    limits = {"exponential": np.inf, "square": 2, "squared_relu": 2}
    limits |= {"star_relu": 2 * 0.8944, "xielu": 1.6}
    assert second(np.float32([np.inf])) == np.float32(limits.get(name, 0))


@wide_dtypes
@pytest.mark.parametrize("name", inputs.OTHER_PARAMETERS)
def test_parameter_gradients(name, dtype):
    x, parameters = SMOOTH_POINTS.astype(dtype), inputs.OTHER_PARAMETERS[name][0]
    dy = np.random.default_rng(0).uniform(0.5, 1, (3, x.size)).astype(dtype)
    columns = {p: np.full_like(x, value) for p, value in parameters.items()}
    gradients = nl.get(name).backward(np.tile(x, (3, 1)), dy, **columns, wrt=tuple(parameters))
    for parameter, got in zip(parameters, gradients, strict=True):
        slopes = np.array([parameter_slope(name, v, parameters, parameter) for v in x.tolist()])
        assert got.dtype == dtype
        tolerance = 64 * np.finfo(dtype).eps  # of the terms, which may cancel
        np.testing.assert_allclose(got, dy.sum(0, float) * slopes, tolerance, tolerance)


def test_jump_relus_threshold_has_a_straight_through_gradient():
    x, options = np.array([0.7, 0.8, 1.2, 1.3]), {"threshold": np.ones(4), "bandwidth": 0.5}
    gradient = nl.jump_relu.backward(x, np.ones(4), **options, wrt="threshold")
    assert gradient.tolist() == [0, -2, -2, 0]


def parameter_slope(name, x, parameters, parameter):
    def form(value):
        return textbook.FORMS[name](textbook.mpf(x), **parameters | {parameter: value})

    return float(textbook.derivative(form, parameters[parameter], 1))


@pytest.mark.parametrize("name", SLOPES_FROM_OUTPUT)
def test_oracle_of_slopes_from_output(name):
    x = inputs.differentiable(name, SMOOTH_POINTS)
    for parameters in [reference.defaults(name), *inputs.OTHER_PARAMETERS.get(name, [])[:1]]:
        y, slope = (reference.function(name, order, **parameters)(x) for order in (0, 1))
        np.testing.assert_allclose(SLOPES_FROM_OUTPUT[name](y, **parameters), slope, atol=1e-14)


@inputs.judged(quick=inputs.SINGLE)
@pytest.mark.parametrize("name", SLOPES_FROM_OUTPUT)
def test_backward_from_output_is_as_good_as_the_rounded_output(name, dtype):
    activation = nl.get(name)
    others = inputs.OTHER_PARAMETERS.get(name, [])[:1] if dtype == np.float32 else []
    for parameters in [{}, *others]:
        y = activation(inputs.dense(dtype), **parameters)
        y = np.append(y[np.isfinite(y)], np.array([np.nan], dtype))
        dy = np.random.default_rng(0).uniform(0.1, 1, y.size).astype(dtype)
        slope = partial(SLOPES_FROM_OUTPUT[name], **reference.defaults(name) | parameters)
        expected = Expectation(lambda y, f=slope: f(y) + 0 * y, y, SLOPE, factor=dy, jumps=True)
        assert_on_every_isa(expected, activation.backward_from_output, y, dy, **parameters)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *[(name, {}) for name in ("abs", "gelu", "hardswish", "mish", "silu", "square")],
        ("leaky_relu", {"negative_slope": -1.0}),
        ("elu", {"alpha": -1.0}),
        ("selu", {"scale": -1.0}),
    ],
)
def test_an_output_that_hides_the_slope_is_refused(name, parameters):
    with pytest.raises(ValueError, match=name):
        nl.get(name).backward_from_output(np.ones(3), np.ones(3), **parameters)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", KINKS)
def test_slope_at_and_beside_a_kink_is_pytorchs(name, dtype):
    function, kinks = KINKS[name]
    kinks = np.array(kinks, dtype)
    x = np.concatenate([kinks, np.nextafter(kinks, -100), np.nextafter(kinks, 100), [-0.0]])
    x = x.astype(dtype)
    tensor = torch.tensor(x, requires_grad=True)
    function(tensor).sum().backward()
    np.testing.assert_allclose(nl.get(name).grad(x), tensor.grad, rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize(
    ("name", "x"),
    [
        *[
            (name, -30)
            for name in ("relu", "squared_relu", "hardswish", "sparse_plus", "threshold")
        ],
        *[(name, 30) for name in ("relu6", "brelu", "hardtanh", "hardsigmoid", "sparse_sigmoid")],
        *[(name, 0.25) for name in ("hardshrink", "softshrink")],
    ],
)
def test_a_flat_stretch_selects_zero_even_from_an_infinite_gradient(name, x):
    dx = nl.get(name).backward(np.float32([x, x]), np.float32([np.inf, -np.inf]))
    np.testing.assert_array_equal(dx, [0, 0])
