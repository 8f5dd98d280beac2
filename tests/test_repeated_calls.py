"""A repeated call takes a native shortcut. It must not confuse calls, or skip a check."""

import itertools

import numpy as np
import pytest

import nonlin as nl
from tests.layouts import assert_same_bits, normal


class Unusual(np.ndarray):
    """No shortcut serves a subclass, so it gives the answer of the long way."""


def variations(seed):
    """Arrays that a careless key would take for each other."""
    x = normal((20, 20), seed=seed)
    return [x, x.T, x[::-1], x[:, :18], x[:18], x.view(np.int32) >> 24, x.astype(">f4")]


BLOCK = nl.fused("relu", dropout=0.5)
CALLS = [
    lambda x, y: nl.hardtanh(x),
    lambda x, y: nl.hardtanh(x, -2),
    lambda x, y: nl.hardtanh(x, -2.0),
    lambda x, y: nl.hardtanh(x, -0.5),
    lambda x, y: nl.hardtanh(x, min_val=0.5),
    lambda x, y: nl.hardtanh(x, max_val=0.5),
    lambda x, y: nl.hardtanh(x, max_val=2, min_val=0.5),
    lambda x, y: nl.get("hardtanh", max_val=3)(x),
    lambda x, y: nl.leaky_relu(x, y),
    lambda x, y: nl.relu.backward(x, x),
    lambda x, y: nl.relu.backward(x, y),
    lambda x, y: nl.relu.backward(x, dy=y),
    lambda x, y: nl.relu.backward(x, y, wrt=("x",)),
    lambda x, y: nl.reglu.backward(x, y, x + y, wrt="gate"),
    lambda x, y: nl.reglu.backward(x, y, x + y, wrt="up"),
    lambda x, y: nl.reglu.backward(x, y, x + y),
    lambda x, y: nl.glu(x),
    lambda x, y: nl.softmax(x),
    lambda x, y: nl.softmax(x, 0),
    lambda x, y: nl.softmax(x, scale=0),
    lambda x, y: nl.get("softmax", axis=0)(x),
    lambda x, y: nl.softmax(x, where=y > 0),
    lambda x, y: nl.softmax.backward(x, y),
    lambda x, y: nl.softmax.backward_from_output(x, y),
    lambda x, y: nl.logsumexp(x),
    lambda x, y: nl.logsumexp(x, keepdims=True),
    lambda x, y: nl.dropout(x, 0.5, seed=1),
    lambda x, y: nl.dropout(x, 0.5, seed=2),
    lambda x, y: BLOCK(x, y, seed=1),
    lambda x, y: BLOCK(x, y, seed=2),
]


@pytest.mark.parametrize("count", [2, pytest.param(7, marks=pytest.mark.slow)])
def test_interleaved_calls_each_get_their_own_answer(count):
    for seed in range(3):
        pairs = list(zip(variations(seed), variations(seed + 10), strict=True))[:count]
        for (x, y), (i, call) in itertools.product(pairs, enumerate(CALLS)):
            got, expected = call(x, y), call(x.view(Unusual), y.view(Unusual))
            assert isinstance(got, tuple) == isinstance(expected, tuple), i
            assert_same_bits(got, expected, i)


def test_a_parameter_that_changes_in_place_is_checked_again():
    x, low = normal((3, 4)), np.zeros(4, np.float32)
    act = nl.get("hardtanh", min_val=low)
    for _ in range(3):
        (
            nl.hardtanh(x, low),
            nl.hardtanh(x, min_val=low),
            nl.leaky_relu.backward_from_output(x, x + 1, low),
        )
    low[0] = -1
    assert_same_bits(act(x), np.clip(x, low, 1))
    with pytest.raises(ValueError, match="negative_slope"):
        nl.leaky_relu.backward_from_output(x, x + 1, low)
    low[0] = 5
    for call in (lambda: nl.hardtanh(x, low), lambda: nl.hardtanh(x, min_val=low)):
        with pytest.raises(ValueError, match="min_val"):
            call()


def test_segments_that_change_in_place_are_checked_again():
    x, offsets, index = normal(4), np.array([0, 2, 4]), np.array([0, 1, 0, 1])
    for _ in range(3):
        nl.sequence_softmax(x, offsets), nl.segment_softmax(x, index)
    offsets[1], index[1] = 10**9, -1
    with pytest.raises(ValueError, match="offsets"):
        nl.sequence_softmax(x, offsets)
    with pytest.raises(ValueError, match="index"):
        nl.segment_softmax(x, index)


def test_a_keyword_is_not_taken_for_text_passed_by_position():
    x = normal(4)
    for _ in range(3):
        nl.hardtanh(x, max_val=2.0)
    with pytest.raises(TypeError, match="min_val"):
        nl.hardtanh(x, "max_val", 2.0)
