"""What a user's formula is built from is accurate too, out to the ends of each type."""

import numpy as np
import pytest
from scipy import special

import nonlin as nl
from tests.oracle import inputs, normal, reference
from tests.oracle.bounds import VALUE, Bound, Expectation, widen
from tests.support.instruction_sets import assert_on_every_isa

# NumPy's own functions serve as the oracle, in a wider type. SciPy's have no long double loops.
PRIMITIVES = {
    "arcsinh": lambda x: np.arcsinh(x),
    "arctan": lambda x: np.arctan(x),
    "cos": lambda x: np.cos(x),
    "erf": lambda x: special.erf(x),
    "erfc": lambda x: special.erfc(x),
    "exp": lambda x: np.exp(x),
    "expit": lambda x: special.expit(x),
    "expm1": lambda x: np.expm1(x),
    "floor": lambda x: np.floor(x),
    "log": lambda x: np.log(x),
    "log1p": lambda x: np.log1p(x),
    "logaddexp(x, 0)": lambda x: np.logaddexp(x, 0),
    "logaddexp(2.5, x)": lambda x: np.logaddexp(2.5, x),
    "logaddexp(x, -x)": lambda x: np.logaddexp(x, -x),
    "ndtr": lambda x: special.ndtr(x),
    "sign": lambda x: np.sign(x),
    "sin": lambda x: np.sin(x),
    "sqrt": lambda x: np.sqrt(x),
    "tanh": lambda x: np.tanh(x),
    "x**3": lambda x: x**3,
    "x**-2": lambda x: x**-2,
}
STAND_INS = {"erf": normal.erf, "erfc": normal.erfc, "ndtr": normal.ndtr, "expit": reference.sigma}

POWERS = {
    "x**1.5": lambda x: x**1.5,
    "x**-0.375": lambda x: x**-0.375,
    "x**11": lambda x: x**11,
    "x**30.25": lambda x: x**30.25,
    "2**x": lambda x: 2**x,
    "0.75**x": lambda x: 0.75**x,
    "|x|**x": lambda x: abs(x) ** x,
}

pytestmark = inputs.judged(inputs.WIDE, quick=inputs.SINGLE)


def check(function, oracle, x, bound):
    assert_on_every_isa(Expectation(oracle, x, bound), lambda x: nl.activation(function)(x), x)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_primitive(name, dtype):
    function = PRIMITIVES[name]
    check(function, STAND_INS.get(name, function), inputs.dense(dtype), Bound(4))


@pytest.mark.parametrize("name", POWERS)
def test_power(name, dtype):
    check(POWERS[name], POWERS[name], inputs.dense(dtype), VALUE)


def test_a_negative_base_takes_whole_exponents_only(dtype):
    exponents = np.array([-3, -2, 0, 1, 2, 3, 0.5], dtype)
    got = nl.activation(lambda base, n: base**n)(np.full_like(exponents, -2), exponents)
    expected = [-0.125, 0.25, 1, -2, 4, -8, np.nan]
    np.testing.assert_allclose(got, expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_and_cosine_next_to_their_roots(name, dtype):
    """The floats nearest to multiples of π/2 are the hardest to reduce."""
    half_pi = normal.pi_like(widen(np.ones(1, dtype))) / 2
    multiples = np.concatenate([np.arange(1, 4000), np.geomspace(4000, 2**40, 4000).round()])
    hardest = 16367173 * 2.0**72 if dtype == np.float32 else 6381956970095103 * 2.0**797
    x = np.append(multiples * half_pi, hardest).astype(dtype)
    check(PRIMITIVES[name], PRIMITIVES[name], np.append(x, -x), Bound(4))
