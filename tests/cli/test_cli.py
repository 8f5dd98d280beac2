"""nonlin list, show, plot, info and bench, and the gallery."""

import re
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import nonlin as nl
from nonlin.cli import curves, facts, other_names, rivals, timing
from nonlin.cli.app import app
from tests.oracle import expectation, norms
from tests.oracle.bounds import Bound, promised
from tests.oracle.inputs import scattered
from tests.support.commands import nonlin as nonlin
from tests.support.commands import saved_figures as saved_figures
from tests.support.commands import start
from tests.support.processes import ROOT
from tools import gallery

OWN = """
import numpy as np
import nonlin as nl

@nl.activation
def softplus(x):
    return np.log(2 + 2 * np.exp(x)) - np.log(2)
"""


def field(shown, label):
    return re.search(rf"(?m)^  {label}  +(.*)", shown)[1]


def test_help_version_and_exit_statuses(nonlin):
    assert nonlin("--version") == f"nonlin {version('nonlin')}\n"
    shown, manual = nonlin("--help"), (ROOT / "docs/cli.md").read_text("utf-8")
    for command in app.registered_commands:
        assert command.name in shown
        assert f"`nonlin {command.name}" in manual
        assert "Usage" in nonlin(f"{command.name} -h")
    for line in ("", "shew gelu", "show", "list --kind soft", "show elu --set alpha"):
        nonlin(line, 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show gleu", "did you mean .*'gelu'"),
        ("show elu -s beta=1", "no parameter 'beta'; it has alpha"),
        ("show elu -s alpha=much", "alpha must hold real numbers"),
        ("show elu -s alpha=0,5", "alpha takes one number"),
        ("show hardtanh -s min_val=2", "min_val < max_val"),
        ("show absent.py:snake", "absent.py"),
        ("plot softmax -o f.png", "no curve"),
        ("plot gelu -o f.txt", ".png, .svg or .pdf"),
        ("plot gelu -o absent/f.png", "no folder"),
        ("bench swiglu", "one array"),
    ],
)
def test_errors_name_their_cause(nonlin, tmp_path, line, message):
    assert re.search(message, nonlin(line, 1))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("package", "importer", "line"),
    [("typer", "app", "--help"), ("matplotlib", "figures", "plot gelu -o f.png")],
)
def test_a_missing_extra_is_named(nonlin, monkeypatch, package, importer, line):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"nonlin.cli.{importer}")
    monkeypatch.delattr(f"nonlin.cli.{importer}")
    assert nonlin(line, 1).startswith(f'the command needs {package}: pip install ".[cli]"')


def test_a_light_command_imports_nothing_slow():
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    with start("show gelu", report) as process:
        imported = set(process.communicate()[0].split())
    assert "nonlin.cli.app" in imported
    assert not imported & {"matplotlib", "nonlin.net", "rich", "scipy", "torch", "wgpu"}


def test_list(nonlin):
    listed = [line.split()[0] for line in nonlin("list").splitlines()]
    random = [line.split()[0] for line in nonlin("list --kind random").splitlines()]
    assert listed == sorted({*nl.names(), *random})
    assert {"dropout", "alpha_dropout", "rrelu"} <= set(random)
    assert [line.split()[0] for line in nonlin("list --kind axis").splitlines()] == nl.names("axis")
    listed = nonlin("list --aliases")
    assert re.search(r"acl:lu_brelu\(a, b\) +hardtanh\(x, min_val=b, max_val=a\)", listed)


def test_show(nonlin):
    shown = nonlin("show leaky_relu")
    assert shown.startswith("leaky_relu(x, negative_slope=0.01)\n")
    assert "negative_slope·x" in field(shown, "formula")
    assert "smaug:lrelu(slope=0.2)" in shown
    assert "onnx:Gelu(approximate=tanh)" in nonlin("show gelu_tanh")
    assert nonlin("show onnx:Gelu -s approximate=tanh").startswith("gelu_tanh(x)")
    assert nonlin("show SMAUG:Elu").startswith("smaug:elu(alpha=0.1) is elu(x, alpha=alpha)")
    assert nonlin("show acl:lu_brelu -s a=6 -s b=-1").startswith(
        "hardtanh(x, min_val=-1, max_val=6)"
    )


def test_everything_can_be_shown(nonlin):
    for name in [*nl.names(), *other_names.ALIASES, *facts.random_functions()]:
        assert field(nonlin(f"show {name}"), "formula")
    for name in nl.names():
        assert field(nonlin(f"show {name}"), "value error")


def test_show_takes_any_kind_of_function(nonlin):
    assert nonlin("show cross_entropy").startswith("cross_entropy(logits, labels, axis=-1, ")
    assert nonlin("show dropout").startswith("dropout(x, p=0.5, seed=None, scaling=train)")
    assert field(nonlin("show rms_norm"), "value error") == f"{norms.VALUE_ULPS} ULP"
    Path("own.py").write_text(OWN + "rms_norm = nl.activation(lambda x: x / x.max(-1)[..., None])")
    assert "No bound" in nonlin("show own.py:rms_norm")


def test_the_bounds_shown_are_those_that_are_tested_and_documented(nonlin):
    manual = (ROOT / "docs/accuracy.md").read_text("utf-8")
    for name in nl.names("elementwise"):
        shown = nonlin(f"show {name}")
        assert field(shown, "value error") == str(promised(name))
        assert field(shown, "slope error") == str(promised(name, 1))
        assert f"| `{name}` | {promised(name)} |" in manual
    assert f"| {field(nonlin('show softmax'), 'value error')};" in manual
    for line in ("show elu -s alpha=2", "show smaug:elu", "show acl:elu"):
        assert field(nonlin(line), "value error") == str(promised("elu", at_defaults=False))


