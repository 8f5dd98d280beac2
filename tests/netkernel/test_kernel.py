"""The network kernel against NumPy, with no layers around it."""

import numpy as np
import pytest

import nonlin as nl
from nonlin.expr import ops
from nonlin.expr.program import Program
from nonlin.formulas import block
from nonlin.netkernel import Kernel, Trace, UntraceableError
from tests.support.instruction_sets import ISAS, worker

X, B, G = ops.input("x"), ops.parameter("b"), ops.input("g")
TANH = Program("tanh", (X, B), (ops.tanh(X + B),))
SLOPE = Program("slope", (X, G), (G * (1 - X * X),) * 2)
CENTRED = Program(
    "centred",
    (X, B),
    ((X - ops.row_sum(X) / ops.LENGTH) * B + ops.POSITION, ops.row_max(X), X * B),
)
DESCENT = Program("descent", (G, X, B), (X - B * G,))

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def arrays(dtype, *shapes):
    random = np.random.default_rng(0)
    return [(random.normal(size=shape) / 3).astype(dtype) for shape in shapes]


def close(found, wanted):
    scale = np.abs(wanted).max() * np.finfo(found.dtype).eps
    np.testing.assert_allclose(found, wanted, rtol=0, atol=100 * scale)


def layer_and_gradients(dtype, inputs, outputs):
    trace = Trace(dtype)
    x, dy = trace.input(inputs), trace.input(outputs)
    w, b = trace.shared((inputs, outputs)), trace.shared((outputs,))
    y, dz, dx = trace.rows(outputs), trace.rows(outputs), trace.rows(inputs)
    trace.matmul(x, w, y)
    trace.run(TANH, [y, b], [y])
    trace.output(y)
    dw, db = trace.total(w.shape), trace.total(b.shape)
    trace.run(SLOPE, [y, dy], [dz, db])
    trace.matmul(x.T, dz, dw)
    trace.matmul(x.T, dz, dw)
    trace.matmul(dz, w.T, dx)
    trace.output(dx)
    return Kernel(trace)


def run_layer(kernel, x, dy, w, b):
    results = [np.full_like(like, np.nan) for like in (dy, w, b, x)]
    assert kernel(len(x), x, dy, w, b, *results) is None
    return results


@DTYPES
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (19, 51), (64, 32)])
def test_a_layer_and_its_gradients_match_numpy(dtype, inputs, outputs):
    kernel = layer_and_gradients(dtype, inputs, outputs)
    for rows in (1, 17, 32, 1001):
        x, dy, w, b = arrays(dtype, (rows, inputs), (rows, outputs), (inputs, outputs), outputs)
        y = np.tanh(x.astype(float) @ w + b)
        dz = dy * (1 - y * y)
        wanted = y, 2 * x.T @ dz, dz.sum(0), dz @ w.T
        for pair in zip(run_layer(kernel, x, dy, w, b), wanted, strict=True):
            close(*pair)


def test_the_bits_do_not_depend_on_the_threads():
    kernel, before = layer_and_gradients(np.float32, 64, 32), nl.get_num_threads()
    given, found = arrays(np.float32, (20001, 64), (20001, 32), (64, 32), 32), []
    try:
        for threads in (1, 2, 3, 7):
            nl.set_num_threads(threads)
            found.append(b"".join(x.tobytes() for x in run_layer(kernel, *given)))
    finally:
        nl.set_num_threads(before)
    assert len(set(found)) == 1


@DTYPES
@pytest.mark.parametrize("rows", [1, 2, 45])
def test_a_row_program_has_results_of_every_kind(dtype, rows):
    trace = Trace(dtype)
    x, w, b = trace.input(5), trace.shared((5, 19)), trace.shared((19,))
    h, wide = trace.rows(19), trace.rows(21)
    trace.matmul(x, w, h)
    trace.run(CENTRED, [h, b], [wide[:, 1:20], wide[:, :1], wide[:, 20:]])
    trace.output(wide)
    x, w, b, found = arrays(dtype, (rows, 5), (5, 19), 19, (rows + 1, 21))
    beyond = found[-1].copy()
    Kernel(trace)(rows, x, w, b, found)
    h = x @ w
    centred = (h - h.mean(1, keepdims=True)) * b + np.arange(19)
    close(found[:-1], np.column_stack([h.max(1), centred, h @ b]))
    assert (found[-1] == beyond).all()


@DTYPES
def test_dropout_has_the_mask_of_the_function(dtype):
    trace = Trace(dtype)
    x = trace.input(19)
    trace.run(block.DROPOUT, [x, *block.dropout_arguments(0.3, True)], [x], seed=2**64 - 2)
    trace.output(x)
    x, found = arrays(dtype, (100, 19), (100, 19))
    Kernel(trace)(100, x, found, seed=7, batch_size=70)
    assert (found[:70] == nl.dropout(x[:70], 0.3, seed=5)).all()
    assert (found[70:] == nl.dropout(x[70:], 0.3, seed=6)).all()


