"""Every elementwise function keeps its promised bound, in every dtype and instruction set.

The 16-bit types are checked at all 65,536 inputs. All inputs include NaN and the infinities.
"""

import numpy as np
import pytest
from ml_dtypes import finfo

import nonlin as nl
from tests.oracle import expectation, inputs, reference, textbook
from tests.oracle.bounds import widen
from tests.support.instruction_sets import assert_on_every_isa, on_every_isa

NAMES = nl.names(kind="elementwise")
OTHER_PARAMETERS = [
    pytest.param(name, parameters, id=f"{name}{tuple(parameters.values())}")
    for name, choices in inputs.OTHER_PARAMETERS.items()
    for parameters in choices
]
NOT_MONOTONIC = {"abs", "gelu", "gelu_tanh", "hardswish", "mish", "quick_gelu", "silu", "square"}
NOT_MONOTONIC |= {"golu", "reciprocal", "serf", "telu", "xielu"}

every_dtype = inputs.judged(quick=inputs.SINGLE)
every_name = pytest.mark.parametrize("name", NAMES)


def upstream(x):
    return np.random.default_rng(1).uniform(-1, 1, x.size).astype(x.dtype)


def test_every_function_has_an_oracle():
    assert set(NAMES) == textbook.FORMS.keys() == reference.FORMS.keys()


@every_name
def test_defaults_are_the_textbooks(name):
    defaults = nl.get(name).defaults
    assert defaults == reference.defaults(name)
    assert all(other.keys() == defaults.keys() for other in inputs.OTHER_PARAMETERS.get(name, [{}]))


@every_dtype
@every_name
class TestAtDefaults:
    def test_value(self, name, dtype):
        x = inputs.dense(dtype)
        assert_on_every_isa(expectation(name, x), nl.get(name), x)

    def test_slope(self, name, dtype):
        x = inputs.differentiable(name, inputs.dense(dtype))
        assert_on_every_isa(expectation(name, x, 1), nl.get(name).grad, x)

    def test_backward(self, name, dtype):
        x = inputs.differentiable(name, inputs.dense(dtype))
        slope = abs(reference.function(name, 1)(widen(x)))
        x = x[~(slope > finfo(np.promote_types(dtype, np.float32)).max)]  # dy cannot rescue those
        dy = upstream(x)
        assert_on_every_isa(expectation(name, x, 1, dy=dy), nl.get(name).backward, x, dy)

    def test_limits_are_exact_and_bound_the_range(self, name, dtype):
        ends = np.array([-np.inf, np.inf], dtype)
        limits = reference.function(name)(ends.astype(float)).astype(dtype).astype(float)
        for isa, y in on_every_isa(nl.get(name), np.append(ends, inputs.dense(dtype))).items():
            y = widen(y)
            np.testing.assert_array_equal(y[:2], limits, err_msg=isa)
            if name not in NOT_MONOTONIC:
                assert not ((y < limits[0]) | (y > limits[1])).any(), isa


@pytest.mark.parametrize("dtype", [d for d in inputs.JUDGED_DTYPES if d != np.float32], ids=str)
@pytest.mark.parametrize("name", ["gelu", "log", "mish", "relu", "softplus", "tanh"])
def test_a_sample_of_the_slow_cases(name, dtype):
    TestAtDefaults().test_value(name, dtype)


@inputs.judged(inputs.WIDE, quick=inputs.SINGLE)
@pytest.mark.parametrize(("name", "parameters"), OTHER_PARAMETERS)
class TestAtOtherParameters:
    def test_value(self, name, parameters, dtype):
        x = inputs.dense(dtype)
        assert_on_every_isa(expectation(name, x, **parameters), nl.get(name), x, **parameters)

    def test_slope(self, name, parameters, dtype):
        x = inputs.dense(dtype)
        expected = expectation(name, x, 1, **parameters)
        assert_on_every_isa(expected, nl.get(name).grad, x, **parameters)


@pytest.mark.parametrize("dtype", inputs.DTYPES[:2], ids=str)
@pytest.mark.parametrize("name", inputs.OTHER_PARAMETERS)
def test_parameters_are_not_rounded_to_16_bits(name, dtype):
    x = inputs.dense(dtype)
    parameters = {p: v * (1 - 2**-12) for p, v in inputs.OTHER_PARAMETERS[name][0].items()}
    expectation(name, x, **parameters).check(nl.get(name)(x, **parameters))


@every_dtype
@pytest.mark.parametrize("name", ["exponential", "gelu", "log", "log1mexp", "mish", "silu"])
def test_an_unusual_neighbour_changes_no_bit(name, dtype):
    """Sorted inputs mostly take a kernel's quick loop; after a NaN they take its general one."""

    def both_ways(x):
        x = x[np.argsort(x.astype(float))]
        blocks = x[: x.size // 256 * 256].reshape(-1, 256)
        padded = np.pad(blocks, [(0, 0), (1, 1)], constant_values=np.nan)
        for function in (nl.get(name), nl.get(name).grad):
            yield function(padded[:, 1:-1]), function(padded[:, :-1])[:, 1:]

    with np.errstate(invalid="ignore"):
        x = inputs.dense(dtype)
        x = x[~np.isnan(x)]
    for isa, pairs in on_every_isa(lambda: list(both_ways(x))).items():
        assert all(quick.tobytes() == general.tobytes() for quick, general in pairs), isa


@pytest.mark.parametrize("dtype", inputs.DTYPES[:2], ids=str)
def test_a_selected_parameter_is_rounded_but_a_compared_one_is_not(dtype):
    x = inputs.dense(dtype)
    with np.errstate(invalid="ignore"):
        x = x[~np.isnan(x)]
    limit, value = 1 - 2**-13, 3 - 2**-12
    expected = np.where(widen(x) <= limit, value, widen(x)).astype(dtype)
    for isa, y in on_every_isa(nl.threshold, x, limit, value).items():
        assert y.tobytes() == expected.tobytes(), isa
