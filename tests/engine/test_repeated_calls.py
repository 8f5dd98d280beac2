"""A repeated call is replayed from the call cache. It must not confuse calls, or skip a check."""

import inspect
import itertools
import pickle
import sys
import weakref

import numpy as np
import pytest

import nonlin as nl
from nonlin.backends.cpu.runtime.replay import native_tier
from tests.support.layouts import assert_same_bits, normal
from tests.support.processes import run_alone


class Unusual(np.ndarray):
    """Calls on a subclass are never cached, so it gives the answer of the portable path."""


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def python_frames(call, warm_up=3):
    """Count the Python functions that a warm call enters, besides `call` and its wrapper."""
    if not native_tier():
        pytest.skip("the native call cache is off")
    events = []
    for _ in range(warm_up):
        call()
    sys.setprofile(lambda frame, event, _: events.append((event, frame.f_code.co_name)))
    try:
        call()
    finally:
        sys.setprofile(None)
    return sum(event == "call" and name != "is_dynamo_compiling" for event, name in events) - 2


def variations(seed):
    """Arrays that a careless key would take for each other."""
    x = normal((20, 20), seed=seed)
    return [x, x.T, x[::-1], x[:, :18], x[:18], x.view(np.int32) >> 24, x.astype(">f4")]


BLOCK = nl.fused("relu", dropout=0.5)
SEEDED = nl.activation(lambda x, seed=0.0: x + seed)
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
    lambda x, y: BLOCK(x, seed=2**64 - 1, bias=y),
    lambda x, y: BLOCK.backward(x, y, y[0], seed=1),
    lambda x, y: nl.dropout(x, 1, seed=1),
    lambda x, y: nl.softmax(x, (0, 1)),
    lambda x, y: nl.softmax(x, np.array(0)),
    lambda x, y: nl.softmax(x, np.array(1)),
    lambda x, y: nl.leaky_relu.backward(x, y, wrt=("x", "negative_slope")),
    lambda x, y: nl.leaky_relu.backward(x, y, wrt=("negative_slope", "x")),
    lambda x, y: SEEDED(x, seed=1),
    lambda x, y: SEEDED(x, seed=2),
    lambda x, y: nl.dropout(seed=1, x=x),
    lambda x, y: nl.softmax(2.0, where=(y > 0)[0, 0, ...]),
    lambda x, y: nl.log_softmax.backward(2, y[0, 0, ...]),
]


@pytest.mark.parametrize("count", [2, pytest.param(7, marks=pytest.mark.slow)])
def test_interleaved_calls_each_get_their_own_answer(count):
    for seed in range(3):
        pairs = list(zip(variations(seed), variations(seed + 10), strict=True))[:count]
        for (x, y), (i, call) in itertools.product(pairs, enumerate(CALLS)):
            got, expected = call(x, y), call(x.view(Unusual), y.view(Unusual))
            assert isinstance(got, tuple) == isinstance(expected, tuple), i
            for one, other in zip(*map(as_tuple, (got, expected)), strict=True):
                assert isinstance(one, np.generic) == isinstance(other, np.generic), i
                assert_same_bits(one, other, i)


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


X, Y, OUT = normal((5, 6)), normal((5, 6), seed=1), np.zeros((5, 12), np.float32)
NATIVE = {
    "plain": lambda: nl.relu(X),
    "out": lambda: nl.relu(X, out=OUT[:, ::2]),
    "backward": lambda: nl.relu.backward(X, Y),
    "from output": lambda: nl.relu.backward_from_output(X, Y),
    "grad": lambda: nl.relu.grad(X),
    "parameter": lambda: nl.leaky_relu(X, negative_slope=Y[0]),
    "wrt": lambda: nl.reglu.backward(X, Y, Y, wrt=("up", "gate")),
    "dropout": lambda seeds=itertools.count(): nl.dropout(X, seed=next(seeds)),  # noqa: B008
    "fused": lambda: BLOCK(X, bias=Y[0], seed=3),
}


@pytest.mark.parametrize("call", NATIVE.values(), ids=list(NATIVE))
def test_a_repeated_call_runs_no_python_and_leaks_no_reference(call):
    assert python_frames(call) == 0
    watched = (X, Y, OUT, X.dtype, nl.relu, BLOCK)
    before = list(map(sys.getrefcount, watched))
    for _ in range(50):
        call()
    assert list(map(sys.getrefcount, watched)) == before


@pytest.mark.parametrize("step", [1, 2, -1])
def test_out_is_checked_again_for_overlap_and_for_being_read_only(step):
    for shift in [20, 20, 20, 1, -1, 0, 7 * step, -7 * step, 8 * step]:
        memory = normal(120)
        x, out = memory[60::step][:8], memory[60 + shift :: step][:8]
        expected = nl.elu(x.copy(), 2.0)
        assert nl.elu(x, 2.0, out=out) is out
        assert_same_bits(out, expected, shift)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        nl.elu(x, 2.0, out=out)


def test_seeds_are_checked_again_and_fresh_ones_differ():
    x = np.ones(200)
    for seed in range(3):
        nl.dropout(x, seed=seed)
    for seed in (-1, 2**64):
        with pytest.raises(ValueError, match="seed"):
            nl.dropout(x, seed=seed)
    assert len({nl.dropout(x).tobytes() for _ in range(6)}) == 6


def test_a_default_that_is_an_array_is_not_taken_for_the_input():
    act = nl.get("leaky_relu", negative_slope=X)
    for _ in range(3):
        act(X)
    assert_same_bits(act(Y), np.where(Y > 0, Y, X * Y))