@DTYPES
@pytest.mark.parametrize(("groups", "size"), [(1, 1), (3, 5), (41, 70)])
def test_each_group_has_its_own_weight_and_total(dtype, groups, size):
    trace = Trace(dtype)
    x, mask = trace.input(9), trace.input(20, repeated=True)
    w, y = trace.shared((20, 9), grouped=True), trace.rows(20)
    trace.matmul(x, w.T, y)
    trace.run(TANH, [y, mask], [y])
    trace.run(block.DROPOUT, [y, *block.dropout_arguments(0.3, True)], [y], seed=4)
    trace.output(y)
    trace.matmul(y.T, x, trace.total((20, 9), grouped=True))
    shapes = (groups, size, 9), (size, 20), (groups, 20, 9), (groups, size, 20), (groups, 20, 9)
    x, mask, w, y, dw = operands = arrays(dtype, *shapes)
    Kernel(trace)(groups * size, *operands, group_rows=size)
    wanted = nl.dropout(np.tanh(x @ w.mT + mask), 0.3, seed=4)
    close(y, wanted)
    close(dw, wanted.mT @ x)
    with pytest.raises(ValueError, match="must divide"):
        Kernel(trace)(groups * size, *operands)
    trace.total((3,))
    with pytest.raises(UntraceableError, match="must be grouped"):
        Kernel(trace)


@DTYPES
def test_one_kernel_keeps_rows_for_another(dtype):
    first, second = Trace(dtype), Trace(dtype)
    first.keep(first.input(19))
    second.output(second.kept(19))
    x, kept, found = arrays(dtype, (1001, 19), (1024, 19), (1001, 19))
    Kernel(first)(1001, x, kept)
    Kernel(second)(1001, kept, found)
    assert (found == x).all()


def test_a_failed_check_stops_before_that_batch_is_applied():
    trace = Trace(np.float32)
    x, mean = trace.input(3), trace.shared((3,))
    total = trace.sum((3,))
    trace.check(x)
    trace.copy(x, total)
    trace.update(DESCENT, total, [mean], trace.settings(1))
    x, found = np.ones((50, 3), np.float32), np.zeros(3, np.float32)
    x[15, 1] = np.inf
    rates, order = np.arange(1.0, 6), np.arange(50)[::-1].copy()
    assert Kernel(trace)(50, x, found, rates, order=order, batch_size=10) == 3
    assert (found == -60).all()


def test_only_the_rows_that_ids_pick_are_updated():
    trace = Trace(np.float64)
    ids, table, picked = trace.ids(), trace.shared((9, 11)), trace.rows(11)
    trace.gather(table, ids, picked)
    trace.update_rows(DESCENT, [(ids, picked)] * 2, [table], trace.settings(1))
    ids, (found,) = np.array([1, 4, 1, 8, 2**40, -1, 4]), arrays(np.float64, (9, 11))
    wanted = found.copy()
    for batch in (ids[:4], ids[4:]):
        wanted *= 1 - 0.2 * np.bincount(np.where(batch < 9, batch % 9, 8), minlength=9)[:, None]
    Kernel(trace)(7, ids, found, np.full(2, 0.1), batch_size=4)
    close(found, wanted)


def test_a_call_can_have_more_operands_than_the_pool_takes():
    trace = Trace(np.float32)
    x = trace.input(4)
    for _ in range(300):
        trace.run(TANH, [x, trace.shared((4,))], [x])
    trace.output(x)
    x, found, *biases = arrays(np.float32, (9, 4), (9, 4), *[4] * 300)
    Kernel(trace)(9, x, *biases, found)
    for bias in biases:
        x = np.tanh(x + bias)
    close(found, x)


def test_operands_that_do_not_fit_are_refused():
    trace = Trace(np.float32)
    x, w = trace.input(4), trace.shared((5, 3))
    with pytest.raises(UntraceableError, match="no product"):
        trace.matmul(x, w, trace.rows(3))
    with pytest.raises(UntraceableError, match="widths"):
        trace.run(TANH, [x, trace.shared((3,))], [x])
    with pytest.raises(UntraceableError, match="cannot give"):
        trace.run(TANH, [x, w], [x])
    with pytest.raises(UntraceableError, match="run of columns"):
        x[1:]


def every_kind_of_step(dtype):
    test_a_layer_and_its_gradients_match_numpy(dtype, 19, 51)
    test_a_row_program_has_results_of_every_kind(dtype, 1)
    test_a_row_program_has_results_of_every_kind(dtype, 45)
    test_dropout_has_the_mask_of_the_function(dtype)
    test_only_the_rows_that_ids_pick_are_updated()


@DTYPES
@pytest.mark.parametrize("isa", ISAS[1:])
def test_narrower_vectors(isa, dtype):
    worker(isa)(every_kind_of_step, dtype)
