"""8-bit tables: their entries, and the kernel that applies them."""

import pickle

import numpy as np
import pytest

import nonlin as nl
from nonlin.backends.cpu import jit
from nonlin.codegen.element import Element
from nonlin.codegen.llvm.isa import ISAS
from nonlin.codegen.llvm.memory import SCALAR, Access
from nonlin.codegen.llvm.table import LOOKUP, TableTile
from tests.backends.gpu.tools import run_tool
from tests.oracle import inputs, reference
from tests.support.instruction_sets import on_every_isa

GELU = {"input": (0.05, 0), "output": (0.02, -100)}


@pytest.mark.parametrize(("dtype", "zero"), [("int8", -3), ("uint8", 120)])
def test_every_entry_is_the_rounded_true_value(dtype, zero):
    limits = np.iinfo(dtype)
    codes = np.arange(limits.min, limits.max + 1)
    for name in set(nl.names(kind="elementwise")) - inputs.HALF_LINE:
        with np.errstate(all="ignore"):
            truth = reference.function(name)((codes - zero) * np.longdouble(0.05371234))
        expected = (np.rint(truth / 0.0219) + zero).clip(limits.min, limits.max)
        got = nl.quantize(name, (0.05371234, zero), (0.0219, zero), dtype)(codes.astype(dtype))
        np.testing.assert_array_equal(got, expected.astype(dtype), name, strict=True)


def test_halves_round_to_even_before_the_zero_point_is_added():
    halve = nl.quantize("linear", (1, 0), (1, 1), a=0.5)
    np.testing.assert_array_equal(halve([-3, -1, 1, 3, 5]), [-1, 1, 1, 3, 3])


def lookups(q, arrays):
    views = (
        lambda x: x,
        lambda x: x[::-1],
        lambda x: x[1::3],
        lambda x: x[: len(x) // 6 * 6].reshape(-1, 6).T[1:],
    )
    return [(q(view(x)), q.table[view(x)]) for x in arrays for view in views]


def test_every_length_and_stride_on_every_instruction_set():
    codes = np.random.default_rng(0).integers(-128, 128, 300_001, np.int8)
    scramble = nl.quantize(nl.activation(lambda x: np.sin(x * x)), (1, 0), (1 / 127, 0))
    arrays = [codes[:length] for length in (0, 1, 15, 31, 63, 64, 65, 1000, codes.size)]
    for isa, pairs in on_every_isa(lookups, scramble, arrays).items():
        for got, expected in pairs:
            np.testing.assert_array_equal(got, expected, isa, strict=True)


# Looks up 251 codes in place, and writes them to standard output.
AARCH64_START = """
.global _start
_start: adr x0, words; mov x1, 251; mov x2, 1; adr x3, strides; mov x4, 0; bl tile
        mov x0, 1; adr x1, codes; mov x2, 251; mov x8, 64; svc 0
        mov x0, 0; mov x8, 93; svc 0
.data
words: .quad codes, table, codes
strides: .zero 48
codes: .byte {}
table: .byte {}
"""


@pytest.mark.slow
def test_neon(tmp_path):
    rng, dense = np.random.default_rng(0), Access(Element("uint", 8), "dense")
    codes, table = (rng.permutation(256).astype(np.int8)[:n] for n in (251, 256))
    start = AARCH64_START.format(*(", ".join(map(str, x)) for x in (codes, table)))
    source = TableTile(LOOKUP, ISAS[-1], (dense, SCALAR, dense)).source()
    (tmp_path / "tile.o").write_bytes(jit.object_code(source, ISAS[-1], "aarch64-linux-gnu"))
    run_tool("aarch64-linux-gnu-as", "-o", "start.o", input=start, cwd=tmp_path)
    run_tool("aarch64-linux-gnu-ld", "start.o", "tile.o", cwd=tmp_path)
    assert run_tool("qemu-aarch64", tmp_path / "a.out", text=False) == table[codes].tobytes()


def test_out_may_be_the_input_or_overlap_it():
    q, codes = (
        pickle.loads(pickle.dumps(nl.quantize("gelu", **GELU))),
        np.arange(-100, 100, dtype=np.int8),
    )
    expected = q(q(codes))[:-1]
    assert q(codes, out=codes) is codes
    np.testing.assert_array_equal(q(codes[:-1], out=codes[1:]), expected)


def test_a_mask_is_kept():
    codes = np.ma.array(np.int8([0, 20]), mask=[True, False])
    assert nl.quantize("gelu", **GELU)(codes).tolist() == [None, -58]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sqrt", {}, "sqrt is NaN at -6.4, the input code -128"),
        ("softmax", {}, "elementwise"),
        ("gelu", {"dtype": "int16"}, "dtype"),
        ("gelu", {"input": 0.05}, "input must be a pair"),
        ("gelu", {"input": (0, 0)}, "input scale"),
        ("gelu", {"output": (np.nan, 0)}, "output scale"),
        ("gelu", {"input": (1, 0.5)}, "input zero point"),
        ("gelu", {"dtype": np.uint8}, "output zero point"),
    ],
)
def test_bad_tables_are_refused(name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nl.quantize(name, **GELU | options)


@pytest.mark.parametrize("codes", [np.uint8([1]), np.float32([1]), [1.5], [128]], ids=repr)
def test_other_codes_are_refused(codes):
    with pytest.raises((TypeError, ValueError), match="codes must"):
        nl.quantize("gelu", **GELU)(codes)
