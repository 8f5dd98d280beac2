"""nonlin export, for a network."""

import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from typer.testing import CliRunner

from nonlin.cli.app import app
from nonlin.functions import registry
from tests.net.graphs import classifier, normal, shaken

OWN = """
import numpy as np, nonlin as nl

@nl.activation
def ripple(x, k=1.0):
    return x + np.sin(k * x)
"""


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """Saved with an activation whose name is then forgotten, as in a new process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_REGISTERED", dict(registry._REGISTERED))
    Path("own.py").write_text(OWN)
    registry.register(runpy.run_path("own.py")["ripple"])
    model = shaken(classifier(activation={"name": "ripple", "k": 3.0}))
    model.save("m.safetensors")
    del registry._REGISTERED["ripple"]
    return model


def export(line):
    return CliRunner().invoke(app, ["export", *line.split()])


@pytest.mark.parametrize(
    ("options", "layers"), [("", ["probs"]), ("--layer hidden --layer probs", ["hidden", "probs"])]
)
def test_a_checkpoint_becomes_a_model(model, options, layers):
    assert export(f"m.safetensors own.py:ripple -o m.onnx {options}").exit_code == 0
    feed = {"x": normal(9, 5)}
    results = onnxruntime.InferenceSession("m.onnx").run(None, feed)
    for layer, got in zip(layers, results, strict=True):
        np.testing.assert_allclose(got, model.predict(feed, layer), 1e-12)


def test_your_activation_wins_over_a_newer_built_in_of_its_name():
    Path("own.py").write_text(OWN.replace("ripple", "telu"))
    registry.register(runpy.run_path("own.py")["telu"])
    (model := shaken(classifier(activation="telu"))).save("m.safetensors")
    model.export("expected.glsl")
    del registry._REGISTERED["telu"]
    assert export("m.safetensors own.py:telu -o m.glsl").exit_code == 0
    assert Path("m.glsl").read_text() == Path("expected.glsl").read_text()


@pytest.mark.parametrize("name", ["m.h", "m.glsl", "M.WGSL"])
def test_the_suffix_chooses_the_format(model, name):
    assert export(f"m.safetensors own.py:ripple -o {name} --prefix mine").exit_code == 0
    model.export(f"expected{name}", prefix="mine")
    assert Path(name).read_text() == Path(f"expected{name}").read_text()
    assert "mine_predict(" in Path(name).read_text()


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("m.safetensors", "add -o MODEL.onnx"),
        ("m.safetensors -o m.onnx", "unknown name 'ripple'"),
        ("m.safetensors -o m.h", "as FILE.py:NAME"),
        ("m.safetensors own.py:ripple -o m.onnx --layer cost", "cannot export layer 'cost'"),
        ("m.safetensors -o m.safetensors", "would overwrite"),
        ("m.safetensors -o m.onnx --dtype float16", "has no meaning for onnx"),
        ("m.safetensors own.py:ripple -o m.txt", "must end in .onnx"),
        ("m.safetensors own.py:ripple -o m.h --to onnx", "add -o MODEL.onnx"),
        ("own.py -o m.onnx", "not a checkpoint"),
        ("gelu --layer probs", "has no meaning for c"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(line, complaint):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = export(line)
    assert result.exit_code != 0
    assert complaint in f"{result.output} {result.exception}"
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
