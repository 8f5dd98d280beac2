"""nonlin apply."""

import gzip
import os
import pickle
import pty
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy import inf, nan

import nonlin as nl
from nonlin.cli import jobs, streaming
from tests.oracle.inputs import JUDGED_DTYPES
from tests.oracle.rows import Rows
from tests.support.commands import nonlin as nonlin
from tests.support.commands import start
from tests.support.layouts import assert_same_bits, normal
from tests.support.processes import peak_bytes

X = normal((5, 6, 14))
WITHOUT_UNNAMED_FILES = "import os; vars(os).pop('O_TMPFILE', None)"
STALL_AFTER_ONE_TILE = """
import time
from nonlin.cli import npy
write = npy.Stored.write
npy.Stored.write = lambda *args: (write(*args), print(flush=True), time.sleep(100))
"""


@pytest.fixture
def apply(nonlin, monkeypatch):
    """With tiles so small that these arrays take many."""
    monkeypatch.setattr(streaming, "TILE", 48)
    monkeypatch.setattr(streaming, "MIN_RUN", 4)

    def run(line, x):
        np.save("x.npy", x)
        assert nonlin(f"apply {line} x.npy -o y.npy") == ""
        return np.load("y.npy")

    return run


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", ">f8", "i1", ">i4", "u8", "?"])
@pytest.mark.parametrize("order", "CF")
def test_it_gives_what_the_library_gives(apply, dtype, order):
    x = (np.abs(X) * 3 if dtype == "u8" else X * 3).astype(dtype, order)
    y = apply("gelu", x)
    assert_same_bits(y, nl.gelu(x))
    assert y.flags.f_contiguous == (order == "F")


@pytest.mark.parametrize("name", ["gelu", "softmax", "logsumexp"])
@pytest.mark.parametrize("shape", [(), (1,), (0,), (0, 3), (3, 0), (200, 0), (0, 200)], ids=str)
def test_no_axes_and_no_elements(apply, name, shape):
    x = np.full(shape, 2, np.float32)
    assert_same_bits(apply(name, x), np.asarray(nl.get(name)(x)))


def test_parameters_aliases_and_your_own(apply):
    assert_same_bits(apply("elu -s alpha=0.25", X), nl.elu(X, 0.25))
    assert_same_bits(apply("acl:lu_brelu --set a=1 --set b=-.5", X), np.clip(X, -0.5, 1))
    Path("own.py").write_text(
        "import nonlin as nl\nline = nl.activation(lambda x, c=(0.0, 1.0): c[0] + c[1] * x)"
    )
    assert_same_bits(apply("own.py:line -s c=1,2", X), 1 + 2 * X)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [d for d in JUDGED_DTYPES if d != bfloat16], ids=str)
def test_rows_of_any_length_keep_their_bounds(apply, name, order, dtype):
    x = (normal((3, 70, 2, 9)) * 4 + 1000).astype(dtype, order)
    for axis, scale in [(0, 1), (1, 1), (1, -0.25), (-2, 1), (-1, 0.5), (None, 1)]:
        y = apply(f"{name} -s axis={axis} -s scale={scale}", x)
        expected = getattr(Rows(x, axis, scale=scale), name)()
        expected.check(y.reshape(expected.truth.shape), axis)
        assert (y.dtype, y.shape) == (dtype, nl.get(name)(x, axis).shape)


@pytest.mark.parametrize("dtype", JUDGED_DTYPES[2:], ids=str)
def test_a_long_sum_across_memory_does_not_drift(apply, monkeypatch, dtype):
    monkeypatch.setattr(streaming, "TILE", 2**15)
    x = np.full((2**16, 2), -0.1, dtype)
    x[0] = 0
    Rows(x.T.copy()).softmax().check(apply("softmax -s axis=0", x).T)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_long_rows_with_infinities_and_nan_or_of_integers(apply, name):
    x = np.zeros((4, 200), np.float32)
    x[0], x[1, ::50], x[2, 120], x[3, :150] = -inf, inf, nan, -inf
    for each in (x, np.arange(200, dtype=">i2")):
        np.testing.assert_allclose(apply(name, each), nl.get(name)(each), 1e-6, strict=True)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_norm_with_a_weight_and_a_loss_with_labels(apply, nonlin, order, axis):
    x = normal((3, 70, 9)).astype("f4", order)
    np.save("w.npy", weight := normal(x.shape[axis], seed=1))
    got = apply(f"layer_norm -s axis={axis} -s weight=w.npy -s eps=0.1", x)
    along = np.moveaxis(weight[:, None, None], 0, axis)
    np.testing.assert_allclose(got, nl.layer_norm(x, along, 0, 0.1, axis), 1e-5, 1e-6, strict=True)
    np.save("labels.npy", labels := np.array(np.argmin(x, axis), "i8", order=order))
    line = f"apply cross_entropy x.npy labels.npy -o y.npy -s axis={axis} -s label_smoothing=0.1"
    nonlin(line)
    expected = nl.cross_entropy(x, labels, axis, 0.1)
    np.testing.assert_allclose(np.load("y.npy"), expected, 1e-5, strict=True)
    np.save("labels.npy", labels + 70)
    assert "labels must lie in" in nonlin(line, 1)
    np.save("labels.npy", labels[1:])
    assert f"and not {labels.shape}" in nonlin(line, 1)
    assert "must have shape (1890,)" in nonlin(
        "apply rms_norm x.npy -o y.npy -s weight=w.npy -s axis=none", 1
    )
    assert "only when a row function" in nonlin("apply elu x.npy -o y.npy -s alpha=w.npy", 1)