def test_cached_functions_keep_their_signatures_and_pickle():
    for call in NATIVE.values():
        call(), call(), call()
    for function, argument in [(nl.dropout, "p"), (nl.relu.backward, "wrt"), (BLOCK, "bias")]:
        assert {"x", argument} <= inspect.signature(function).parameters.keys()
        assert "self" not in inspect.signature(function).parameters
        assert function.__doc__
    assert pickle.loads(pickle.dumps(nl.dropout)) is nl.dropout
    assert pickle.loads(pickle.dumps(nl.relu.backward)) == nl.relu.backward


def test_an_activation_is_freed_at_once_and_a_subclass_keeps_its_own_call():
    class Doubled(nl.Activation):
        def __call__(self, x):
            return 2 * super().__call__(x)

    act = nl.get("elu", alpha=2.0)
    doubled = Doubled(nl.relu.formula, None)
    for _ in range(3):
        act(X), act.backward(X, Y)
        assert_same_bits(doubled(X), 2 * nl.relu(X))
    reference = weakref.ref(act)
    del act
    assert reference() is None


def test_a_call_in_use_outlives_thousands_of_others():
    memory = normal(4000)
    for _ in range(3):
        nl.elu(X, 2.0)
    for length in range(1, 2000):
        nl.elu(memory[: 2 * length : 2], 2.0)
        if length % 100 == 0:
            nl.elu(X, 2.0)
    assert python_frames(lambda: nl.elu(X, 2.0), warm_up=1) == 0


def test_no_type_is_patched():
    class Plain:
        def __call__(self):
            pass

    for call in NATIVE.values():
        call(), call(), call()
    has_vectorcall = 1 << 11
    assert type(nl.relu).__flags__ & has_vectorcall == Plain.__flags__ & has_vectorcall
    assert inspect.isfunction(nl.dropout)
    assert inspect.ismethod(nl.relu.backward)


def test_calls_work_after_a_failed_self_check():
    def script():
        import warnings

        from nonlin.backends.cpu.runtime import replay

        replay.TYPE -= 1  # as if objects had another layout
        with warnings.catch_warnings(record=True) as caught:
            print(*(nl.leaky_relu(np.float32([-4]), 0.5) for _ in range(4)), len(caught))

    assert run_alone(script, NONLIN_CALL_CACHE="1") == "[-2.] [-2.] [-2.] [-2.] 1\n"


@pytest.mark.parametrize("name", ["leaky_relu", "softplus", "hardshrink"])
def test_one_cached_call_serves_every_value_of_a_parameter(name):
    act, values = nl.get(name), iter(np.linspace(0.1, 3, 40).tolist())
    for value in itertools.islice(values, 10):
        assert_same_bits(act(X, value), act(X.view(Unusual), value))
        assert_same_bits(act.backward(X, Y, value), act.backward(X.view(Unusual), Y, value))
    with pytest.raises(ValueError, match="too large for float32"):
        act(X, 1e39)
    has_requirement = act.formula.requires is not None
    assert python_frames(lambda: act(X, next(values))) == has_requirement


def test_a_new_value_must_still_meet_the_formulas_requirement():
    for low in (-1.5, -2.5, -3.5, -4.5):
        assert_same_bits(nl.hardtanh(X, low, -low), X.clip(low, -low))
    for low, high in [(2.0, 1.0), (np.nan, 1.0)]:
        with pytest.raises(ValueError, match="min_val"):
            nl.hardtanh(X, low, high)


def test_floats_that_are_one_object_are_told_apart():
    affine, shift = nl.activation(lambda x, a=1.0, b=0.0: a * x + b), 0.5
    for a in (0.25, 0.125, 2.0):
        affine(X, a, a)
    assert_same_bits(affine(X, 2.0, 4.0), 2 * X + 4)
    shifted = affine.with_defaults(b=shift)
    for a in (0.25, shift, 2.0, 4.0):
        assert_same_bits(shifted(X, a), a * X + shift)


NEW_SHAPES = {
    "softmax": nl.softmax,
    "scaled": lambda x: nl.softmax(x, scale=0.5),
    "first axis": lambda x: nl.softmax(x, 0),
    "causal": lambda x: nl.softmax(x, causal=True),
    "logsumexp": nl.logsumexp,
    "keepdims": lambda x: nl.logsumexp(x, keepdims=True),
    "a parameter": lambda x: nl.leaky_relu(x, 0.5),
    "backward": lambda x: nl.leaky_relu.backward(x, x + 1, 0.5),
    "a parameter's gradient": lambda x: nl.leaky_relu.backward(x, x, 0.5, wrt="negative_slope"),
}


@pytest.mark.parametrize("call", NEW_SHAPES.values(), ids=list(NEW_SHAPES))
def test_shapes_never_seen_get_the_portable_paths_answer(call):
    shapes = [(n,) for n in (40, 41, 1, 42, 100, 0)]
    shapes += [(2, 40), (3, 41), (4, 42), (5, 3), (0, 42), (4, 0), (600, 42), (3, 41)]
    for x in map(normal, shapes):
        got, expected = call(x), call(x.view(Unusual))
        assert isinstance(got, np.generic) == isinstance(expected, np.generic)
        assert_same_bits(got, expected, x.shape)


def test_a_new_shape_skips_the_checks_and_one_that_returns_gets_its_own_entry():
    rows = iter([normal((3, n)) for n in range(50, 60)])
    assert python_frames(lambda: nl.softmax(next(rows))) <= 5
    x = next(rows)
    assert python_frames(lambda: nl.softmax(x)) == 0
