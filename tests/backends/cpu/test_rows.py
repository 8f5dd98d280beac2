"""Seeded random row programs agree with NumPy on every schedule of the CPU."""

import gc
import weakref
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import nonlin as nl
from nonlin.backends.cpu import folded, plan, rows, scattered, sequences
from nonlin.backends.cpu.packed_rows import plan_packed_rows
from nonlin.backends.layout import Layout
from nonlin.codegen.llvm.rows.prefix import prefix_of
from nonlin.expr import ops
from nonlin.expr.graph import combine
from nonlin.expr.loops import rolled_up
from nonlin.expr.program import Program
from nonlin.expr.walk import fold
from tests.support.instruction_sets import ISAS, worker
from tests.support.layouts import Placed, assert_same_bits, fenced, normal, random_shape
from tests.support.processes import at_thread_counts

X, DY = ops.input("x"), ops.input("dy")
WEIGHT, LABEL, GAIN = map(ops.parameter, ["weight", "label", "gain"])
LEAVES = (X, DY, WEIGHT, LABEL, GAIN)

# A shape and row axes for each schedule, and the kernel that they must be given.
SCHEDULES = {
    "short, transposed": ((67, 2), (1,), "ShortTile"),
    "short, end to end": ((2500, 7), (1,), "ShortTile"),
    "short, strided": ((3, 67), (0,), "ShortTile"),
    "contiguous": ((19, 131), (1,), "ContiguousTile"),
    "contiguous, in blocks": ((2, 37, 1100), (2,), "ContiguousTile"),
    "contiguous, longer than the stack holds": ((3, 5003), (1,), "ContiguousTile"),
    "lone": ((1, 9001), (1,), "LoneTile"),
    "strided": ((2, 21, 147), (1,), "StridedTile"),
    "folded": ((1201, 3), (0,), "FoldedTile"),
    "folded, in chunks": ((50_003,), (0,), "FoldedTile"),
    "axes apart": ((5, 6, 7), (0, 2), "ContiguousTile"),
}


@contextmanager
def schedules_used():
    """Yield a list that receives the name of each kernel that a row planner asks for."""
    names = []

    def spy(schedule, program, *options):
        if program.name != "sum":
            names.append(schedule.__name__)
        return plan.kernel_for(schedule, program, *options)

    with (
        mock.patch.object(rows, "kernel_for", spy),
        mock.patch.object(folded, "kernel_for", spy),
        mock.patch.object(sequences, "kernel_for", spy),
    ):
        yield names


def random_roots(rng):
    """Return an expression for each element and one for each row, of moderate size and slope."""
    per_row = [LABEL, GAIN, 1 / ops.LENGTH, ops.tanh(LABEL)]
    per_element = [X, DY * WEIGHT, ops.POSITION / ops.LENGTH, (ops.POSITION == LABEL) * X]

    def pick(pool):
        return pool[rng.integers(len(pool))]

    for _ in range(rng.integers(4)):
        term = ops.tanh(per_element[-1] * pick(per_row)) + pick(per_element)
        total = pick([ops.row_sum(term) / ops.LENGTH, ops.row_max(term)])
        per_row.append(total + pick(per_row) * ops.row_max(pick(per_element)))
        per_element.append(ops.tanh(term - per_row[-1]))
    return per_element[-1] + pick(per_element) * pick(per_row), per_row[-1]


def in_numpy(roots, values, axes, shape):
    row_shape = [n if axis in axes else 1 for axis, n in enumerate(shape)]
    length = np.prod(row_shape)
    known = dict(zip(LEAVES, (np.asarray(v, float) for v in values), strict=True))
    known |= {ops.LENGTH: float(length), ops.POSITION: np.arange(length).reshape(row_shape)}
    binary = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
    functions = binary | {"tanh": np.tanh, "eq": np.equal, "where": np.where}

    def step(expr, *args):
        if expr.op == "row_sum":
            return np.broadcast_to(args[0], shape).sum(axes, keepdims=True)
        if expr.op == "row_max":
            return np.broadcast_to(args[0], shape).max(axes, keepdims=True, initial=-np.inf)
        return expr.attr if expr.op == "const" else functions[expr.op](*args)

    with np.errstate(all="ignore"):
        return fold(roots, step, known)


