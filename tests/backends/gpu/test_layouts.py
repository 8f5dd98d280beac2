"""Views, odd lengths, `out`, broadcasting and summed gradients, on each device."""

import numpy as np
import pytest

import nonlin as nl
from nonlin.engine.elementwise import Elementwise
from nonlin.expr.program import RandomWords
from nonlin.formulas.block import DROPOUT, dropout_arguments
from tests.backends.gpu.promises import assert_close, normal

both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float16])

KEYS = [
    np.s_[...],
    np.s_[1:, ::2, :, 1:],
    np.s_[:, 1, 2:5, ::3],
    np.s_[1, 2, 3, 1:],
    np.s_[2, 1, 0, 3, ...],
    np.s_[:, :0],
    np.s_[::-1, :, ::-2, ::-1],
]


@nl.activation
def polynomial(x, c=(0.5, -1.0, 0.25)):
    return c[0] + x * (c[1] + x * c[2])


@both_widths
def test_a_view_gives_the_bits_of_a_copy_and_writes_nothing_else(gpu, dtype):
    x = normal((3, 4, 5, 7), dtype)
    whole = gpu(nl.softsign, x)
    assert_close(whole, nl.softsign(x))
    for key in KEYS[
        : -1 if hasattr(gpu.put(x), "is_cuda") else None
    ]:  # tensors cannot run backward
        d, expected = gpu.put(x), x.copy()
        np.testing.assert_array_equal(gpu.get(nl.softsign(d[key])), whole[key], strict=True)
        view, expected[key] = d[key], whole[key]
        assert nl.softsign(view, out=view) is view
        np.testing.assert_array_equal(gpu.get(d), expected)


@both_widths
def test_odd_lengths_and_interleaved_halves(gpu, dtype):
    for length in (1, 2, 3, 9, 1025):
        x = normal(2 * length, dtype)
        d = gpu.put(x)
        nl.relu(d[::2], out=d[1::2])
        nl.relu(d[:length], out=d[:length])
        x[1::2] = nl.relu(x[::2])
        x[:length] = nl.relu(x[:length])
        np.testing.assert_array_equal(gpu.get(d), x)


def test_an_overlapping_out_gives_what_a_copy_would(gpu):
    x = normal(5000)
    d = gpu.put(x)
    nl.abs(d[:-1], out=d[1:])
    np.testing.assert_array_equal(gpu.get(d)[1:], abs(x[:-1]))


def test_a_bad_out_is_refused_before_anything_is_written(gpu):
    x, out = gpu.put(normal(6)), gpu.put(np.zeros(6, np.float32))
    with pytest.raises(ValueError, match="shape"):
        nl.relu(x, out=out[:5])
    with pytest.raises(TypeError, match="dtype"):
        nl.relu(x, out=gpu.put(np.zeros(6, np.float16)))
    with pytest.raises(TypeError, match="out must be"):
        nl.relu(x, out=np.zeros(6, np.float32))
    with pytest.raises(ValueError, match="overlap"):
        nl.swiglu.backward(x, x, x, out=(out[:], out[:]))
    assert not gpu.get(out).any()


@pytest.mark.parametrize(
    ("shape", "slopes", "dtype"),
    [
        ((300, 40), (40,), np.float32),
        ((5, 3, 6, 7), (3, 1, 1), np.float16),
        ((70001,), (), np.float32),
        ((0, 4), (4,), np.float32),
        pytest.param((3001, 5), (5,), np.float32, marks=pytest.mark.slow),
        pytest.param((6, 8, 4, 8), (6, 1, 4, 1), np.float32, marks=pytest.mark.slow),
    ],
)
def test_parameter_gradients_are_summed(gpu, shape, slopes, dtype):
    x, dy, w = normal(shape, dtype), abs(normal(shape, dtype, 1)), normal(slopes, np.float32, 2)
    assert_close(gpu(nl.leaky_relu, x, w), nl.leaky_relu(x, w))
    wrt = ("x", "negative_slope")
    got = gpu(nl.leaky_relu.backward, x, dy, w, wrt=wrt)
    for gradient, expected in zip(got, nl.leaky_relu.backward(x, dy, w, wrt=wrt), strict=True):
        assert_close(gradient, expected, ulps=8)


def test_sums_of_two_shapes_see_dy_before_it_is_overwritten(gpu):
    x, dy, a, b = normal((9, 8)), normal((9, 8), seed=1), normal(8, seed=2), normal((9, 1), seed=3)
    wrt, d = ("x", "a", "b"), gpu.put(dy)
    got = gpu(nl.linear.backward, x, d, a, b, wrt=wrt, out=d)
    for gradient, expected in zip(got, nl.linear.backward(x, dy, a, b, wrt=wrt), strict=True):
        assert_close(gradient, expected)


def test_a_vector_of_coefficients(gpu):
    x, dy, c = normal(50), normal(50, seed=1), normal(3, seed=2)
    d, expected = gpu.put(c), polynomial.backward(x, dy, c, wrt="c")
    out = gpu.put(np.zeros(3, np.float32))
    assert_close(gpu(polynomial.backward, x, dy, d, wrt="c", out=out), expected)


def test_parameters_may_stay_on_the_host(gpu):
    x, slopes = normal((4, 3)), [0.5, 2, -1]
    assert_close(gpu(nl.leaky_relu, x, slopes), nl.leaky_relu(x, slopes))


@both_widths
def test_the_dropout_mask_is_the_cpus(every_gpu, dtype):
    x, seed = normal((37, 12), dtype), 2**63 + 12345
    np.testing.assert_array_equal(
        every_gpu(nl.dropout, x, 0.3, seed=seed), nl.dropout(x, 0.3, seed=seed)
    )


def test_the_dropout_mask_follows_the_index_in_a_view(gpu):
    x = normal((9, 6, 11))
    for key in (np.s_[1:, ::2, 1:], np.s_[:, :, :8]):
        got = gpu.get(nl.dropout(gpu.put(x)[key], 0.5, seed=3))
        np.testing.assert_array_equal(got, nl.dropout(x[key], 0.5, seed=3))
    np.testing.assert_array_equal(gpu(nl.dropout, x, 0.0, seed=3), x)
    assert not gpu(nl.dropout, x * np.inf, 1.0, seed=3).any()


@pytest.mark.parametrize("origin", [2**32 - 8, 2**34 - 7])
def test_the_random_stream_carries_past_32_bits(gpu, origin):
    operation = Elementwise(DROPOUT).drawing(RandomWords(5, origin))
    x, rate = normal(600), dropout_arguments(0.5, True)
    np.testing.assert_array_equal(gpu(operation, x, *rate)[0], operation(x, *rate)[0])


@both_widths
def test_the_fused_block(gpu, dtype):
    block = nl.fused("gelu", dropout=0.25, error_clip=2.0)
    x, dy, bias = normal((700, 24), dtype), normal((700, 24), dtype, 1), normal(24, dtype, 2)
    assert_close(gpu(block, x, bias, seed=7), block(x, bias, seed=7))
    got = gpu(block.backward, x, dy, bias, seed=7)
    for gradient, expected in zip(got, block.backward(x, dy, bias, seed=7), strict=True):
        assert_close(gradient, expected)
