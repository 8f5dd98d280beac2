"""Empty, 0-d and length-1 axes, and arguments that change between calls, on each device."""

import re
from functools import partial

import numpy as np
import pytest

import nonlin as nl
from tests.backends.gpu.promises import assert_close, normal
from tests.backends.gpu.tools import each_language

SHAPES = [(), (0,), (1,), (0, 3), (3, 0), (1, 1), (4, 1), (2, 0, 4)]
QUICK = ("leaky_relu", "logsumexp")
ELEMENTWISE = ["leaky_relu", "swiglu", "dropout", "rrelu", "fused"]
ALONG_AXES = nl.names(kind="axis")


def forward_and_backward(name, x, axis):
    """Return calls with each kind of argument. Each takes the function that moves an array."""
    along = {"axis": axis} if name in ALONG_AXES else {}
    column = normal(x.shape[-1:], seed=2)
    inputs, arrays = [x], {}
    if name in ("dropout", "rrelu"):
        return [lambda put: getattr(nl, name)(put(x), seed=1)]
    if name == "fused":
        block = nl.fused("relu", dropout=0.5)
        return [
            lambda put: block(put(x), put(column), seed=1),
            lambda put: block.backward(put(x), put(x), put(column), seed=1),
        ]
    if name == "swiglu":
        inputs.append(x + 1)
    elif name == "cross_entropy":
        inputs.append(np.zeros(x.sum(axis).shape, np.int32) - 100 * (x.size == 0))
    elif name in ("sequence_softmax", "segment_softmax"):
        count = len(x) if x.ndim else 0
        inputs.append(np.int32([0, 0, count] if name == "sequence_softmax" else [2] * count))
        along = {}
    defaults = getattr(function := nl.get(name), "defaults", {})
    arrays = {key: column for key in ("negative_slope", "weight", "bias") if key in defaults}

    def forward(put):
        return function(*map(put, inputs), **along, **{key: put(x) for key, x in arrays.items()})

    def backward(put):
        dy = normal(np.shape(forward(np.asarray)), seed=3)
        given = [inputs[0], dy, inputs[1]] if "_softmax" in name and inputs[1:] else [*inputs, dy]
        options = {key: put(x) for key, x in arrays.items()} | along
        return function.backward(
            *map(put, given), **options | ({"wrt": ("x", *arrays)} if arrays else {})
        )

    return [forward, backward]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK))
        for x in ELEMENTWISE + ALONG_AXES
    ],
)
@each_language
def test_degenerate_shapes_give_what_the_cpu_gives(gpu, name):
    """A shape that the CPU refuses gets the same error."""
    for shape in SHAPES:
        for axis in {-1, 0 if len(shape) > 1 and name in ALONG_AXES else -1}:
            for call in forward_and_backward(name, normal(shape), axis):
                try:
                    expected = call(np.asarray)
                except ValueError as error:
                    with pytest.raises(ValueError, match=re.escape(str(error))):
                        call(gpu.put)
                    continue
                results = call(gpu.put)
                if type(expected) is not tuple:
                    results, expected = [results], [expected]
                for got, wanted in zip(results, expected, strict=True):
                    assert_close(gpu.get(got), np.asarray(wanted))


def test_arguments_that_change_between_calls_are_read_again(gpu):
    """Each array is one object, whose values change in place. Four calls reach every cache."""
    x, rng = normal((6, 4)), np.random.default_rng(0)
    mask, offsets, slopes = np.ones(4, bool), np.array([0, 3, 6]), np.ones(4, np.float32)
    d, labels, held = gpu.put(x), np.zeros(6, np.int64), gpu.put(slopes)
    for step in range(4):
        mask[...], slopes[...] = rng.integers(2, size=4), rng.random(4)
        offsets[1], labels[...] = step + 1, rng.integers(4, size=6)
        nl.relu(gpu.put(slopes), out=held)
        assert_close(gpu.get(nl.leaky_relu(d, held)), nl.leaky_relu(x, slopes))
        for call in [
            partial(nl.softmax, where=mask),
            partial(nl.sequence_softmax, offsets=offsets),
            partial(nl.leaky_relu, negative_slope=slopes),
            partial(nl.leaky_relu, negative_slope=step / 4),
            partial(nl.dropout, p=step / 4, seed=step),
            partial(nl.dropout, seed=step),
            lambda x: nl.cross_entropy(x, labels),
        ]:
            assert_close(gpu.get(call(d)), call(x))
