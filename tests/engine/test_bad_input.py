"""Bad input raises TypeError or ValueError that names the argument, and nothing is written."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.lib.stride_tricks import as_strided

import nonlin as nl

SHAPE = (4, 6)
X, WIDE = np.ones(SHAPE, np.float32), np.ones((4, 12), np.float32)
OFFSETS, INDEX = [0, 1, 4], [1, 0, 1, 1]

# Each takes an array like X, and gives a result like X.
CALLS = {
    "value": nl.relu,
    "backward": lambda x, out: nl.relu.backward(x, X, out=out),
    "backward_from_output": lambda y, out: nl.relu.backward_from_output(y, X, out=out),
    "gate": lambda x, out: nl.reglu(x, X, out=out),
    "glu.backward": lambda x, out: nl.glu.backward(x, X[:, :3], out=out),
    "softmax": nl.softmax,
    "softmax.backward": lambda x, out: nl.softmax.backward(x, X, out=out),
    "logsumexp.backward": lambda x, out: nl.logsumexp.backward(x, X[:, 0], out=out),
    "sequence_softmax": lambda x, out: nl.sequence_softmax(x, OFFSETS, out=out),
    "segment_softmax": lambda x, out: nl.segment_softmax(x, INDEX, out=out),
    "dropout": nl.dropout,
    "fused": nl.fused("relu"),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))


def refused(message):
    return pytest.raises((TypeError, ValueError), match=message)


def read_only(array):
    array.flags.writeable = False
    return array


BAD_OUTS = {
    "read-only": lambda memory: read_only(memory[:24].reshape(SHAPE)),
    "stride 0": lambda memory: as_strided(memory, SHAPE, (0, 4)),
    "rows that overlap": lambda memory: as_strided(memory, SHAPE, (20, 4)),
    "elements that overlap": lambda memory: as_strided(memory, SHAPE, (24, 2)),
    "smaller": lambda memory: memory[:18].reshape(3, 6),
    "transposed": lambda memory: memory[:24].reshape(6, 4),
    "larger": lambda memory: memory[:48].reshape(2, *SHAPE),
    "wider": lambda memory: memory[:48].view(np.float64).reshape(SHAPE),
    "narrower": lambda memory: memory[:12].view(np.float16).reshape(SHAPE),
    "integers": lambda memory: memory[:24].view(np.int32).reshape(SHAPE),
    "a list": lambda memory: memory[:24].reshape(SHAPE).tolist(),
    "a buffer": lambda memory: memory[:24].reshape(SHAPE).data,
}


@every_call
def test_a_bad_out(call):
    call(X, out=np.empty_like(X))  # what a good call teaches must not let a bad one through
    for name, make in BAD_OUTS.items():
        memory = np.full(64, 7, np.float32)
        with refused("out"):
            call(X, out=make(memory))
        assert (memory == 7).all(), name


@every_call
def test_an_input_that_holds_no_real_numbers(call):
    out = np.full(SHAPE, 7, np.float32)
    kinds = [X.astype(dtype) for dtype in (complex, object, "U3", "S4", "m8[s]", "V4")]
    for x in (*kinds, None, "text", {1: 2}, [[1, 2], [3]], [1j], len):
        with refused(r"\b(x|y|gate)\b"):
            call(x, out=out)
    assert (out == 7).all()


def test_outs_that_overlap_each_other():
    out = np.full(SHAPE, 7, np.float32)
    with refused("out"):
        nl.reglu.backward(X, X, X, out=(out, out))
    with refused("out"):
        nl.reglu.backward(X, X, X, out=(out, out[:2]))
    assert (out == 7).all()


def test_interleaved_elements_are_not_an_overlap():
    out = as_strided(np.zeros(64, np.float32), SHAPE, (12, 16))
    assert (nl.relu(X, out=out) == 1).all()


BAD_ARGUMENTS = [
    (nl.hardtanh, {"min_val": 1, "max_val": 1}),
    (nl.hardtanh, {"min_val": nan}),
    (nl.hardtanh, {"min_val": np.arange(6.0)}),
    (nl.hardtanh, {"min_val": np.zeros(3), "max_val": np.ones(6)}),
    (nl.celu, {"alpha": 0}),
    (nl.softshrink, {"lambd": -1}),
    *((nl.leaky_relu, {"negative_slope": v}) for v in (None, "1", 1j, 10**400, np.ones(5))),
    *((nl.dropout, {"p": p}) for p in (-0.1, 1.1, nan, "half", None)),
    *((nl.dropout, {"seed": seed}) for seed in (-1, 2**64, 1.5, "7", np.array(1.5))),
    (nl.dropout, {"scaling": "eval"}),
    *((nl.softmax, {"axis": axis}) for axis in (2, -3, (0, 0), (0, -2), 1.0, "rows", 10**30)),
    *((nl.softmax, {"scale": scale}) for scale in (nan, inf, "1", np.ones(6))),
    *((nl.softmax, {"where": mask}) for mask in (np.ones(5, bool), np.ones((2, *SHAPE), bool), X)),
    *(
        (nl.sequence_softmax, {"offsets": offsets})
        for offsets in (
            *([], [0], [1, 4], [0, 3], [0, 5], [0, 3, 2, 4], [0, -1, 4], [0, 9, 4], [0.0, 4.0]),
            *([[0, 4]], 4, None, np.uint64([0, 2**63, 4]), [0, 2**70, 4]),
        )
    ),
    *(
        (nl.segment_softmax, {"index": index})
        for index in (
            *([0, 1, 2], [0] * 5, [0, -1, 0, 0], [0.0] * 4, [True] * 4, [[0] * 4], None),
            np.uint64([0, 0, 0, 2**63]),
        )
    ),
    (nl.segment_softmax, {"index": [0, 1, 2, 3], "num_segments": 3}),
    *((nl.segment_softmax, {"num_segments": n, "index": INDEX}) for n in (-1, 2.0, "2")),
    (nl.fused("relu"), {"bias": np.ones(5)}),
    (nl.fused("relu", 0.5), {"seed": -1}),
]


@pytest.mark.parametrize(
    ("function", "arguments"),
    BAD_ARGUMENTS,
    ids=[f"{i}-{next(iter(arguments))}" for i, (_, arguments) in enumerate(BAD_ARGUMENTS)],
)
def test_a_bad_argument(function, arguments):
    out = np.full(SHAPE, 7, np.float32)
    with refused(rf"\b{next(iter(arguments))}\b"):
        function(X, **arguments, out=out)
    assert (out == 7).all()


BAD_CALLS = {
    "glu, odd": (lambda: nl.glu(X[:, :5]), "even"),
    "glu, no such axis": (lambda: nl.glu(WIDE, axis=2), "axis"),
    "glu, axis of a wrong type": (lambda: nl.glu(WIDE, axis=1.5), "axis"),
    "glu, dy": (lambda: nl.glu.backward(WIDE, WIDE), "dy"),
    "softmax, dy": (lambda: nl.softmax.backward(X, WIDE), "dy"),
    "logsumexp, dy": (lambda: nl.logsumexp.backward(X, X[0]), "dy"),
    "segments, 0-d": (lambda: nl.sequence_softmax(X[0, 0], OFFSETS), "x"),
    "segments, dy": (lambda: nl.segment_softmax.backward(X, WIDE, INDEX), "dy"),
    "fused, rate": (lambda: nl.fused("relu", dropout=2), "dropout"),
    "fused, clip": (lambda: nl.fused("relu", error_clip=0), "error_clip"),
    "fused, softmax": (lambda: nl.fused("softmax"), "elementwise"),
    "gated, a gate": (lambda: nl.gated(nl.swiglu), "elementwise"),
    "stats": (lambda: nl.stats([1j]), "x"),
    "no threads": (lambda: nl.set_num_threads(0), "count"),
    "half a thread": (lambda: nl.set_num_threads(1.5), "count"),
    "memory limit": (lambda: nl.set_memory_limit(-1), "nbytes"),
}


@pytest.mark.parametrize(("call", "message"), BAD_CALLS.values(), ids=list(BAD_CALLS))
def test_a_bad_call(call, message):
    with refused(message):
        call()
