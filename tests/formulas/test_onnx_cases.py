"""ONNX's own test cases for the operators that nonlin names, run from the onnx package."""

from importlib import import_module

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as onnx_cases

import nonlin as nl
from nonlin.formulas.aliases import LIBRARIES
from tests.oracle.inputs import DTYPES


def floating_point_cases(operator):
    # Importing an operator's module registers its cases. The public collector imports all 200.
    import_module(f"{onnx_cases.__name__}.{operator.lower()}")
    return [
        case
        for case in onnx_cases._NodeTestCases
        if [node.op_type for node in case.model.graph.node] == [operator]
        and "_expanded" not in case.name
        and getattr(case.data_sets[0][0][0], "dtype", object) in DTYPES
    ]


def run(node, arrays):
    """Inputs that nonlin takes as parameters, such as PRelu's slope, are passed by name."""
    names = [operand.name for operand in onnx.defs.get_schema(node.op_type).inputs]
    present = [name for name, wired in zip(names, node.input, strict=False) if wired]
    operands = dict(zip(present, arrays, strict=True))
    known = LIBRARIES["onnx"][node.op_type].defaults
    parameters = {name: operands.pop(name) for name in present if name in known}
    parameters |= {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    return nl.get(f"onnx:{node.op_type}", **parameters)(*operands.values())


@pytest.mark.parametrize("operator", LIBRARIES["onnx"])
def test_operator(operator):
    cases = floating_point_cases(operator)
    assert cases
    for case in cases:
        for arrays, (expected,) in case.data_sets:
            got = run(case.model.graph.node[0], arrays)
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype), case.name
            np.testing.assert_allclose(
                got.astype(float), expected.astype(float), case.rtol, case.atol, err_msg=case.name
            )
