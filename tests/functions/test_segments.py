"""softmax over ragged sequences and over unsorted segment ids."""

import numpy as np
import pytest
from numpy import inf, nan

import nonlin as nl
from tests.oracle.bounds import widen
from tests.oracle.inputs import JUDGED_DTYPES
from tests.oracle.rows import Rows, softmax_from_output
from tests.support.instruction_sets import ISAS, worker
from tests.support.layouts import Placed, assert_same_bits, fenced, normal
from tests.support.processes import at_thread_counts, peak_bytes

LENGTHS = [0, 1, 2, 0, 0, 3, 15, 16, 17, 64, 300, 1, 0, 5, 33, 7, 8, 9, 4, 1100, 0]
COLUMNS = [(), (3,), (8,), (19,), (1,), (2,), (32,)]
FORMS = ["sequence_softmax", "segment_softmax"]
every_form = pytest.mark.parametrize("form", FORMS)


def segments(form, lengths):
    """What the function takes, and each row's segment."""
    ids = np.repeat(np.arange(len(lengths)), lengths)
    if form == "sequence_softmax":
        return np.cumsum([0, *lengths]), ids
    ids = np.random.default_rng(0).permutation(ids)
    return ids, ids


def check_segments(form, columns, dtype, scrambled):
    function, (given, ids), placed = nl.get(form), segments(form, LENGTHS), []
    shape, rng = (len(ids), *columns), np.random.default_rng(len(columns) + sum(columns))

    def place(values):
        if not scrambled:
            return fenced(values)
        placed.append(Placed(values, rng))
        return placed[-1].array

    x, dy, y, dx, from_output = (place(normal(shape, dtype, i, scale=5)) for i in range(5))
    function(x, place(given), out=y)
    function.backward(x, dy, place(given), out=dx)
    function.backward_from_output(y, dy, place(given), out=from_output)
    for id in np.unique(ids):
        own = ids == id
        Rows(x[own], 0).softmax().check(y[own], f"segment {id}")
        Rows(x[own], 0).softmax_backward(dy[own]).check(dx[own], f"segment {id}")
        softmax_from_output(widen(y[own]), dy[own], 0).check(from_output[own], f"segment {id}")
    assert not any(array.spilled() for array in placed)


@every_form
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("case", range(3))
def test_bounds(form, isa, case):
    dtype = JUDGED_DTYPES[(case + ISAS.index(isa)) % len(JUDGED_DTYPES)]
    worker(isa)(check_segments, form, COLUMNS[case], dtype, scrambled=case == ISAS.index(isa))


@pytest.mark.slow
@every_form
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", JUDGED_DTYPES, ids=str)
def test_bounds_at_every_width(form, isa, dtype):
    for i, columns in enumerate(COLUMNS):
        worker(isa)(check_segments, form, columns, dtype, scrambled=(i + dtype.num) % 2)


@pytest.mark.parametrize("empty", [100, 400])
def test_a_long_sequence_among_many_short_ones(empty):
    offsets, ids = segments("sequence_softmax", LENGTHS + [0] * empty)
    x = fenced(normal(len(ids), scale=5))
    y = nl.sequence_softmax(x, offsets, out=fenced(np.zeros_like(x)))
    for id in np.unique(ids):
        Rows(x[ids == id]).softmax().check(y[ids == id], f"segment {id}")


@every_form
@pytest.mark.parametrize("columns", [(), (8,)], ids=str)
def test_the_same_bits_in_place_and_on_any_threads(form, columns):
    function, (given, ids) = nl.get(form), segments(form, LENGTHS * 30)
    x, dy = normal((len(ids), *columns)), normal((len(ids), *columns), seed=1)
    y, *others = at_thread_counts(lambda: function(x, given))
    for other in others:
        assert_same_bits(other, y)
    dx = function.backward(x, dy, given)
    assert_same_bits(function.backward(x, dy, given, out=dy), dx)
    assert_same_bits(function(x, given, out=x), y)


@every_form
@pytest.mark.parametrize("columns", [(), (8,)], ids=str)
def test_infinities_and_nan_stay_in_their_segment(form, columns):
    x = np.float32([-inf, -inf, inf, 5, inf, 1, nan, 3, -inf])
    expected = np.float32([0, 0, 0.5, 0, 0.5, nan, nan, 1, 0])
    given = [0, 2, 5, 7, 9] if form == "sequence_softmax" else [3, 3, 0, 0, 0, 7, 7, 1, 1]
    x, expected = (np.broadcast_to(v, (*columns, 9)).T.copy() for v in (x, expected))
    np.testing.assert_array_equal(nl.get(form)(x, given), expected)
    assert not nl.get(form).backward(x, np.full_like(x, inf), given)[:2].any()


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0)], ids=str)
def test_empty_arrays(shape):
    x, n = np.empty(shape, np.float32), shape[0]
    assert nl.sequence_softmax(x, [0, 0, n]).shape == nl.segment_softmax(x, [0] * n).shape == shape
    assert nl.sequence_softmax(x[:0], [0]).size == nl.segment_softmax(x, [0] * n, 5).size == 0


@pytest.mark.parametrize("dtype", ["i1", "u2", ">i4", "u8"])
def test_offsets_and_ids_of_any_integer_type(dtype):
    x = np.zeros(3, np.float32)
    assert nl.sequence_softmax(x, np.array([0, 1, 3], dtype)).tolist() == [1, 0.5, 0.5]
    assert nl.segment_softmax(x, np.array([4, 1, 4], dtype), 5).tolist() == [0.5, 1, 0.5]


def test_memory_follows_the_data_and_not_the_size_of_its_ids():
    x, ids = np.zeros(3, np.float32), [2**62, 7, 2**62]
    assert nl.segment_softmax(x, ids).tolist() == [0.5, 1, 0.5]
    assert peak_bytes(lambda: nl.segment_softmax(x, ids, 2**63)) < 2**20


@every_form
def test_an_out_that_holds_the_segments_gives_what_a_copy_would(form):
    given, ids = segments(form, [3] * 1000)
    x, out = normal(len(ids), float), np.empty(len(ids))
    inside = out.view(np.int64)[: len(given)]
    inside[...] = given
    assert_same_bits(nl.get(form)(x, inside, out=out), nl.get(form)(x, given))
