"""Any row formula in C: its values, and its gradients by inputs and by parameters."""

import ctypes

import numpy as np
import pytest

import nonlin as nl
from tests.backends.gpu.promises import normal
from tests.backends.gpu.tools import run_tool
from tests.exporting.test_c import SANITISERS, SELFTEST, build
from tests.support.row_formulas import as_tuple, random_formula


@nl.activation
def add_and_norm(x, skip, gain=1.0):
    total = x + skip
    return total, nl.rms_norm(total, gain), np.var(total, axis=-1)


@nl.activation
def lifted(x, floor=0.5):
    """`floor` meets a reduction's result, so as an array it changes the passes."""
    return x / (np.max(abs(x), axis=-1, keepdims=True) + floor) * x.shape[-1]


def compiled(folder, functions, **options):
    """Return a function that calls an exported one by name, on arrays, floats and a length."""
    source = nl.export(functions, to="c", **options).replace("static inline void", "void")
    library = ctypes.CDLL(build(folder, source, "-shared", "-fPIC"))
    kinds = {float: ctypes.c_float, int: ctypes.c_size_t}

    def call(name, *arguments):
        words = (kinds.get(type(x), lambda x: ctypes.c_void_p(x.ctypes.data))(x) for x in arguments)
        getattr(library, f"nonlin_{name}_f32")(*words)

    return call


def assert_close(got, expected):
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, 2e-5, 2e-6 * np.abs(b).max())


def test_layer_norm_sums_its_parameters_gradients_over_rows(tmp_path):
    names = ["weight", "bias"]
    call = compiled(tmp_path, "layer_norm", arrays=names, wrt=[*names, "eps"])
    for n in (3, 32, 1001):
        (x, dy), (w, b) = normal((2, 4, n)), normal((2, n), seed=1)
        y, dx, dw, db, deps = x.copy(), dy.copy(), *np.zeros((2, n), "f4"), np.zeros(1, "f4")
        for i in range(len(x)):
            call("layer_norm", y[i], y[i], n, w, b, 0.1)
            call("layer_norm_backward", x[i], dx[i], dx[i], dw, db, deps, n, w, b, 0.1)
        x, wrt = x.astype("f8"), ("x", *names, "eps")
        expected = nl.layer_norm(x, w, b, 0.1), *nl.layer_norm.backward(x, dy, w, b, 0.1, wrt=wrt)
        assert_close([y, dx, dw, db, deps], expected)


def test_cross_entropy_takes_a_label_and_gives_one_loss(tmp_path):
    call, x = compiled(tmp_path, "cross_entropy", label_smoothing=0.1, fixed=True), normal(50)
    loss, dx = np.zeros(1, "f4"), np.zeros_like(x)
    for label in (0, 37, -100):
        call("cross_entropy", x, float(label), loss, 50)
        call("cross_entropy_backward", x, float(label), 0.5, dx, 50)
        f = nl.cross_entropy.with_defaults(label_smoothing=0.1)
        assert_close([loss, dx], [f(x, label), f.backward(x, label, 0.5)])
    call("cross_entropy", x, 50.0, loss, 50)
    assert np.isnan(loss)


def test_several_results(tmp_path):
    call, (x, skip, *dy) = compiled(tmp_path, add_and_norm), normal((4, 45))
    y, dx = [*np.zeros((2, 45), "f4"), np.zeros(1, "f4")], np.zeros((2, 45), "f4")
    call("add_and_norm", x, skip, *y, 45, 2.0)
    call("add_and_norm_backward", x, skip, *dy, 3.0, *dx, 45, 2.0)
    assert_close(y, add_and_norm(x, skip, 2.0))
    assert_close(dx, add_and_norm.backward(x, skip, (*dy, 3.0), 2.0))


def test_a_mask_a_bias_and_an_elementwise_functions_parameter(tmp_path):
    options = {"arrays": ["where", "bias", "negative_slope", "floor"], "wrt": "negative_slope"}
    call = compiled(tmp_path, ["softmax", "leaky_relu", lifted], **options)
    (x, dy, p), (y, dx, dp) = normal((3, 9)), np.zeros((3, 9), "f4")
    call("softmax", x, y, 9, np.float32(dy > 0), p)
    call("leaky_relu_backward", x, dy, dx, dp, 9, p)
    assert_close([y], [nl.softmax(x, where=dy > 0, bias=p)])
    assert_close([dx, dp], nl.leaky_relu.backward(x, dy, p, wrt=("x", "negative_slope")))
    call("lifted_backward", x, dy, dx, 9, p * p)
    assert_close([dx], [lifted.backward(x, dy, p * p)])


@pytest.mark.slow
def test_the_selftest_passes_for_every_row_function(tmp_path):
    built_in = [f for f in map(nl.get, nl.names("axis")) if isinstance(f, nl.Activation)]
    pair = nl.activation(lambda x, k=2.0: (np.sinh(x), np.mod(x, k)))
    options = {"arrays": "weight", "wrt": ["weight", "gain", "floor"], "selftest": True}
    source = nl.export([*built_in, add_and_norm, lifted, pair], to="c", **options)
    run_tool(build(tmp_path, source + SELFTEST, *SANITISERS))


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 40), marks=pytest.mark.slow)])
def test_random_row_formulas_agree_with_numpy_and_pass_their_selftest(tmp_path, seeds):
    sources = {f"r{seed}": random_formula(seed) for seed in seeds}
    functions = {name: nl.activation(source) for name, source in sources.items()}
    options = {"arrays": "a", "wrt": ["a", "b"]}
    call, (x, a) = compiled(tmp_path, functions, **options), normal((2, 41))
    for name, source in sources.items():
        expected = as_tuple(source(x.astype("f8"), a.astype("f8"), 0.5))
        got = [np.zeros(np.shape(y), "f4") for y in expected]
        call(name, x, *got, 41, a, 0.5)
        # Some formulas are ill-conditioned, so NumPy's own error in float32 sets the scale.
        for y, exact, rounded in zip(got, expected, as_tuple(source(x, a, 0.5)), strict=True):
            assert abs(y - exact).max() <= 8 * abs(rounded - exact).max() + 2e-6 * abs(exact).max()
    (folder := tmp_path / "selftest").mkdir()
    run_tool(build(folder, nl.export(functions, "c", selftest=True, **options) + SELFTEST))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("rms_norm", {"arrays": "gain"}, "'gain' is not one"),
        ("rms_norm", {"wrt": "eps", "eps": 1.0}, "has a fixed value"),
        ("softmax", {"arrays": "scale"}, "always compiled in"),
        ("softmax", {"causal": True}, "causal needs the shape"),
        ("cross_entropy", {"arrays": "ignore_index"}, "not an array"),
        ("segment_softmax", {}, "takes elementwise activations, row formulas"),
        ("elu", {"to": "cuda", "wrt": "alpha"}, "are for to='c'"),
    ],
)
def test_bad_requests_are_named(function, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nl.export(function, **{"to": "c", **options})
