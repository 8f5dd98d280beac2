"""The softmax family keeps its bounds on every loop schedule, dtype and instruction set.

Every array lies against an unreadable page. The quick run gives each schedule and instruction set
one dtype and one set of options, and the slow run gives it all of them.
"""

import itertools

import numpy as np
import pytest

import nonlin as nl
from tests.oracle.bounds import widen
from tests.oracle.inputs import JUDGED_DTYPES
from tests.oracle.rows import Rows, softmax_from_output
from tests.support.instruction_sets import ISAS, worker
from tests.support.layouts import Placed, assert_same_bits, fenced, normal, random_shape
from tests.support.processes import at_thread_counts

# A shape and axis for each way in which rows can lie.
SCHEDULES = {
    "short, along memory": ((67, 2), -1),
    "short, end to end": ((67, 7), -1),
    "short, across memory": ((3, 67), 0),
    "along": ((19, 131), -1),
    "along, in blocks": ((7, 1100), -1),
    "along, longer than the stack holds": ((3, 5003), -1),
    "along, a row to a tile": ((2, 9001), -1),
    "across": ((2, 21, 147), 1),
    "folded": ((1201, 3), 0),
    "folded, in chunks": ((50_003,), 0),
    "axes that merge": ((5, 6, 7), (1, 2)),
    "axes apart": ((5, 6, 7), (0, 2)),
}
OPTIONS = [(False, 1.0), (True, -0.375), (True, 1.0), (False, 2.5)]


def check_family(shape, axis, dtype, masked, scale, place=fenced, backward=True):
    x, dy = place(normal(shape, dtype, 1, scale=5)), place(normal(shape, dtype, 2))
    where = place(np.asarray(np.random.default_rng(3).random(shape) < 0.7)) if masked else None
    rows, options = Rows(x, axis, where, scale), {"axis": axis, "where": where, "scale": scale}

    def check(expected, function, *inputs, **more):
        out = place(np.zeros(np.shape(expected.truth), dtype))
        assert function(*inputs, **options, **more, out=out) is out
        expected.check(out, f"{function} {shape} {x.strides} {axis=} {masked=} {scale=}")
        return out

    y, log_y = check(rows.softmax(), nl.softmax, x), check(rows.log_softmax(), nl.log_softmax, x)
    total = check(rows.logsumexp(), nl.logsumexp, x, keepdims=True)
    if backward:
        check(rows.softmax_backward(dy), nl.softmax.backward, x, dy)
        check(rows.log_softmax_backward(dy), nl.log_softmax.backward, x, dy)
        check(
            softmax_from_output(widen(y), dy, axis, scale), nl.softmax.backward_from_output, y, dy
        )
        from_log = rows.log_softmax_from_output(widen(log_y), dy)
        check(from_log, nl.log_softmax.backward_from_output, log_y, dy)
        each = place(normal(total.shape, dtype, 4))
        check(rows.logsumexp_backward(each), nl.logsumexp.backward, x, each, keepdims=True)