@pytest.mark.parametrize("length", [5, 200])
def test_your_own_row_formula_with_several_results(apply, nonlin, length):
    Path("own.py").write_text(
        "import nonlin as nl\n"
        "f = nl.activation(lambda x, k: (x - x.mean(-1, keepdims=True) * k, (x * k).max(-1)))"
    )
    x, k = normal((2, 3, length))
    np.save("x.npy", x), np.save("k.npy", k)
    nonlin("apply own.py:f x.npy k.npy -o a.npy -o b.npy")
    np.testing.assert_allclose(np.load("a.npy"), x - x.mean(-1, keepdims=True) * k, 1e-5, 1e-6)
    assert_same_bits(np.load("b.npy"), (x * k).max(-1))
    assert "has 2 results" in nonlin("apply own.py:f x.npy k.npy -o a.npy", 1)
    assert "of its own" in nonlin("apply own.py:f x.npy k.npy -o a.npy -o ./a.npy", 1)


@pytest.mark.parametrize("length", [6, 100])
def test_every_function_of_one_array_and_an_axis(apply, length):
    x = normal((2, length, 3))
    for f in map(nl.get, nl.names()):
        if "axis" in f.defaults and len(jobs.input_names(f)) == 1:
            got = apply(f"{f.name} -s axis=1", x)
            np.testing.assert_allclose(got, f(x, axis=1), 1e-5, 1e-6, err_msg=f.name, strict=True)


@pytest.mark.parametrize("order", "CF")
def test_gated_units(apply, order):
    x = X.copy(order)
    for axis in (1, -1):
        assert_same_bits(apply(f"glu -s axis={axis}", x), nl.glu(x, axis))
    np.save("gate.npy", gate := np.square(x, dtype=np.float64))
    assert_same_bits(apply("swiglu gate.npy", x), nl.swiglu(gate, x))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
def test_every_version_of_the_format(nonlin, version):
    with Path("x.dat").open("wb") as file:
        np.lib.format.write_array(file, X, version)
    nonlin("apply tanh x.dat -o Y.NPY")
    assert_same_bits(np.load("Y.NPY"), nl.tanh(X))


@pytest.mark.parametrize("output", ["x.npy", "link.npy"])
def test_the_output_may_be_the_input(nonlin, output):
    np.save("x.npy", X.astype(np.int8))
    Path("x.npy").chmod(0o640)
    Path("link.npy").symlink_to("x.npy")
    nonlin(f"apply tanh x.npy -o {output}")
    assert_same_bits(np.load("x.npy"), nl.tanh(X.astype(np.int8)))
    assert (Path("x.npy").stat().st_mode & 0o777, len(folder())) == (0o640, 2)


