"""What may be passed as an array, and what comes back."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import nonlin as nl
from tests.support.instruction_sets import on_every_isa
from tests.support.layouts import assert_same_bits, fenced, normal

FUNCTIONS = {
    "activation": nl.softsign,
    "softmax": nl.softmax,
    "dropout": lambda x, **out: nl.dropout(x, 0.3, seed=1, **out),
}
every_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=list(FUNCTIONS))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", ">i4", "u4", "i8", ">u8"])
def test_integers_and_booleans_compute_in_float64(dtype):
    limits = [0, 1] if dtype == "?" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x = np.array([*limits, 0, 1, 100] * 5, dtype)
    for isa, y in on_every_isa(lambda: nl.abs(fenced(x))).items():
        assert_same_bits(y, abs(x.astype(float)), isa)


@every_function
def test_lists_compute_in_float64(function):
    assert_same_bits(function([[1, 2.5], [True, -4]]), function(np.array([[1, 2.5], [1, -4]])))


def test_a_number_gives_a_scalar_and_a_0d_array_an_array():
    assert [type(nl.relu(x)) for x in (2, 2.0, True)] == [np.float64] * 3
    assert type(nl.relu(np.float32(2))) is np.float32
    for _ in range(2):
        y = nl.relu(np.array(2, np.float32))
        assert (type(y), y.shape, y.dtype, y) == (np.ndarray, (), np.float32, 2)


@every_function
@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0), (2, 0, 3), (1,) * 64])
def test_empty_and_many_sided_arrays(function, shape):
    y = function(np.ones(shape, np.float32))
    assert (y.shape, y.dtype) == (shape, np.float32)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        (np.float16, np.float32, np.float32),
        (np.float32, np.float64, np.float64),
        (np.float16, np.int8, np.float16),
        (np.float32, np.int32, np.float64),
        (bfloat16, np.float32, np.float32),
        (bfloat16, np.float16, np.float32),
        (bfloat16, bool, bfloat16),
        (np.int8, bool, np.float64),
    ],
)
def test_inputs_promote_as_in_numpy(a, b, result):
    assert_same_bits(nl.reglu(np.full(9, 3, a), np.ones(9, b)), np.full(9, 3, result))


def test_a_python_number_does_not_widen_an_array():
    assert_same_bits(nl.reglu(np.float16([1, 2]), 2.0), np.float16([2, 4]))
    assert_same_bits(nl.relu.backward(np.float32([1, -2]), 3), np.float32([3, 0]))


@every_function
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_either_byte_order(function, dtype):
    x = normal((3, 37), dtype)
    swapped = x.astype(x.dtype.newbyteorder())
    assert_same_bits(function(swapped).astype(dtype), function(x))
    assert function(swapped, out=swapped) is swapped
    assert_same_bits(swapped.astype(dtype), function(x))


@every_function
def test_memory_mapped_input_and_output(function, tmp_path):
    x = normal((3, 37))
    np.save(tmp_path / "x.npy", x)
    read_only = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert_same_bits(function(read_only), function(x))
    writeable = np.load(tmp_path / "x.npy", mmap_mode="r+")
    function(writeable, out=writeable).flush()
    assert_same_bits(np.load(tmp_path / "x.npy"), function(x))


@every_function
def test_a_field_of_a_packed_record(function):
    records = np.zeros((3, 37), [("tag", "u1"), ("x", "f4")])
    records["tag"], records["x"] = 9, normal((3, 37))
    expected = function(records["x"].copy())
    assert_same_bits(function(records["x"], out=records["x"]), expected)
    assert (records["tag"] == 9).all()


@every_function
def test_a_subclass_comes_back_as_itself(function):
    class Tagged(np.ndarray):
        pass

    x = normal((3, 37))
    y = function(x.view(Tagged))
    assert type(y) is Tagged
    assert_same_bits(y, function(x))


@every_function
def test_the_input_is_left_alone_and_the_result_is_new(function):
    x = normal((3, 37))
    first, second = function(x), function(x)
    assert_same_bits(x, normal((3, 37)))
    assert not np.shares_memory(first, second)
    assert first.flags.writeable