def cases():
    for (i, schedule), (j, isa) in itertools.product(enumerate(SCHEDULES), enumerate(ISAS)):
        quick = (JUDGED_DTYPES[(i + j) % len(JUDGED_DTYPES)], OPTIONS[(i // 2 + 2 * j) % 4])
        for dtype, options in itertools.product(JUDGED_DTYPES, OPTIONS):
            is_quick = (dtype, options) == quick
            if is_quick or options in OPTIONS[:2]:
                marks = () if is_quick else pytest.mark.slow
                name = f"{schedule}-{isa}-{dtype}-{options}"
                yield pytest.param(schedule, isa, dtype, options, marks=marks, id=name)


@pytest.mark.parametrize(("schedule", "isa", "dtype", "options"), list(cases()))
def test_bounds(schedule, isa, dtype, options):
    worker(isa)(check_family, *SCHEDULES[schedule], dtype, *options)


def check_lengths(dtype, lengths, axis):
    for length, count in itertools.product(lengths, (1, 5, 16, 37)):
        x = fenced(normal((count, length) if axis else (length, count), dtype, length))
        expected = Rows(x, axis).softmax()
        expected.check(nl.softmax(x, axis, out=x), x.shape)


@pytest.mark.parametrize("isa", ISAS)
def test_row_lengths_around_each_threshold(isa):
    lengths = [1, 5, 17, 31, 32, 33, 64, 65, 1023, 1025, 2048, 2049, 4096, 4097]
    worker(isa)(check_lengths, np.float32, lengths, 1)


@pytest.mark.slow
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", JUDGED_DTYPES, ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_every_short_length(isa, dtype, axis):
    worker(isa)(check_lengths, dtype, range(1, 35), axis)


def check_short_rows_in_mixed_layouts(length):
    x, dy = normal((75, length)), normal((75, length), seed=1)
    expected = Rows(x).softmax_backward(dy)
    layouts = [
        fenced,
        np.asfortranarray,
        lambda a: fenced(np.hstack([a, a]))[:, length:],
        lambda a: fenced(a[::-1, ::-1].copy())[::-1, ::-1],
        lambda a: fenced(a.repeat(2, 1))[:, ::2],
    ]
    for i in range(len(layouts)):
        first, second, third = (layouts * 2)[i : i + 3]
        expected.check(nl.softmax.backward(first(x), second(dy), out=third(0 * x)), i)


@pytest.mark.parametrize(("isa", "length"), list(zip(ISAS, (6, 3, 5), strict=True)))
def test_short_rows_in_mixed_layouts(isa, length):
    worker(isa)(check_short_rows_in_mixed_layouts, length)


def check_many_lines_of_a_few_short_rows():
    for shape, axis in [((9, 3, 5), 1), ((9, 2, 32), 1), ((9, 5, 21), 1), ((9, 6, 5), 2)]:
        x, where = fenced(normal(shape)), fenced(normal(shape[1:], seed=1) > -1)
        y = nl.softmax(x, axis, where, out=fenced(np.zeros_like(x)))
        Rows(x, axis, where).softmax().check(y, shape)


@pytest.mark.parametrize("isa", ISAS)
def test_many_lines_of_a_few_short_rows(isa):
    worker(isa)(check_many_lines_of_a_few_short_rows)


def check_random_layout(seed):
    rng, placed = np.random.default_rng(seed), []
    shape = random_shape(rng, 20_000)
    axis = tuple(int(i) for i in np.flatnonzero(rng.random(len(shape)) < 0.4))

    def place(values):
        placed.append(Placed(values, rng))
        return placed[-1].array

    dtype, options = rng.choice(JUDGED_DTYPES), OPTIONS[rng.integers(4)]
    check_family(shape, axis or None, dtype, *options, place, backward=seed % 3 == 0)
    assert not any(array.spilled() for array in placed)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 120))]
)
def test_random_layouts(seed):
    worker(ISAS[seed // 3 % 3])(check_random_layout, seed)


@pytest.mark.parametrize(("shape", "axis"), SCHEDULES.values(), ids=list(SCHEDULES))
def test_in_place_gives_the_same_bits(shape, axis):
    x, dy = normal(shape), normal(shape, seed=1)
    y, dx = nl.softmax(x, axis), nl.softmax.backward(x, dy, axis)
    for position in (0, 1):
        inputs = [x.copy(), dy.copy()]
        assert_same_bits(nl.softmax.backward(*inputs, axis, out=inputs[position]), dx)
    assert_same_bits(nl.softmax(x, axis, out=x), y)


def test_an_out_that_overlaps_gives_what_a_copy_would():
    x = normal((40, 40))
    expected = nl.softmax(x[::-1].copy())
    assert_same_bits(nl.softmax(x[::-1], out=x), expected)
    expected = nl.logsumexp(x)
    assert_same_bits(nl.logsumexp(x, out=x[-1]), expected)
    x, dy = normal(5000, float), np.arange(5000)
    expected = nl.softmax.backward(x, dy)
    assert_same_bits(nl.softmax.backward(x, dy, out=dy.view(float)), expected)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((50_000, 2), 1), ((9, 50_257), 1), ((50_257, 9), 0), ((300, 1500), 0), ((3 * 10**6,), 0)],
    ids=str,
)
def test_large_arrays_keep_the_bound_and_their_bits_on_any_threads(shape, axis):
    x = normal(shape, scale=1)
    first, *others = at_thread_counts(lambda: nl.softmax(x, axis))
    Rows(x, axis).softmax().check(first)
    for other in others:
        assert_same_bits(other, first)


@pytest.mark.parametrize("shape", [(3, 1_500_001), (200, 30_016)], ids=str)
def test_results_that_stream_past_the_cache_have_the_same_bits(shape):
    x = np.resize(normal(10_007), shape)
    y = nl.log_softmax(x)
    assert_same_bits(y[-2:], nl.log_softmax(x[-2:]))


def test_where_and_dy_broadcast():
    x, causal = normal((2, 20, 20)), np.tri(20, dtype=bool)
    for where in (causal, causal[:, 7:8], causal[7].astype(int), True):
        Rows(x, where=np.asarray(where, bool)).softmax().check(nl.softmax(x, where=where))
    Rows(x).softmax_backward(x[0]).check(nl.softmax.backward(x, x[0]))


@pytest.mark.parametrize("axis", [0, -1, (0, 2), (-1, -2), None, ()], ids=str)
def test_logsumexp_drops_or_keeps_its_axes(axis):
    x = normal((20, 21, 22))
    kept, dropped = nl.logsumexp(x, axis, keepdims=True), nl.logsumexp(x, axis)
    Rows(x, axis).logsumexp().check(kept)
    assert_same_bits(dropped, np.squeeze(kept, axis))
    expected = Rows(x, axis).logsumexp_backward(kept)
    expected.check(nl.logsumexp.backward(x, dropped, axis))


def test_the_result_has_the_inputs_memory_order():
    x = normal((20, 21, 22)).transpose(1, 2, 0)
    assert nl.softmax(x).strides == nl.softmax(x).strides == x.strides


def test_the_oracle_rejects_the_naive_forms():
    x = normal((100, 10), scale=10)
    shifted = x - x.max(1, keepdims=True)
    with pytest.raises(AssertionError, match="wrong"):
        Rows(x).log_softmax().check(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))
    with pytest.raises(AssertionError, match="wrong"):
        Rows(x).softmax().check(nl.softmax(x) * np.float32(1.00001))
