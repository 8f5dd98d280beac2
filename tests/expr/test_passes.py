import math

import pytest

from nonlin.expr import ops
from nonlin.expr.passes import Passes
from nonlin.expr.reductions import REDUCTIONS, has_reductions
from nonlin.expr.walk import ordered

X, LABEL = ops.input("x"), ops.parameter("label")
TOP = ops.row_max(X)
TOTAL = ops.row_sum(ops.exp(X - TOP))
SOFTMAX = ops.exp(X - TOP) * (1 / TOTAL)


def same(found, expected):
    return list(map(id, found)) == list(map(id, expected))


def test_a_reduction_waits_for_those_that_it_reads():
    first, second = Passes.of([SOFTMAX, ops.row_sum(X)]).reducing
    assert same(first.reductions, [TOP, ops.row_sum(X)])
    assert same(second.reductions, [TOTAL])
    assert same(second.carried, [1 / TOTAL])


def test_an_elementwise_program_has_no_reducing_pass():
    assert Passes.of([X + 1]).reducing == ()
    assert not has_reductions([X + 1])
    assert has_reductions([SOFTMAX])


def test_what_varies_along_a_row_follows_from_the_arguments():
    loss = TOP * LABEL / ops.LENGTH
    assert loss in Passes.of([loss]).per_row
    assert loss in Passes.of([loss], varying={X, LABEL}).per_element
    assert TOP + ops.POSITION in Passes.of([TOP + ops.POSITION]).per_element


def test_a_result_that_needs_no_total_is_written_in_the_last_reducing_pass():
    passes = Passes.of([X - TOP, TOTAL])
    assert not passes.wait_for_last([X - TOP])
    assert passes.wait_for_last([SOFTMAX])


@pytest.mark.parametrize("carry", [False, True])
def test_isolated_passes_read_earlier_ones_through_leaves(carry):
    passes, results = Passes.of([SOFTMAX]).isolated(carry=carry)
    assert not has_reductions(results)
    for each in passes:
        assert not has_reductions([total.args[0] for total in each.totals.values()])
        assert bool(each.carried) == carry
    assert any(expr.op == "div" for expr in ordered(results)) != carry


def test_the_table_agrees_with_numpy():
    for reduction in REDUCTIONS.values():
        for value in (-math.inf, -2.0, 3.0):
            assert reduction.ufunc(reduction.identity, value) == value
