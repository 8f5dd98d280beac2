"""Seeded random formulas agree with NumPy, and their gradients with finite differences."""

import numpy as np
import pytest
from scipy import special

import nonlin as nl

# Each keeps its result moderate and in the next one's domain.
UNARY = [
    np.tanh,
    np.sin,
    np.cos,
    np.arctan,
    np.arcsinh,
    np.negative,
    abs,
    special.erf,
    special.erfc,
    special.ndtr,
    special.expit,
    np.sinc,
    lambda u: np.sinh(np.tanh(u)),
    lambda u: 1 / (1 + np.exp(-u)),
    nl.gelu,
    nl.mish,
    nl.elu,
    nl.hardswish,
    lambda u: np.exp(-u * u),
    lambda u: np.expm1(np.minimum(u, 1.25)),
    lambda u: np.log(2 + u * u),
    lambda u: np.log1p(u**2),
    lambda u: np.sqrt(1 + u * u),
    lambda u: np.clip(u, -0.7, 0.9),
    lambda u: u * np.sign(u - 0.3),
    lambda u: u - 0.5 * np.floor(u + 0.123),
]
BINARY = [
    np.add,
    np.subtract,
    np.multiply,
    np.logaddexp,
    lambda u, v: np.hypot(u + 0.37, v),
    lambda u, v: u % (1.37 + v * v),
    lambda u, v: v / (np.exp(u) + 1),
    lambda u, v: np.maximum(u, v + 0.11),
    lambda u, v: np.minimum(u, v - 0.13),
    lambda u, v: u / (1 + v * v),
    lambda u, v: (1.5 + np.sin(u)) ** np.tanh(v),
    lambda u, v: np.where(u > 0.2, v, u * v),
    lambda u, v: np.where((u < 0.4) & (v > -0.6), 0, u - v),
]


def random_formula(seed):
    """Steps that each read earlier ones, so that values are shared as in real formulas."""

    def formula(x, z, a=0.75):
        rng, values = np.random.default_rng(seed), [a, z, x]
        for _ in range(10):
            other = values[rng.integers(len(values))]
            if rng.random() < 0.5:
                values.append(UNARY[rng.integers(len(UNARY))](values[-1]))
            else:
                values.append(BINARY[rng.integers(len(BINARY))](values[-1], other))
        return values[-1] + 0.5 * values[7]

    return formula


def differences(formula, arguments, position, step):
    def moved(by):
        return formula(*(v + by * (i == position) for i, v in enumerate(arguments)))

    return (moved(step) - moved(-step)) / (2 * step)


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 150))]
)
def test_random_formula(seed):
    formula = random_formula(seed)
    act = nl.activation(formula)
    x, z, a, dy = np.random.default_rng(seed).uniform(-2, 2, (4, 200))
    np.testing.assert_allclose(act(x, z, a), formula(x, z, a), rtol=1e-11, atol=1e-12)
    for position, got in enumerate(act.backward(x, z, dy, a, wrt=("x", "z", "a"))):
        fine, coarse = (differences(formula, (x, z, a), position, h) for h in (1e-6, 1e-5))
        smooth = np.isclose(fine, coarse, rtol=1e-6, atol=1e-7)  # not astride a kink
        assert smooth.mean() > 0.95
        np.testing.assert_allclose(got[smooth], (dy * fine)[smooth], rtol=1e-5, atol=1e-6)
