"""Kernels use only their own instruction set, and call no library."""

import struct

import numpy as np
import pytest
from scipy import special

import nonlin as nl
from nonlin import system
from nonlin.backends.cpu import jit, plan
from nonlin.backends.cpu.runtime.loader import runtime_source
from nonlin.codegen.llvm.isa import ISAS
from tests.functions.test_softmax import SCHEDULES
from tests.oracle.inputs import DTYPES
from tests.support.instruction_sets import Worker

pytestmark = pytest.mark.skipif(system.WINDOWS, reason="there, large frames call __chkstk")

TARGETS = {f"{isa.architecture}-{isa.name}-{len(isa.features)}": isa for isa in ISAS}
SYMBOL_TABLE = 2


def undefined_symbols(elf):
    (start,), (count,) = struct.unpack_from("Q", elf, 0x28), struct.unpack_from("H", elf, 0x3C)
    sections = [struct.unpack_from("4xI16xQQI", elf, start + 64 * i) for i in range(count)]
    _, offset, size, link = next(section for section in sections if section[0] == SYMBOL_TABLE)
    names, symbols = elf[sections[link][1] :], elf[offset : offset + size]
    return [
        names[name:].partition(b"\0")[0].decode()
        for name, section in struct.iter_unpack("I2xH16x", symbols)
        if name and not section
    ]


def object_code(source, isa):
    return jit.object_code(source, isa, f"{isa.architecture}-unknown-linux-gnu")


def assembly(source, isa):
    return jit.assembly(source, isa, f"{isa.architecture}-unknown-linux-gnu")


def every_primitive(x):
    unary = [np.sqrt, np.floor, np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos]
    unary += [np.arctan, np.arcsinh, np.sign, special.erf, special.erfc, special.ndtr, nl.mish]
    return sum(f(x) for f in unary) + np.logaddexp(x, 1) + x**x + np.maximum(x, 1)


def each_kind_of_kernel():
    for dtype in (np.float32, np.float64):
        nl.activation(every_primitive)(np.ones(9, dtype))
    for dtype in (*DTYPES, ">f2", "i8", "u8", "?"):
        nl.square(np.ones(9, dtype)[::2])
    x = np.ones((9, 3), np.float32)
    nl.fused("relu", 0.5).backward(x, x, x[0], seed=1)
    nl.dropout(x.T)
    for shape, axis in SCHEDULES.values():
        nl.softmax(np.ones(shape, np.float32), axis)
    nl.sequence_softmax(x[:, 0], [0, 9])
    nl.segment_softmax(x, [0] * 9)
    nl.stats(x)


def the_whole_catalogue():
    for dtype in DTYPES:
        x = np.ones(9, dtype)
        for act in map(nl.get, nl.names(kind="elementwise")):
            act(x)
            act.backward(x, x)


def faults(workload, isa):
    """Write the workload's kernels for `isa`. They are inspected in place of being run."""
    found, idle = [], plan.Compiled("define void @tile() { ret void }", jit.host_isa())

    def inspect(source, _):
        found.append(undefined_symbols(object_code(source, isa)))
        if isa.name == "avx2" and "zmm" in assembly(source, isa):
            found[-1].append("a zmm register")
        return idle

    plan.host_isa, plan.Compiled = lambda: isa, inspect
    with np.errstate(all="ignore"):
        workload()
    return found


@pytest.mark.parametrize("isa", TARGETS.values(), ids=list(TARGETS))
@pytest.mark.parametrize(
    "workload", [each_kind_of_kernel, pytest.param(the_whole_catalogue, marks=pytest.mark.slow)]
)
def test_no_kernel_has_an_undefined_symbol_or_too_wide_a_register(workload, isa):
    worker = Worker(isa.name)
    try:
        found = worker(faults, workload, isa)
    finally:
        worker.close()
    assert len(found) > 20
    assert not any(found)


@pytest.mark.parametrize("isa", TARGETS.values(), ids=list(TARGETS))
def test_the_runtime_has_no_undefined_symbol(isa):
    assert undefined_symbols(object_code(runtime_source(isa), isa)) == []


def test_the_inspection_sees_a_library_call_and_a_zmm_register():
    source = """define <16 x float> @f(<16 x float> %x) {
        %y = call <16 x float> @llvm.sin.v16f32(<16 x float> %x)
        ret <16 x float> %y
    }"""
    assert undefined_symbols(object_code(source, ISAS[0])) == ["sinf"]
    assert "zmm" in assembly(source, ISAS[0])
