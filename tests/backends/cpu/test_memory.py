"""Calls allocate only their results, and recycled memory is capped and never shared."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import nonlin as nl
from tests.support.layouts import normal
from tests.support.processes import on_linux, peak_bytes, run_alone

MIB = 2**20
X = normal((1024, 1024))


@pytest.fixture
def empty_cache():
    nl.release_memory()
    yield
    nl.set_memory_limit(512 * MIB)


INPUTS = {
    "contiguous": lambda: X,
    "transposed": lambda: X.T,
    "strided": lambda: X[::-1, ::2],
    "float16": lambda: X.astype(np.float16),
    "bfloat16": lambda: X.astype(bfloat16),
    "swapped": lambda: X.astype(">f4"),
    "integers": lambda: X.astype(np.int32),
    "unaligned": lambda: np.ndarray(X.shape, X.dtype, bytes(X.nbytes + 1), offset=1),
    "broadcast": lambda: np.broadcast_to(X[0], X.shape),
}


@pytest.mark.parametrize("make", INPUTS.values(), ids=list(INPUTS))
def test_no_input_needs_a_temporary(make):
    x = make()
    for function in (nl.relu, nl.softmax):
        assert peak_bytes(lambda f=function: f(x)) < function(x).nbytes + MIB / 8


BLOCK = nl.fused("gelu", dropout=0.1, error_clip=5.0)
CALLS = {
    "in place": lambda x: nl.gelu(x, out=x),
    "backward into dy": lambda x: nl.gelu.backward(X, x, out=x),
    "a parameter's gradient": lambda x: nl.leaky_relu.backward(x, x, X[0], wrt="negative_slope"),
    "column slices": lambda x: nl.swiglu(x[:, :512], x[:, 512:], out=x[:, :512]),
    "glu": lambda x: nl.glu.backward(x, X[:, :512], out=x),
    "dropout": lambda x: nl.dropout(x, 0.1, out=x),
    "fused": lambda x: BLOCK(x, X[0], out=x),
    "fused backward": lambda x: BLOCK.backward(X, x, X[0], seed=1, out=x),
    "softmax across": lambda x: nl.softmax(x, 0, out=x),
    "softmax of everything": lambda x: nl.softmax(x, None, out=x),
    "softmax with a mask": lambda x: nl.softmax(x, where=X[0] > 0, out=x),
    "softmax over axes apart": lambda x: nl.softmax(v := x.reshape(32, -1, 32), (0, 2), out=v),
    "logsumexp": nl.logsumexp,
    "sequences": lambda x: nl.sequence_softmax(x, [0, 100, 1024], out=x),
    "segments": lambda x: nl.segment_softmax(x, np.arange(1024) % 3, out=x),
    "stats": lambda x: nl.stats(x[:, 1:]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))
def test_no_call_needs_a_temporary(call):
    x = X.copy()
    assert peak_bytes(lambda: call(x)) < x.nbytes / 4


@pytest.mark.usefixtures("empty_cache")
class TestTheCache:
    def test_a_freed_result_is_kept_reused_and_released(self):
        address = nl.relu(X).ctypes.data
        assert nl.cached_memory() == X.nbytes
        y = nl.tanh(X)
        assert (y.ctypes.data, nl.cached_memory()) == (address, 0)
        del y
        nl.release_memory()
        assert nl.cached_memory() == 0

    def test_the_limit_holds_at_once_and_afterwards(self):
        [nl.relu(X) for _ in range(6)]
        assert nl.cached_memory() == 24 * MIB
        nl.set_memory_limit(9 * MIB)
        assert nl.cached_memory() == 8 * MIB
        [nl.relu(X[:rows]) for rows in range(10, 1000, 7)]
        assert 0 < nl.cached_memory() <= 9 * MIB
        nl.set_memory_limit(0)
        nl.relu(X)
        assert nl.cached_memory() == 0

    def test_numpys_own_arrays_stay_out_of_it(self):
        y = nl.relu(X)
        assert y.flags.owndata
        np.ones(X.shape), y.copy(), y + 1
        assert nl.cached_memory() == 0

    @pytest.mark.parametrize(
        "keep", [lambda y: y, lambda y: y[3:].T[::2], memoryview, np.from_dlpack, lambda y: y.flat]
    )
    def test_no_later_call_overwrites_a_result_that_only_a_view_holds(self, keep):
        for function in (nl.relu, nl.softmax):
            view = keep(function(X))
            expected = np.array(view)
            for _ in range(3):
                nl.sigmoid(X), nl.log_softmax(X)
            assert np.array_equal(view, expected)

    def test_results_of_many_sizes_and_lifetimes_stay_apart(self):
        rng, alive = np.random.default_rng(0), {}
        for value in range(1000):
            size = int(2 ** rng.uniform(12, 16))
            alive[rng.integers(150)] = value, nl.relu(np.full(size, value, np.float32))
            if value % 400 == 399:
                alive = dict(list(alive.items())[:30])
        assert all((y == value).all() for value, y in alive.values())

    def test_a_result_owns_its_memory_and_can_be_resized(self):
        y = nl.relu(X.ravel())
        y.resize(2 * X.size, refcheck=False)
        assert np.array_equal(y, np.concatenate([np.maximum(X, 0).ravel(), np.zeros(X.size)]))


def growth(kind, count):
    """Prints by how many bytes the process grows, once it is warm."""
    import ctypes
    import gc
    import mmap
    from pathlib import Path

    ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # PR_SET_THP_DISABLE: no growth in steps of 2 MiB
    x, small = np.ones(40_000, np.float32), np.ones(64, np.float32)
    kept = []

    def calls(i):
        nl.relu(small), nl.relu(small, out=small), nl.leaky_relu(small, float(i))
        nl.softmax(small), nl.relu(x[:8192])

    def shapes(i):
        nl.softmax(x[: 20 + i % 30_000]), nl.relu(x[: 8192 + i % 30_000])

    def formulas(i):
        act = nl.activation(lambda x, a=1.0: np.tanh(x) * a + i)
        act(small), act.backward(small, small)
        if i % 6 == 0:  # Python versions differ in how much garbage they let pile up
            gc.collect()

    def kernels(i):
        kept.append(act := nl.activation(lambda x: np.tanh(x) + i))
        act(small)

    def resident(steps):
        for i in steps:
            {"calls": calls, "shapes": shapes, "formulas": formulas, "kernels": kernels}[kind](i)
        gc.collect()
        nl.release_memory()
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    warm = resident(range(count // 4))
    print(resident(range(count // 4, count + count // 4)) - warm)


@on_linux
@pytest.mark.parametrize(
    ("kind", "count", "allowed"),
    [
        ("calls", 20_000, MIB / 2),
        ("formulas", 24, 2 * MIB),
        ("kernels", 24, 24 * 0.15 * MIB),
        pytest.param("calls", 200_000, MIB, marks=pytest.mark.slow),  # five calls a step
        pytest.param("shapes", 120_000, 4 * MIB, marks=pytest.mark.slow),
        pytest.param("formulas", 1000, 8 * MIB, marks=pytest.mark.slow),
    ],
)
def test_memory_stays_flat(kind, count, allowed):
    assert int(run_alone(growth, kind, count, timeout=500)) < allowed