def edited(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def as_archive(path):
    with path.open("wb") as file:
        np.savez(file, x=X)


BAD_FILES = {
    "is truncated": edited(lambda data: data[:-1]),
    "truncated or damaged header": edited(lambda data: data[:40]),
    "damaged header": edited(lambda data: data.replace(b"14)", b"14(")),
    "its shape is (-5, -6": edited(lambda data: data.replace(b"(5, 6, 14)", b"(-5,-6,14)")),
    "more than one array": edited(lambda data: data * 2),
    "is empty": edited(lambda _: b""),
    "not a .npy file": edited(lambda _: b"1,2\n3,4\n"),
    "gzip": edited(gzip.compress),
    "is a pickle": edited(lambda _: pickle.dumps(X)),
    ".npz": as_archive,
    "pickled Python objects": lambda path: np.save(path, np.array([1.0, None])),
    "complex64": lambda path: np.save(path, X + 1j),
    "<U1": lambda path: np.save(path, ["1"]),
    "bfloat16": lambda path: np.save(path, X.astype(bfloat16)),
    "('a', '<f4')": lambda path: np.save(path, np.zeros(2, [("a", "<f4")])),
    "No such file": Path.unlink,
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(nonlin, cause):
    np.save("x.npy", X)
    np.save("y.npy", [1])
    BAD_FILES[cause](Path("x.npy"))
    before, message = folder(), nonlin("apply gelu x.npy -o y.npy", 1)
    assert cause in message
    assert "x.npy" in message
    assert folder() == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gelu x.npy -o y.npz", "must be a .npy file"),
        ("gelu x.npy -o absent/y.npy", "no folder"),
        ("gelu . -o y.npy", "not a regular file"),
        ("gelu x.npy x.npy -o y.npy", "a file for x, but got 2"),
        ("leaky_relu x.npy -s negative_slope=1,2 -o y.npy", "one number"),
        ("softmax x.npy -s axis=3 -o y.npy", "no axis 3"),
        ("softmax x.npy -s axis=0,1 -o y.npy", "one integer"),
        ("glu x.npy -s axis=0 -o y.npy", "even length"),
        ("segment_softmax x.npy -o y.npy", "works on segments"),
        ("swiglu x.npy -o y.npy", "gate and up"),
        ("swiglu x.npy part.npy -o y.npy", "part.npy has (6, 14)"),
        ("swiglu x.npy fortran.npy -o y.npy", "Fortran order"),
    ],
)
def test_refusals(nonlin, line, cause):
    for name, x in {"x": X, "part": X[0], "fortran": X.copy("F")}.items():
        np.save(name, x)
    before = folder()
    assert cause in nonlin(f"apply {line}", 1)
    assert folder() == before


def test_too_little_space_is_found_before_the_work(nonlin, monkeypatch):
    np.save("x.npy", X)
    usage = shutil.disk_usage(".")._replace(free=99)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "1,680 bytes, and 99 are free" in nonlin("apply gelu x.npy -o y.npy", 1)
    assert list(folder()) == ["x.npy"]


@pytest.mark.usefixtures("nonlin")
@pytest.mark.parametrize("system", ["", WITHOUT_UNNAMED_FILES], ids=["as is", "named drafts"])
def test_a_write_that_fails_half_way_keeps_the_input(system):
    np.save("x.npy", X)
    before = folder()
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))"
    with start("apply gelu x.npy -o x.npy", f"{system}\n{limit}", stderr=subprocess.PIPE) as run:
        assert run.communicate()[1] == "error: cannot write x.npy: File too large\n"
    assert (run.returncode, folder()) == (1, before)


@pytest.mark.usefixtures("nonlin")
@pytest.mark.parametrize(
    ("sent", "system", "status"),
    [
        (signal.SIGINT, WITHOUT_UNNAMED_FILES, 130),
        (signal.SIGTERM, WITHOUT_UNNAMED_FILES, 143),
        (signal.SIGKILL, "", -9),
    ],
    ids=["Ctrl-C", "kill", "kill -9"],
)
def test_a_signal_leaves_nothing_behind(sent, system, status):
    if sent == signal.SIGKILL and not hasattr(os, "O_TMPFILE"):
        pytest.skip("only Linux has unnamed files")
    np.save("x.npy", np.ones(2 * streaming.TILE, np.float16))
    before = folder()
    with start("apply gelu x.npy -o x.npy", system + STALL_AFTER_ONE_TILE) as process:
        assert process.stdout.readline() == "\n"
        process.send_signal(sent)
    assert (process.returncode, folder() == before) == (status, True)


@pytest.mark.parametrize("line", ["gelu", "softmax -s axis=0", "softmax -s axis=none"])
def test_memory_does_not_follow_the_file(nonlin, monkeypatch, line):
    monkeypatch.setattr(streaming, "TILE", 2**14)
    np.save("x.npy", x := np.ones((512, 4096), np.float32))
    assert peak_bytes(lambda: nonlin(f"apply {line} x.npy -o y.npy")) < x.nbytes / 8


@pytest.mark.usefixtures("nonlin")
def test_a_terminal_gets_a_progress_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    np.save("x.npy", X)
    (ours, theirs), drawn = pty.openpty(), b""
    with start("apply gelu x.npy -o y.npy", stderr=theirs), suppress(OSError):
        os.close(theirs)
        while more := os.read(ours, 4096):
            drawn += more
    os.close(ours)
    assert b"100%" in drawn
