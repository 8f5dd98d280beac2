"""The public row functions keep their bounds on each device."""

import numpy as np
import pytest

import nonlin as nl
from tests.backends.gpu.promises import assert_close, normal
from tests.backends.gpu.tools import each_language
from tests.oracle.norms import CrossEntropy, Norm
from tests.oracle.rows import Rows
from tests.oracle.sparse import sparse_from_output, sparse_softmax
from tests.support.row_formulas import as_tuple, random_formula

slow, pytestmark = pytest.mark.slow, each_language
EPS = {"layer_norm": 1e-5, "rms_norm": 1e-6, "l2_normalize": 1e-12}


def cases(quick, *others):
    return [quick, *(pytest.param(*case, marks=slow) for case in others)]


@pytest.mark.parametrize(
    ("name", "shape", "axis", "dtype"),
    cases(
        ("layer_norm", (6, 96), -1, np.float32),
        ("layer_norm", (3, 20001), -1, np.float32),
        ("layer_norm", (50, 12), 0, np.float16),
        ("rms_norm", (300, 1024), -1, np.float16),
        ("rms_norm", (5, 7), -1, np.float32),
        ("l2_normalize", (5, 300), -1, np.float32),
    ),
    ids=str,
)
def test_norms(gpu, name, shape, axis, dtype):
    function, x, dy = nl.get(name), normal(shape, dtype), normal(shape, dtype, 1)
    if dtype == np.float32:
        x[0], x[1], x[2] = 1000 + x[0] / 30, x[1] * 1e30, x[2] * 1e-30
    weight = [] if name == "l2_normalize" else [normal(shape[-1], dtype, 2)]
    oracle, wide = Norm(name, x, EPS[name], axis), [np.float64(w) for w in weight]
    oracle.value(*wide).check(gpu(function, x, *weight, axis=axis))
    wrt, d = ("x", *["weight"] * len(weight)), gpu.put(dy)
    dx, *dweight = gpu(function.backward, x, d, *weight, axis=axis, wrt=wrt, out=d)
    oracle.gradient(dy, *wide).check(dx)
    for gradient in dweight:
        oracle.weight_gradient(dy, 0).check(gradient)


@pytest.mark.parametrize(
    ("shape", "smoothing"), cases(((7, 10), 0.0), ((3, 50257), 0.0), ((4, 300), 0.1)), ids=str
)
def test_cross_entropy(gpu, shape, smoothing):
    """The labels stay on the host, in a dtype that WebGPU lacks."""
    x, dy = normal(shape), normal(shape[0], seed=1)
    labels = np.random.default_rng(0).integers(shape[1], size=shape[0])
    labels[0], labels[1] = -100, shape[1] - 1
    oracle, d = CrossEntropy(x, labels, smoothing), gpu.put(x)
    oracle.value().check(gpu.get(nl.cross_entropy(d, labels, label_smoothing=smoothing)))
    nl.cross_entropy.backward(d, gpu.put(np.int32(labels)), dy, label_smoothing=smoothing, out=d)
    oracle.gradient(dy).check(gpu.get(d))


@pytest.mark.parametrize(
    ("name", "shape"), cases(("softmax", (2, 5, 9)), ("log_softmax", (2, 3, 300))), ids=str
)
def test_bias_and_causal(gpu, name, shape):
    function, (queries, keys) = nl.get(name), shape[-2:]
    x, bias = (np.round(normal(each, seed=len(each)) * 64) / 64 for each in (shape, shape[1:]))
    dy, rows = (
        normal(shape, seed=1),
        Rows(x + bias, where=np.tri(queries, keys, keys - queries) > 0),
    )
    getattr(rows, name)().check(gpu(function, x, bias=bias, causal=True))
    dx, dbias = gpu(function.backward, x, dy, bias=bias, causal=True, wrt=("x", "bias"))
    getattr(rows, f"{name}_backward")(dy).check(dx)
    assert_close(dbias, dx.sum(0))


@pytest.mark.parametrize(
    ("name", "shape", "axis", "dtype"),
    cases(
        ("sparsemax", (9, 50), -1, np.float32),
        ("sparsemax", (2, 20001), -1, np.float32),
        ("sparsemax", (30, 8), 0, np.float16),
        ("entmax15", (9, 50), -1, np.float32),
        ("entmax15", (2, 140_000), -1, np.float32),
    ),
    ids=str,
)
def test_sparse_softmaxes(gpu, name, shape, axis, dtype):
    function, x, dy = nl.get(name), normal(shape, dtype), normal(shape, dtype, 1)
    x[0] /= 1000  # so that most of this row has weight
    y = gpu(function, x, axis=axis)
    sparse_softmax(name, x, axis).check(y)
    got = gpu(function.backward_from_output, y, dy, axis=axis)
    sparse_from_output(name, y, dy, axis).check(got)


@pytest.mark.parametrize(
    ("seed", "shape", "axis"),
    cases((1, (6, 20), -1), (2, (9, 8), 0), (3, (3, 301), -1), (4, (2, 3, 5), (0, 2))),
    ids=str,
)
def test_a_users_row_formula_and_its_gradients(gpu, seed, shape, axis):
    function = nl.activation(random_formula(seed))
    x, a = normal(shape) / 3, normal(shape[-1], seed=1) / 3
    values = function(np.float64(x), np.float64(a), 0.5, axis=axis)
    dys = [normal(y.shape, seed=2) for y in as_tuple(values)]

    def both_passes(move):
        dy = tuple(map(move, dys)) if type(values) is tuple else move(dys[0])
        gradients = function.backward(move(x), dy, move(a), 0.5, axis=axis, wrt=("x", "a", "b"))
        return [*as_tuple(function(move(x), move(a), 0.5, axis=axis)), *gradients]

    for got, expected in zip(both_passes(gpu.put), both_passes(np.float64), strict=True):
        np.testing.assert_allclose(gpu.get(got), expected, 1e-4, 1e-5 * (1 + abs(expected).max()))