def summed_to(terms, shape, target):
    padded = (1,) * (len(shape) - len(target)) + target
    axes = tuple(axis for axis, n in enumerate(padded) if n != shape[axis])
    return np.broadcast_to(terms, shape).sum(axes).reshape(target)


def assert_agrees(got, expected, terms=1):
    tolerance = 2e-4 if got.dtype == np.float32 else 1e-11
    expected = np.broadcast_to(expected, got.shape)
    np.testing.assert_allclose(got, expected, tolerance, tolerance * terms**0.5)


def layouts(arrays):
    return [None if isinstance(x, float) else Layout.of(x) for x in arrays]


def check_program(seed, shape, axes, place=fenced, weighted=True):
    """Run a random program with every kind of argument and of result. Return the kernels used."""
    rng, dtype = np.random.default_rng(seed), (np.float32, np.float64)[seed % 3 == 2]
    per_row = tuple(1 if axis in axes else n for axis, n in enumerate(shape))
    per_column = tuple(n if axis in axes else 1 for axis, n in enumerate(shape))[
        min(axes, default=0) :
    ]
    labels = rng.integers(0, 3, per_row).astype(rng.choice([np.int64, np.uint8, np.float16]))
    weight = place(normal(per_column, np.float32, 3, 1)) if weighted else 0.5
    x, dy = place(normal(shape, dtype, 1, 1)), place(normal(shape, dtype, 2, 1))
    arguments = [x, dy, weight, place(labels), 0.75]
    element, row = random_roots(rng)
    # Each candidate is a root, its result's shape, and the argument whose gradient it is.
    candidates = [(element, shape, None), (row, per_row, None), (row, shape, None)]
    candidates += [(element * X, per_row, 3), (element * DY, (), 4), (element, shape, 0)]
    candidates += [(element + DY, per_column, 2), (DY, per_column, 2)] * weighted
    chosen = [each for each in candidates if rng.random() < 0.5] or candidates[:2]
    roots = tuple(root for root, _, _ in chosen)
    gradient_of = {i: of for i, (_, _, of) in enumerate(chosen) if of is not None}
    results = [place(np.full(own, np.nan, dtype)) for _, own, _ in chosen]
    expected = in_numpy(roots, arguments, axes, shape)
    if chosen[0][1] == shape and seed % 2:
        results[0] = x
    program = Program("random", LEAVES, roots, gradient_of)
    with schedules_used() as used:
        width = 8 * x.itemsize
        rows.plan_rows(program, width, shape, axes, *map(layouts, (arguments, results)))(
            0, *arguments, *results
        )
    for i, (got, truth) in enumerate(zip(results, expected, strict=True)):
        if i in gradient_of:
            assert_agrees(got, summed_to(truth, shape, got.shape), x.size / max(got.size, 1))
        else:
            assert_agrees(got, truth)
    return used


def seeds(quick, total):
    return [*range(quick), *(pytest.param(i, marks=pytest.mark.slow) for i in range(quick, total))]


