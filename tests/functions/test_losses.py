"""Cross-entropy keeps its bounds, checks its labels, and can overwrite its logits."""

import tracemalloc

import numpy as np
import pytest

import nonlin as nl
from tests.oracle.inputs import JUDGED_DTYPES
from tests.oracle.norms import CrossEntropy
from tests.support.layouts import assert_same_bits, fenced, normal

SHAPES = [(67, 2), (67, 10), (3, 5, 131), (3, 5003), (50_257,)]


def labels_for(shape):
    labels = np.random.default_rng(0).integers(shape[-1], size=shape[:-1])
    return np.where(np.arange(labels.size).reshape(labels.shape) % 5 == 1, -100, labels)


def check(shape, dtype, smoothing):
    x, labels = fenced(normal(shape, dtype, 1, 5)), labels_for(shape)
    dy, oracle = np.asarray(normal(shape[:-1], dtype, 2)), CrossEntropy(x, labels, smoothing)
    oracle.value().check(nl.cross_entropy(x, labels, label_smoothing=smoothing))
    oracle.gradient(dy).check(nl.cross_entropy.backward(x, labels, dy, label_smoothing=smoothing))


@pytest.mark.parametrize("turn", range(len(SHAPES)))
def test_bounds(turn):
    check(SHAPES[turn], JUDGED_DTYPES[turn % len(JUDGED_DTYPES)], 0.125 * (turn % 2))


@pytest.mark.slow
@pytest.mark.parametrize("smoothing", [0.0, 0.125, 1.0])
@pytest.mark.parametrize("dtype", JUDGED_DTYPES)
def test_bounds_in_every_dtype(dtype, smoothing):
    for shape in SHAPES:
        check(shape, dtype, smoothing)


def test_a_sure_and_right_answer_keeps_its_tiny_loss_and_gradient():
    x, tiny = np.float32([[30, 0]]), np.exp(-30.0)
    np.testing.assert_allclose(nl.cross_entropy(x, [0]), [tiny], 1e-6)
    np.testing.assert_allclose(nl.cross_entropy.backward(x, [0], 1.0), [[-tiny, tiny]], 1e-6)


def test_infinite_logits():
    x = np.float32([[0, -np.inf, 0], [0, -np.inf, 0], [np.inf, 0, 1], [np.nan, 0, 1]])
    labels = [0, 1, 0, -100]
    np.testing.assert_allclose(nl.cross_entropy(x, labels), [np.log(2), np.inf, 0, 0], 1e-6)
    expected = [[-0.5, 0, 0.5], [0.5, -1, 0.5], [0, 0, 0], [0, 0, 0]]
    np.testing.assert_array_equal(nl.cross_entropy.backward(x, labels, 1.0), expected)


def test_classes_may_lie_along_any_axis():
    x, labels = normal((3, 7, 4), np.float64, 1), labels_for((3, 4, 7))
    last = np.moveaxis(x, 1, -1)
    np.testing.assert_allclose(nl.cross_entropy(x, labels, 1), nl.cross_entropy(last, labels))
    gradient = nl.cross_entropy.backward(x, labels, np.ones((3, 4)), axis=1)
    expected = nl.cross_entropy.backward(last, labels=labels, dy=1.0)
    np.testing.assert_allclose(np.moveaxis(gradient, 1, -1), expected)


def test_another_ignore_index_may_be_a_class():
    loss = nl.cross_entropy(np.zeros((2, 4)), np.uint8([0, 3]), ignore_index=0)
    np.testing.assert_allclose(loss, [0, np.log(4)])


@pytest.mark.parametrize("label", [-1, 4, 2**40])
def test_a_label_that_is_no_class_is_refused_in_every_call(label):
    x, labels = np.zeros((2, 4), np.float32), np.array([0, 1])
    for _ in range(4):
        nl.cross_entropy(x, labels), nl.cross_entropy.backward(x, labels, 1.0, out=x)
    labels[1], before = label, x.copy()
    with pytest.raises(ValueError, match=f"one is {label}"):
        nl.cross_entropy(x, labels)
    with pytest.raises(ValueError, match=f"one is {label}"):
        nl.cross_entropy.backward(x, labels, 1.0, out=x)
    assert_same_bits(x, before)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"labels": [0.0, 1.0]}, "integers"),
        ({"labels": np.eye(2, 4, dtype=int)}, "one value for each row"),
        ({"labels": [0, 1, 2]}, "labels has shape"),
        ({"label_smoothing": 1.5}, "label_smoothing"),
        ({"ignore_index": 0.5}, "ignore_index"),
    ],
)
def test_bad_options(options, word):
    with pytest.raises((TypeError, ValueError), match=word):
        nl.cross_entropy(np.zeros((2, 4)), **{"labels": [0, 1]} | options)


def test_both_passes_need_no_second_array():
    x, labels = normal((64, 8191), np.float32, 1), labels_for((64, 8191))
    expected, spare = nl.cross_entropy.backward(x, labels, 0.5), x.copy()
    nl.cross_entropy(spare, labels), nl.cross_entropy.backward(spare, labels, 0.5, out=spare)
    tracemalloc.start()
    nl.cross_entropy(x, labels), nl.cross_entropy.backward(x, labels, 0.5, out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x[0].nbytes
    assert_same_bits(x, expected)
