"""`nl.check` finds where a formula, as written, loses digits or makes a NaN."""

import numpy as np
import pytest

import nonlin as nl


def test_a_sound_formula_gets_a_small_error_and_no_nan():
    report = nl.check("sigmoid")
    assert 0.5 <= report.value.ulps <= 4
    assert report.value.nan_inputs.size == report.slope.nan_inputs.size == 0
    assert "NaN" not in repr(report)


def test_cancellation_is_found_with_an_input_that_shows_it():
    naive = nl.activation(lambda x: np.exp(np.minimum(x, 1)) - 1)
    found = nl.check(naive).value
    assert found.ulps > 1e6
    assert found.got == naive(np.float32(found.input))
    assert abs(found.got / np.expm1(found.input) - 1) > 0.05


def test_a_nan_from_overflow_is_found_with_the_parameters_given():
    naive = nl.activation(lambda x, k=1.0: np.exp(k * x) / (1 + np.exp(k * x)))
    report = nl.check(naive, k=2.0)
    assert report.value.nan_inputs[0] == pytest.approx(np.log(np.finfo("f").max) / 2, abs=0.01)
    assert "NaN" in repr(report)


def test_only_an_elementwise_activation_can_be_checked():
    with pytest.raises(TypeError, match="elementwise"):
        nl.check(nl.softmax)