@pytest.mark.parametrize("seed", seeds(2, 9))
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_random_programs(schedule, seed):
    shape, axes, _ = SCHEDULES[schedule]
    seed += 10 * list(SCHEDULES).index(schedule)
    weighted = schedule != "folded"  # interleaved rows with weights are not folded
    worker(ISAS[seed // 2 % 3])(check_program, seed, shape, axes, weighted=weighted)


def check_random_layout(seed):
    rng, placed = np.random.default_rng(seed), []
    shape = random_shape(rng, 20_000)
    axes = tuple(int(i) for i in np.flatnonzero(rng.random(len(shape)) < 0.4))

    def place(values):
        placed.append(Placed(values, rng))
        return placed[-1].array

    check_program(seed, shape, axes, place)
    assert not any(array.spilled() for array in placed)


@pytest.mark.parametrize("seed", seeds(9, 90))
def test_random_programs_in_random_layouts(seed):
    worker(ISAS[seed // 3 % 3])(check_random_layout, seed)


@pytest.mark.parametrize(("shape", "axes", "kernel"), SCHEDULES.values(), ids=list(SCHEDULES))
def test_each_shape_takes_its_schedule(shape, axes, kernel):
    x, program = normal(shape), Program("centre", (X,), (X - ops.row_max(X),))
    y = np.empty_like(x)
    with schedules_used() as used:
        rows.plan_rows(program, 32, shape, axes, layouts([x]), layouts([y]))(0, x, y)
    assert used == [kernel]
    assert_same_bits(y, x - x.max(axes, keepdims=True))


@pytest.mark.parametrize(
    "shape", [(40_000, 10), (3000, 300), (40, 9000), (3, 7, 64), (0, 5)], ids=str
)
def test_weight_gradients_are_accurate_and_the_same_on_any_threads(shape):
    x, weight = normal(shape) + np.float32(100), np.ones(shape[-1], np.float32)
    program = Program("gradient", (X, WEIGHT), (X / ops.row_max(X),), {0: 1})
    run = rows.plan_rows(program, 32, shape, [x.ndim - 1], layouts([x, weight]), layouts([weight]))

    def gradient():
        run(0, x, weight, total := np.empty_like(weight))
        return total

    first, *others = at_thread_counts(gradient)
    expected = summed_to(x.astype(float) / x.max(-1, keepdims=True), shape, weight.shape)
    np.testing.assert_allclose(first, expected, 1e-6)
    for other in others:
        assert_same_bits(other, first)


def softmax_and_total():
    weight = ops.exp(X * GAIN - ops.row_max(X * GAIN))
    return Program("softmax", (X, GAIN), (weight / ops.row_sum(weight), ops.row_sum(X)))


def run_packed(run, x):
    run(0, x, 0.5, y := np.empty_like(x), total := np.empty_like(x[:, :1]))
    return y, total


def plan_for(program, x, **options):
    results = layouts([x, np.empty_like(x[:, :1])])
    return rows.plan_rows(
        program, 8 * x.itemsize, x.shape, (1,), layouts([x, 0.5]), results, **options
    )


def check_same_bits_on_short_rows(dtype, lengths):
    general = softmax_and_total()
    for length in lengths:
        x = normal((70, length), dtype)
        x[0] = -0.0
        expected = run_packed(plan_for(general, x, general=True), x)
        for own in (x, np.asfortranarray(x)):
            with schedules_used() as used:
                found = run_packed(plan_for(softmax_and_total(), own), own)
            for got, truth in zip(found, expected, strict=True):
                if used == ["ShortTile"]:
                    assert_same_bits(got, truth, length)


@pytest.mark.parametrize(
    ("isa", "dtype", "lengths"),
    [
        ("avx512", "f8", [3, 11]),
        ("avx2", "f4", [13]),
        *(
            pytest.param(i, t, range(1, 17), marks=pytest.mark.slow)
            for i in ISAS
            for t in ("f4", "f8")
        ),
    ],
)
def test_a_kernel_for_one_length_gives_the_bits_of_the_general_one(isa, dtype, lengths):
    worker(isa)(check_same_bits_on_short_rows, dtype, lengths)


def test_a_growing_row_compiles_few_kernels_until_a_length_has_earned_its_own():
    program = softmax_and_total()
    with mock.patch.object(plan, "Kernel", wraps=plan.Kernel) as compiled:
        for length in range(1, 301):
            x = normal((32, length))
            run_packed(plan_for(program, x), x)
        assert compiled.call_count <= 4
    x = normal((10_000, 5))
    with schedules_used() as used:
        run = plan_for(program, x)
        first, *later = (run_packed(run, x) for _ in range(200))
    assert used == ["ContiguousTile", "ShortTile"]
    assert_same_bits(later[-1][0], first[0])
    np.testing.assert_allclose(first[0], nl.softmax(x / 2), 1e-5)


def test_the_quick_planner_gives_the_same_bits():
    program = softmax_and_total()
    quick = plan_packed_rows(program, np.dtype("f4"), (False, True))
    for shape in [(3, 7), (1, 1), (0, 9), (9, 0), (5, 128), (5, 257), (1, 4097), (300, 100)]:
        x = fenced(normal(shape))
        total = np.empty((shape[0], 1), x.dtype)
        quick(*shape)(0, x, 0.5, y := np.empty_like(x), total)
        np.testing.assert_allclose(total, x.sum(1, keepdims=True), 1e-4, 1e-4)
        if x.size:
            assert_same_bits(y, run_packed(plan_for(program, x), x)[0])


def check_iteration(shape, axes, steps, rate):
    """Bisect for each row's median. With a `rate` of 0.5 the state settles, and with 0.25 not."""
    low, high = -ops.row_max(-X), ops.row_max(X)
    for _ in range(steps):
        middle = low + (high - low) * rate
        above = ops.row_sum(middle < X) * 2 > ops.LENGTH
        low, high = ops.where(above, middle, low), ops.where(above, high, middle)
    program, x = Program("median", (X,), (X - high + low * 0,)), fenced(normal(shape))
    assert len(rolled_up(program.results, {X})[0].reducing) <= 4
    low, high = x.min(axes, keepdims=True), x.max(axes, keepdims=True)
    for _ in range(steps):
        middle = low + (high - low) * np.float32(rate)
        above = (x > middle).sum(axes, keepdims=True) * 2 > x.size // low.size
        low, high = np.where(above, middle, low), np.where(above, high, middle)
    expected = x - high
    rows.plan_rows(program, 32, shape, axes, layouts([x]), layouts([x]))(0, x, x)
    assert_same_bits(x, expected)


@pytest.mark.parametrize("number", range(len(SCHEDULES)), ids=list(SCHEDULES))
def test_repeated_passes_run_as_a_loop_with_the_bits_of_every_step(number):
    shape, axes, _ = list(SCHEDULES.values())[number]
    worker(ISAS[number % 3])(check_iteration, shape, axes, *[(60, 0.5), (9, 0.25)][number % 2])


def check_masked_ends(shape, dtype):
    visible = ops.POSITION <= LABEL
    top = ops.row_max(ops.where(visible, X, -2))
    weight = ops.exp(ops.where(visible, X, -3) - top)
    roots = (weight / ops.row_sum(weight), ops.where(visible, X * ops.POSITION, LABEL), top)
    assert prefix_of(roots, {X})
    assert not prefix_of([*roots, X], {X})
    limits = np.random.default_rng(0).integers(-2, shape[1] + 2, (shape[0], 1)).astype(dtype)
    limits[:3, 0] = [np.inf, 2.5, -0.5][: shape[0]]
    x, positions = fenced(normal(shape, dtype)), np.arange(shape[1])
    top = np.where(positions <= limits, x, -2).max(1, keepdims=True)
    weight = np.exp(np.where(positions <= limits, x, -3).astype(float) - top)
    expected = [
        weight / weight.sum(1, keepdims=True),
        np.where(positions <= limits, x * positions, limits),
        top,
    ]
    results = [x, fenced(np.zeros_like(x)), fenced(np.zeros_like(top))]
    program, operands = (
        Program("causal", (X, LABEL), roots),
        (layouts([x, limits]), layouts(results)),
    )
    rows.plan_rows(program, 8 * x.itemsize, shape, (1,), *operands)(0, x, limits, *results)
    for got, truth in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, truth, 1e-5)


@pytest.mark.parametrize("isa", ISAS)
def test_the_masked_end_of_a_row_is_skipped_and_still_counts(isa):
    for shape, dtype in [
        ((70, 200), "f4"),
        ((40, 700), "f8"),
        ((9, 5000), "f4"),
        ((2, 9000), "f4"),
    ]:
        worker(isa)(check_masked_ends, shape, dtype)


@pytest.mark.parametrize(
    ("shape", "kernel"),
    [((9, 1001), "AligningTile"), ((5, 5003), "AligningTile"), ((333, 77), "BufferedTile")],
    ids=str,
)
def test_aligning_the_stores_of_a_large_array_changes_no_bit(shape, kernel):
    x, weight = fenced(normal(shape)), np.ones(shape[1], np.float32)
    y = ops.exp(X - ops.row_max(X))
    y /= ops.row_sum(y)
    program, found = Program("both", (X, WEIGHT), (y * ops.POSITION, y), {1: 1}), []
    for cached in (2**25, 0):
        results = [fenced(np.zeros_like(x)), fenced(np.zeros_like(weight))]
        with (
            mock.patch.object(rows, "CACHED_BYTES", cached),
            mock.patch.object(plan, "CACHED_BYTES", cached),
            schedules_used() as used,
        ):
            run = rows.plan_rows(program, 32, shape, (1,), layouts([x, weight]), layouts(results))
        run(0, x, weight, *results)
        found.append(results)
    assert used == [kernel]
    for got, expected in zip(*found, strict=True):
        assert_same_bits(got, expected)


def test_a_value_of_a_rare_branch_is_not_kept_for_the_writing_pass():
    x = normal((9, 27)) * np.float32(1e5)
    program = Program("waves", (X,), (combine("cos", X) * ops.row_sum(combine("sin", X)),))
    rows.plan_rows(program, 32, x.shape, (1,), layouts([x]), layouts([x]))(0, x, y := x.copy())
    assert_agrees(y, np.cos(x) * np.sin(x).sum(1, keepdims=True))


def check_segments(seed, trailing, by_ids):
    rng, dtype = np.random.default_rng(seed), (np.float32, np.float64)[seed % 2]
    lengths = rng.choice([0, 1, 3, 20, 70], 9)
    ids, shape = np.repeat(np.arange(9), lengths), (int(lengths.sum()), *trailing)
    ids = rng.permutation(ids) if by_ids else ids
    x, dy = fenced(normal(shape, dtype, 1, 1)), np.asfortranarray(normal(shape, dtype, 2, 1))
    weight, labels = normal(shape[-1:], dtype, 3, 1), fenced(rng.integers(0, 3, shape))
    element, row = random_roots(rng)
    program = Program("random", LEAVES, (element, row, element * DY, element), {2: 2, 3: 4})
    arguments = [x, dy, weight, labels, 0.75]
    # A label for each element makes the second root vary along the row, which is allowed here.
    expected = [np.zeros(shape) for _ in program.results]
    for own in (ids == i for i in np.unique(ids)):
        values = [np.broadcast_to(value, shape)[own] for value in arguments]
        found = in_numpy(program.results, values, (0,), values[0].shape)
        for whole, part in zip(expected, found, strict=True):
            whole[own] = part
    results = [fenced(np.zeros(own, dtype)) for own in (shape, shape, weight.shape, ())]
    planner = scattered.plan_scattered if by_ids else sequences.plan_sequences
    run = planner(program, 8 * x.itemsize, shape, layouts(arguments), layouts(results))
    run(0, *arguments, *results, ids if by_ids else np.cumsum([0, *lengths]), 9)
    for got, terms in zip(results, expected, strict=True):
        assert_agrees(got, summed_to(terms, shape, got.shape), x.size / got.size)


@pytest.mark.parametrize("seed", seeds(1, 6))
@pytest.mark.parametrize("by_ids", [False, True])
@pytest.mark.parametrize("trailing", [(), (19,), (3, 5)], ids=str)
def test_random_programs_over_segments(trailing, by_ids, seed):
    seed += 10 * len(trailing) + 1
    worker(ISAS[seed % 3])(check_segments, seed, trailing, by_ids)


def test_a_planned_program_is_freed():
    x, ids, total = normal((30, 20)), np.arange(30) % 3, np.zeros(())
    program = Program("dropped", (X, GAIN), (X - ops.row_max(X),), {0: 1})
    operands = layouts([x, 1.0]), layouts([total])
    rows.plan_rows(program, 32, x.shape, (1,), *operands)(0, x, 1.0, total)
    scattered.plan_scattered(program, 32, x.shape, *operands)(0, x, 1.0, total, ids, 3)
    dropped = weakref.ref(program)
    del program
    gc.collect()
    assert dropped() is None


def test_a_cached_cross_entropy_still_refuses_a_wrong_label():
    x, labels = normal((30, 20)), np.arange(30) % 20
    labels[3] = -100
    first = nl.cross_entropy(x, labels)
    for _ in range(5):
        assert_same_bits(nl.cross_entropy(x, labels), first)
        nl.cross_entropy.backward(x, labels, first)
    for labels[29] in (20, -1):
        with pytest.raises(ValueError, match="labels must lie"):
            nl.cross_entropy(x, labels)
        with pytest.raises(ValueError, match="labels must lie"):
            nl.cross_entropy.backward(x, labels, first)


def test_a_cached_causal_softmax_keeps_its_limits_on_arrays_and_tensors():
    torch = pytest.importorskip("torch")
    for shape in [(2, 170, 200), (2, 200, 170)]:
        x, dy = normal(shape), normal(shape, seed=1)
        mask = np.tri(*shape[1:], shape[2] - shape[1], dtype=bool)
        for _ in range(4):
            leaf = torch.tensor(x, requires_grad=True)
            nl.softmax(leaf, causal=True).backward(torch.tensor(dy))
            assert_agrees(leaf.grad.numpy(), nl.softmax.backward(x, dy, where=mask))
            assert_agrees(nl.softmax.backward(x, dy, causal=True), leaf.grad.numpy())
            assert_agrees(nl.softmax(x, causal=True), nl.softmax(x, where=mask))
