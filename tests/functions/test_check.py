"""`nl.check` passes sound formulas, and fails those with a wrong slope or a NaN of their own."""

import re

import numpy as np
import pytest

import nonlin as nl


def mean(x):
    return np.mean(x, axis=-1, keepdims=True)


@nl.activation(grad=lambda x, threshold: 1 / (1 + 4 * abs(x - threshold)) ** 2)
def spike(x, threshold=1.0):
    return np.where(x > threshold, 1.0, 0.0)


@nl.activation(grad=lambda x: 1.01 - np.tanh(x) ** 2)
def almost_tanh(x):
    return np.tanh(x)


SOUND = {
    "snake": lambda x, alpha=1.0: x + np.sin(alpha * x) ** 2 / alpha,
    "a quick wave": lambda x: np.sin(300 * x),
    "kinks and jumps": lambda x: abs(x) + np.floor(3 * x) * x + np.maximum(x, 1),
    "cancellation": lambda x: (1 + np.tanh(2 * x)) + 1e3 - 1e3,
    "coefficients": lambda x, c=(0.0, 1.0, 0.5): np.polyval(c, x),
    "two inputs": lambda a, b, k=2.0: nl.silu(a, k) * b,
    "two results": lambda a, b: (a + b, a * b),
    "a norm": lambda x, gain=1.0, eps=1e-6: gain * x / np.sqrt(mean(x * x) + eps),
    "a loss": lambda x, y, k=1.0: k * np.sum((nl.softmax(x) - y) ** 2, axis=-1) + x.max(axis=-1),
    "a straight-through estimator": lambda x: x + nl.stop_gradient(np.round(x) - x),
    "a surrogate inside": lambda v, x: (v + x) * (1 - spike(v + x)),
}


@pytest.mark.parametrize("function", SOUND.values(), ids=list(SOUND))
def test_a_sound_formula_passes(function):
    report = nl.check(nl.activation(function))
    assert report, report
    assert "passes on [-10.0, 10.0]" in repr(report)


@pytest.mark.slow
@pytest.mark.parametrize("name", nl.names())
def test_every_built_in_formula_passes(name):
    if not isinstance(nl.get(name), nl.Activation):
        with pytest.raises(TypeError, match="formula"):
            nl.check(name)
        return
    span = (0.01, 10) if name in ("log", "log1mexp", "sqrt", "reciprocal") else (-10, 10)
    report = nl.check(name, range=span, **{"labels": 3} if name == "cross_entropy" else {})
    assert report, report


WRONG = {
    "far off": (nl.activation(lambda x: np.tanh(x), grad=lambda x: 2 * x), "x"),
    "a hundredth off": (almost_tanh, "x"),
    "zero": (nl.activation(lambda x: np.tanh(x), grad=lambda x: 0), "x"),
    "on a short stretch": (
        nl.activation(lambda x: x * x, grad=lambda x: np.where(abs(x - 7) < 0.1, 0, 2 * x)),
        "x",
    ),
    "flat on one side only": (nl.activation(lambda x: nl.relu(x), grad=lambda x: 1), "x"),
    "the second input": (nl.activation(lambda a, b: a * b, grad=lambda a, b: (b, b)), "b"),
    "a parameter": (nl.activation(lambda x, k=2.0: k * k * x, grad={"k": lambda x, k: k * x}), "k"),
    "from the output": (
        nl.activation(lambda x: np.tanh(x), grad_from_output=lambda y: 1 - y),
        "x from the output",
    ),
    "inside a row formula": (nl.activation(lambda x: x - mean(10 * almost_tanh(x))), "x"),
}


@pytest.mark.parametrize(("act", "argument"), WRONG.values(), ids=list(WRONG))
def test_a_wrong_slope_fails_and_is_named(act, argument):
    report = nl.check(act)
    assert not report
    assert [x for x, found in report.comparisons.items() if found.outcome != "agrees"] == [argument]
    assert f"the slope by {argument} is wrong" in repr(report)


@nl.activation(grad=lambda x: 1)
def quantise(x, step=0.25):
    return step * np.round(x / step)


@pytest.mark.parametrize("act", [spike, quantise], ids=repr)
def test_a_surrogate_passes_and_is_called_one(act):
    report = nl.check(act)
    assert report
    assert {found.outcome for found in report.comparisons.values()} == {"a surrogate"}


def test_a_wrong_slope_is_no_surrogate_where_the_function_has_levelled_off():
    assert not nl.check(almost_tanh, range=(30, 40))


def test_errors_are_measured_with_an_input_that_shows_them_and_do_not_fail():
    assert 0.5 <= nl.check("sigmoid").value.ulps <= 4
    naive = nl.activation(lambda x: 1 - np.cos(x))
    report = nl.check(naive, range=(1e-4, 1))
    assert report
    assert report.value.ulps > 1e6
    assert report.value.got == naive(np.float32(report.value.input))


def test_a_nan_from_overflow_fails_inside_the_range_and_is_noted_outside():
    naive = nl.activation(lambda x, k=1.0: np.exp(k * x) / (2 + np.exp(k * x)))
    report = nl.check(naive, range=(-np.inf, np.inf), k=2.0)
    assert not report
    assert report.value.nan_inputs[0] == pytest.approx(np.log(np.finfo("f").max) / 2, abs=0.03)
    report = nl.check(naive)
    assert report
    assert "NaN first at x = 88.7" in repr(report)


@pytest.mark.parametrize(
    ("function", "what"),
    [
        (lambda x: np.sin(x) / x, "the value is NaN at 1 inputs, first at x = -?0"),
        (lambda x: np.sqrt(x * x), "the slope by x is NaN"),
        (lambda x, p=2.0: x * np.sqrt(p - 2), "by p is NaN"),
        (lambda a, b: np.log(a * a + b), "the value is NaN"),
        (lambda x: np.exp(20 * x) / mean(np.exp(20 * x)), "the value is NaN"),
    ],
)
def test_a_nan_that_the_formula_makes_fails(function, what):
    assert re.search(what, nl.check(nl.activation(function)).failures[0])


@pytest.mark.slow
def test_parameters_may_be_arrays():
    assert nl.check("leaky_relu", negative_slope=np.linspace(0, 1, 5))
    assert nl.check("rms_norm", weight=np.linspace(1, 2, 7))


def test_numpys_error_state_does_not_matter():
    with np.errstate(all="raise"):
        assert nl.check("gelu", range=(-np.inf, np.inf))


@pytest.mark.parametrize("span", [(1, 1), (2, 1), (0, np.nan), 3, (1, 2, 3), (1e39, 1e40)])
def test_a_bad_range_is_refused(span):
    with pytest.raises((TypeError, ValueError), match="range"):
        nl.check("relu", range=span)
