"""Dropout's mask depends on the seed, the rate and the element's index, and on nothing else."""

import numpy as np
import pytest
from numpy import inf, nan

import nonlin as nl
from nonlin.approx.philox import philox
from nonlin.engine.elementwise import Elementwise
from nonlin.expr.graph import lift, node
from nonlin.expr.ops import input as leaf
from nonlin.expr.program import Program, RandomWords
from nonlin.formulas.block import DROPOUT, dropout_arguments
from tests.oracle import philox as oracle
from tests.oracle.inputs import DTYPES, dense
from tests.support.instruction_sets import ISAS, worker
from tests.support.layouts import Placed, assert_same_bits, normal, random_shape
from tests.support.processes import at_thread_counts

# Counter, key and result, from the known-answer tests of D. E. Shaw Research's Random123.
KNOWN_ANSWERS = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


def mask(shape, p, seed):
    return nl.dropout(np.ones(shape, np.float32), p, seed=seed) != 0


@pytest.mark.parametrize(("counter", "key", "expected"), KNOWN_ANSWERS)
def test_the_generator_gives_the_published_answers(counter, key, expected):
    words = philox([lift(word, "u32") for word in counter], [lift(word, "u32") for word in key])
    halves = tuple(node("convert", half) for word in words for half in (word >> 16, word & 0xFFFF))
    got = np.reshape(Elementwise(Program("philox", (leaf("x"),), halves))(np.float32(0)), (4, 2))
    assert (got.astype(int) @ [2**16, 1]).tolist() == expected
    assert oracle.philox(counter, key).tolist() == expected


def test_the_pinned_mask_never_changes():
    assert np.packbits(mask(128, 0.5, seed=7)).tobytes().hex() == "c530738349ee6522bd1d3661ccc32da9"


def check_random_layouts(dtype, count):
    rng = np.random.default_rng(count)
    for _ in range(count):
        shape, seed = random_shape(rng, 20_000), int(rng.integers(2**64, dtype=np.uint64))
        x, out = Placed(np.ones(shape, dtype), rng), Placed(np.ones(shape, dtype), rng)
        nl.dropout(x.array, 0.75, seed=seed, out=out.array)
        assert_same_bits(out.array, np.array(4 * oracle.mask(shape, 0.75, seed), dtype), shape)
        assert not out.spilled()


@pytest.mark.parametrize("isa", ISAS)
def test_the_mask_follows_the_index_in_any_dtype_and_layout(isa):
    for dtype in DTYPES:
        worker(isa)(check_random_layouts, dtype, 3)


@pytest.mark.slow
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_many_layouts(isa, dtype):
    worker(isa)(check_random_layouts, dtype, 100)


VIEWS = {
    "contiguous": lambda x: x,
    "columns": lambda x: x[:, :333],
    "few columns": lambda x: x.reshape(-1, 5)[:, :3],
    "transposed": lambda x: x.T,
    "broadcast": lambda x: np.broadcast_to(x[0, 0], x.shape),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=list(VIEWS))
def test_the_mask_is_the_same_on_any_threads(view):
    x = view(np.ones((300, 1001), np.float32))
    expected = oracle.mask(x.shape, 0.1, 2**63 + 5)
    for y in at_thread_counts(lambda: nl.dropout(x, 0.1, seed=2**63 + 5)):
        assert np.array_equal(y != 0, expected)


@pytest.mark.parametrize("origin", [3, 2**32 - 50, 2**34 - 50, 2**62 + 1])
@pytest.mark.parametrize("stride", [1, 3])
def test_the_index_has_64_bits(origin, stride):
    operation = Elementwise(DROPOUT).drawing(RandomWords(9, origin, (stride,)))
    (y,) = operation(np.ones(200, np.float32), *dropout_arguments(0.5, True))
    assert np.array_equal(y != 0, oracle.kept(origin + stride * np.arange(200), 0.5, 9))


def test_kept_values_are_divided_by_the_keep_rate_unless_the_test_pass_scales():
    x, kept = normal(1000), oracle.mask((1000,), 0.3, 1)
    np.testing.assert_allclose(nl.dropout(x, 0.3, seed=1), kept * x.astype(float) / 0.7, 2e-7)
    np.testing.assert_array_equal(nl.dropout(x, 0.3, seed=1, scaling="test"), kept * x)


def test_a_dropped_element_is_zero_whatever_it_held():
    x = np.resize(np.float32([inf, -inf, nan]), 100)
    expected = np.where(oracle.mask((100,), 0.5, 1), x, 0)
    np.testing.assert_array_equal(nl.dropout(x, 0.5, seed=1), expected)
    assert not nl.dropout(x, 1).any()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_rate_of_zero_changes_no_value(dtype):
    with np.errstate(invalid="ignore"):
        x = dense(dtype)[~np.isnan(dense(dtype))]
    assert_same_bits(nl.dropout(x, 0), x)


@pytest.mark.slow
def test_rates_of_zero_and_one_hold_for_every_word():
    x = np.ones(10**8, np.float16)
    assert nl.dropout(x, 0, seed=0, out=x).view(np.uint16).all()
    assert not nl.dropout(x, 1, seed=0, out=x).view(np.uint16).any()


def assert_rate(events, p):
    assert abs(events.mean() - p) < 4.5 * np.sqrt(p * (1 - p) / events.size)


@pytest.mark.parametrize("p", [1e-4, 0.1, 0.5, 0.999])
def test_the_keep_rate(p):
    assert_rate(mask(2**22, p, seed=1), 1 - p)


def test_neighbours_rows_and_consecutive_seeds_are_independent():
    kept = mask((1024, 1024), 0.5, seed=0)
    for lag in (1, 2, 3, 4, 16, 64, 1024, 4096):
        assert_rate(kept.ravel()[lag:] == kept.ravel()[:-lag], 0.5)
    for seed in (1, 2, 2**32):
        assert_rate(kept == mask(kept.shape, 0.5, seed), 0.5)
    starts = np.array([mask(16, 0.5, seed) for seed in range(4000)])
    assert_rate(starts, 0.5)
    assert_rate(starts[1:] == starts[:-1], 0.5)


def test_each_call_without_a_seed_draws_a_fresh_one():
    assert len({mask(256, 0.5, None).tobytes() for _ in range(20)}) == 20