def test_glu_keeps_the_bounds_that_are_shown(nonlin):
    gate = scattered(np.dtype(np.float32), 4096)
    up = np.random.default_rng(0).uniform(-1, 1, gate.size).astype(np.float32)
    x, shown = np.concatenate([up, gate]), nonlin("show glu")
    results = {"value": nl.glu(x), "slope": nl.glu.backward(x, np.ones_like(up))[gate.size :]}
    for order, (part, got) in enumerate(results.items()):
        bound = Bound(*map(float, re.findall(r"\d+", field(shown, f"{part} error"))))
        expectation("sigmoid", gate, order, dy=up, bound=bound).check(got)


def test_your_own_function_gets_no_promise_from_a_built_in_name(nonlin):
    Path("own.py").write_text(OWN)
    shown = nonlin("show own.py:softplus")
    assert "No bound" in shown
    assert "onnx" not in shown
    assert "not an activation" in nonlin("show own.py:np", 1)


def test_plot_draws_values_slopes_and_errors(nonlin, saved_figures):
    nonlin("plot gelu mish -o f.png --range=-3,2")
    assert Path("f.png").read_bytes().startswith(b"\x89PNG")
    *curve_panels, errors = saved_figures[0].axes
    for number, name in enumerate(["gelu", "mish"]):
        for order, axes in enumerate(curve_panels):
            x, y = axes.lines[number].get_data()
            assert (x[0], x[-1]) == (-3, 2)
            expectation(name, x, order).check(y)
        assert 2 < errors.lines[number].get_ydata().max() < 6
    for span in ("2,1", "1", "0,inf", "nan,1"):
        nonlin(f"plot gelu -o f.png --range={span}", 2)


def test_plot_draws_pytorchs_error_beside_ours(nonlin, saved_figures):
    nonlin("plot gelu squareplus --torch -o f.png")
    ours, theirs, _ = saved_figures[0].axes[2].lines  # PyTorch has no squareplus
    assert ours.get_ydata().max() < 8
    assert theirs.get_ydata().max() > 100


def test_plot_shows_where_a_formula_fails(nonlin, saved_figures):
    Path("own.py").write_text(OWN)
    nonlin("plot own.py:softplus -o f.svg --range=-30,120")
    errors = saved_figures[0].axes[2]
    assert errors.lines[0].get_ydata()[0] > 1e6
    assert 86 < errors.patches[0].get_x() < 89  # where exp overflows


def test_a_jump_is_a_gap_and_a_pole_is_cut_off():
    _, slopes, _ = curves.comparison({"abs": nl.abs, "sqrt": nl.sqrt}, -5, 5).axes
    x, y = slopes.lines[0].get_data()
    assert np.nanmax(np.abs(np.diff(y))) == 0
    assert np.isnan(x).sum() <= 2
    assert slopes.get_ylim()[1] < 2


def test_a_range_without_values_is_an_empty_plot():
    values, _, errors = curves.comparison({"log": nl.log}, -2, -1).axes
    assert np.isnan(values.lines[0].get_ydata()).all()
    assert errors.get_ylim() == (0, 1.1)


def test_info(nonlin):
    shown = nonlin("info")
    assert f"numpy {np.__version__}" in shown
    assert field(shown, "instruction set").startswith(("avx", "baseline"))
    assert field(shown, "threads") == str(nl.get_num_threads())
    assert field(shown, "devices") == ", ".join(nl.devices())


def test_bench(nonlin, monkeypatch):
    monkeypatch.setattr(rivals, "libraries", lambda: ["NumPy"])
    *_, gelu, stanh = nonlin("bench gelu stanh --size 2100 --rounds 2").splitlines()
    assert re.fullmatch(r"gelu +2,048( +[\d.]+ [µm]s){2} +[\d.]+×", gelu)
    assert re.fullmatch(r"stanh +2,048 +[\d.]+ [µm]s +- +-", stanh)


def test_contenders_take_turns_and_medians_decide(monkeypatch):
    turns, times = [], iter([1, 4, 9, 5, 2, 60])
    monkeypatch.setattr(timing, "take_turn", lambda c, _: turns.append(c.name) or next(times))
    ours, theirs = timing.Contender("a", int), timing.Contender("b", int)
    assert timing.race(ours, [theirs], 3) == {"a": 2, "b": 5}
    assert "".join(turns) == "ababab"


def test_the_rivals_compute_the_same_functions():
    x, compared = np.linspace(0.1, 4, 24).reshape(2, 12) * [[1], [-1]], set()
    for name in [*nl.names("elementwise"), "softmax", "log_softmax", "logsumexp", "glu"]:
        for rival in rivals.contenders(name, x):
            with np.errstate(invalid="ignore"):
                np.testing.assert_allclose(rival.call(), nl.get(name)(x), 1e-6, err_msg=name)
            compared.add(rival.name)
    assert {"NumPy", "PyTorch/1"} <= compared


def test_the_gallery_is_current():
    page = gallery.PAGE.read_text("utf-8")
    assert page == gallery.text(), "run tools/gallery.py"
    assert sorted(re.findall(r"(?m)^\| `(\w+)\(", page)) == nl.names()
