"""What `export` and its command accept, and what they refuse."""

import numpy as np
import pytest
from typer.testing import CliRunner

import nonlin as nl
from nonlin.cli.app import app
from tests.backends.gpu.tools import run_tool
from tests.exporting.test_c import SELFTEST, build


@pytest.mark.parametrize("to", ["c", "cuda", "glsl", "wgsl"])
def test_a_file_opens_with_its_convention(to):
    source = nl.export(nl.get("hardtanh", min_val=0), to=to, max_val=6)
    opening = source.removeprefix("#version 310 es\n").partition("\n\n")[0]
    assert source.startswith("#version 310 es\n") == (to == "glsl")
    assert all(line.startswith("//") for line in opening.splitlines())
    assert "p_min_val (default 0.0), p_max_val is fixed at 6.0" in opening


def with_awkward_names():
    def hostile(n, float=1.0, α=2.0, β=3.0, NAN=4.0):
        """*/ #error \\"""
        return n * float + α - β * NAN

    hostile.__name__ = 'é*/\n#error "x"\\'
    return nl.activation(hostile)


@pytest.mark.parametrize("to", ["cuda", "glsl", "wgsl"])
def test_a_users_names_stay_text_in_gpu_source(to):
    source = nl.export(with_awkward_names(), to=to)
    code = "\n".join(line for line in source.splitlines() if not line.startswith("//"))
    assert source.isascii()
    assert "#error" not in code
    assert "*/" not in code
    assert "\\\n" not in source  # which would join the next line to a comment


def test_a_users_names_stay_text(tmp_path):
    source = nl.export([with_awkward_names(), "relu"], to="c", selftest=True)
    assert source.isascii()
    run_tool(build(tmp_path, source + SELFTEST))


@pytest.mark.parametrize(
    ("functions", "options", "message"),
    [
        ("gelu", {"to": "metal"}, "to must be"),
        ("gleu", {"to": "c"}, "did you mean"),
        ([], {"to": "c"}, "at least one"),
        (np.tanh, {"to": "c"}, "takes elementwise activations"),
        ("softmax", {"to": "glsl"}, "takes elementwise activations"),
        ("gelu", {"to": "c", "dtype": "float64"}, "dtype must be float32 for c"),
        ("gelu", {"to": "c", "form": "function"}, "form must be"),
        ("gelu", {"to": "c", "prefix": "1;"}, "prefix"),
        ("gelu", {"to": "c", "alpha": 1}, "'alpha' is neither"),
        ("gelu", {"to": "cuda", "selftest": True}, "selftest"),
        ("gelu", {"to": "cuda", "local_size": 64}, "local_size"),
        ("gelu", {"to": "glsl", "local_size": (8, 0)}, "local_size"),
        (["gelu", "relu"], {"to": "wgsl"}, "one function"),
        (["gelu", "gelu"], {"to": "c"}, "is taken"),
        ({"a": "gelu", "a_backward": "relu"}, {"to": "c"}, "is taken"),
        ({"select": "gelu"}, {"to": "c"}, "is taken"),
        ("hardtanh", {"to": "c", "min_val": 2}, "min_val < max_val"),
        ("elu", {"to": "c", "alpha": np.ones(3)}, "alpha must be a number"),
    ],
)
def test_bad_requests_are_named(functions, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nl.export(functions, **options)


def command(*words):
    return CliRunner().invoke(app, ["export", *map(str, words)], catch_exceptions=False).stdout


def test_the_command_gives_what_the_function_does(tmp_path):
    words = "elu --to glsl --dtype float16 --backward --local-size 8,4 --fix alpha=-0.5"
    options = {"dtype": "float16", "backward": True, "local_size": (8, 4), "alpha": -0.5}
    assert command(*words.split()) == nl.export("elu", to="glsl", **options)
    table = nl.quantize("gelu", (0.05, 0), (0.02, -100))
    command("gelu", "--input-codes=0.05,0", "--output-codes=0.02,-100", "-o", tmp_path / "gelu.h")
    assert (tmp_path / "gelu.h").read_text() == nl.export(table, to="c")


def test_the_command_takes_a_users_file_and_keeps_old_output_on_error(tmp_path):
    script, header = tmp_path / "mine.py", tmp_path / "mine.h"
    script.write_text("import nonlin\n@nonlin.activation\ndef cube(x): return x**3")
    command(f"{script}:cube", "-o", header)
    with pytest.raises(ValueError, match="does not define cub"):
        command(f"{script}:cub", "-o", header)
    with pytest.raises(ValueError, match="--fix alpha= needs numbers"):
        command("elu", "--fix", "alpha", "-o", header)
    assert "nonlin_cube_backward_f32" in header.read_text()
