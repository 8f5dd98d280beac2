"""A result has the same bits in any layout, and no kernel touches a byte that is not its own."""

import numpy as np
import pytest

import nonlin as nl
from tests.oracle.inputs import DTYPES
from tests.support.instruction_sets import ISAS, worker
from tests.support.layouts import Placed, assert_same_bits, fenced, normal, random_shape
from tests.support.processes import at_thread_counts

every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
every_isa = pytest.mark.parametrize("isa", ISAS)


def check_random_layouts(dtype, seed, count):
    rng = np.random.default_rng(seed)
    for case in range(count):
        x = normal(random_shape(rng), dtype, case)
        source, target = Placed(x, rng), Placed(np.zeros_like(x), rng)
        target = source if rng.random() < 0.2 else target
        note = (x.shape, source.array.strides, target.array.strides)
        expected = nl.softsign(x)
        assert nl.softsign(source.array, out=target.array) is target.array
        assert_same_bits(target.array, expected, note)
        assert not target.spilled(), note


@every_isa
@every_dtype
def test_random_layouts(isa, dtype):
    worker(isa)(check_random_layouts, dtype, 0, 60)


def check_random_gradients(seed, count):
    """Small whole numbers, so that every sum is exact in any order."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shape, dtype = random_shape(rng, 40_000), rng.choice(DTYPES)
        kept = rng.random(len(shape)) < 0.5
        x, dy = rng.integers(-3, 4, (2, *shape)).astype(float)
        w = rng.integers(-3, 4, np.where(kept, shape, 1)).astype(float)
        inputs = [Placed(np.array(v, dtype), rng).array for v in (x, dy)]
        dx, dw = Placed(np.zeros(shape, dtype), rng), Placed(np.zeros(w.shape), rng)
        wrt, slope = ("x", "negative_slope"), Placed(w, rng).array
        nl.leaky_relu.backward(*inputs, slope, wrt=wrt, out=(dx.array, dw.array))
        np.testing.assert_array_equal(dx.array.astype(float), np.where(x > 0, dy, w * dy))
        summed = tuple(np.flatnonzero(~kept))
        np.testing.assert_array_equal(
            dw.array, np.sum(np.minimum(x, 0) * dy, summed, keepdims=True)
        )
        assert not dx.spilled()
        assert not dw.spilled()


@every_isa
@pytest.mark.parametrize("count", [10, pytest.param(200, marks=pytest.mark.slow)])
def test_gradients_in_random_layouts(isa, count):
    worker(isa)(check_random_gradients, count, count)


def check_every_length(dtype):
    x = normal(200, dtype)
    expected = nl.gelu(x)
    for n in range(len(x)):
        for at_end in (True, False):
            out = fenced(np.zeros(n, dtype), at_end)
            assert_same_bits(nl.gelu(fenced(x[-n:][:n], at_end), out=out), expected[-n:][:n])


@every_isa
@every_dtype
def test_every_length_ends_at_an_unreadable_page(isa, dtype):
    worker(isa)(check_every_length, dtype)


@pytest.mark.parametrize("name", ["gelu", "mish", "softplus", "tanh"])
def test_bits_do_not_depend_on_neighbours_position_or_stride(name):
    act, rng = nl.get(name), np.random.default_rng(0)
    x = (normal(1000) * 10.0 ** rng.integers(-5, 5, 1000)).astype(np.float32)
    expected, order = act(x), rng.permutation(1000)
    assert_same_bits(act(x[order]), expected[order])
    assert_same_bits(act(x[::-3]), expected[::-3])
    assert_same_bits([act(value) for value in x[:50]], expected[:50])
    assert_same_bits(act(np.broadcast_to(x[:, None], (1000, 5)))[:, 3], expected)


@every_dtype
def test_bits_do_not_depend_on_size_or_threads(dtype):
    x = normal(1009, dtype)
    large, expected = np.tile(x, (300, 1)), np.tile(nl.silu(x), (300, 1))
    for got in at_thread_counts(lambda: nl.silu(large)):
        assert_same_bits(got, expected)


@pytest.mark.parametrize("misalignment", [0, 1])
def test_a_result_larger_than_the_cache_is_whole(misalignment):
    x = np.tile(normal(1009), 5000)
    out = np.full(x.size + 2, 7, np.float32)
    expected = np.maximum(x, 0)
    assert np.array_equal(nl.relu(x), expected)
    assert np.array_equal(nl.relu(x, out=out[misalignment:][: x.size]), expected)
    assert out[-1] == 7


def test_the_result_has_the_inputs_memory_order():
    x = normal((4, 5, 6))
    for view in (x, x.T, x.transpose(1, 2, 0), x[::2, :, ::-1].T):
        for _ in range(2):  # a repeated call takes a shorter way
            assert nl.tanh(view).strides == np.empty_like(view).strides


def test_an_out_that_overlaps_its_input_gives_what_a_copy_would():
    rng = np.random.default_rng(0)
    for case in range(300):
        memory = normal((40, 40), seed=case)
        rows, columns = rng.integers(1, 13, 2)

        def view(memory=memory, rows=rows, columns=columns):
            steps, starts = rng.choice([1, 1, 2, -1], 2), rng.integers(0, 3, 2)
            whole = memory.T if rng.random() < 0.3 else memory
            part = whole[starts[0] :: abs(steps[0]), starts[1] :: abs(steps[1])][:rows, :columns]
            return part[:: np.sign(steps[0]), :: np.sign(steps[1])]

        x, dy, out = view(), view(), view()
        expected = nl.square.backward(x.copy(), dy.copy())
        assert_same_bits(nl.square.backward(x, dy, out=out), expected, case)


@pytest.mark.parametrize("shift", [-5000, -17, -1, 0, 1, 17, 5000])
def test_a_shifted_out_gives_what_a_copy_would(shift):
    memory = normal(60_000)
    x, out = memory[5000:55_000], memory[5000 + shift : 55_000 + shift]
    expected = nl.tanh(x)
    assert_same_bits(nl.tanh(x, out=out), expected)


def test_an_out_that_holds_a_broadcast_input_or_a_parameter_gives_what_a_copy_would():
    x = normal((50, 40))
    expected = nl.leaky_relu(x, x[0].copy())
    assert_same_bits(nl.leaky_relu(x, x[0], out=x), expected)
    expected = nl.reglu(x[:, :1].copy(), x)
    assert_same_bits(nl.reglu(x[:, :1], x, out=x), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
@pytest.mark.parametrize("shape", [(3001, 3), (700, 10), (2, 150, 33), (37, 530)])
def test_short_and_crossed_rows_match_packed_ones(shape, dtype):
    rng, block = np.random.default_rng(0), nl.fused("leaky_relu", dropout=0.3)
    x, dy, bias = (normal(s, dtype, seed) for seed, s in enumerate([shape, shape, shape[-1]]))
    spread = np.broadcast_to(bias, shape).copy()
    y, (dx, terms) = block(x, spread, seed=1), block.backward(x, dy, spread, seed=1)
    padded = fenced(np.concatenate([dy, x], axis=-1))[..., shape[-1] :]
    alternate = fenced(np.repeat(x, 2, axis=-1))[..., 1::2]
    for own_x, own_dy in [(x, dy), (padded, fenced(dy.T).T), (alternate, Placed(dy, rng).array)]:
        assert_same_bits(block(own_x, bias, seed=1), y)
        out = Placed(x, rng)
        _, total = block.backward(own_x, own_dy, bias, seed=1, out=out.array)
        assert_same_bits(out.array, dx)
        assert not out.spilled()
        exact = terms.reshape(-1, shape[-1]).sum(0, np.float64)
        slack = 4 * np.finfo(dtype).eps * np.abs(terms).sum(dtype=np.float64) / shape[-1]
        np.testing.assert_allclose(total, exact, rtol=0, atol=slack)


@pytest.mark.parametrize("offset", [0, 4, 17])
def test_a_result_too_large_for_the_cache_may_start_anywhere(offset):
    x = np.resize(normal(1001), 5_000_003)
    out = np.ndarray(x.shape, x.dtype, np.empty(x.nbytes + offset, np.uint8), offset)
    assert np.array_equal(nl.relu(x, out=out), np.maximum(x, 0))
