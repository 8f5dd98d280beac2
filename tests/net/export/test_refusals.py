"""What a format cannot hold is refused by the layer's name, and no file is touched."""

import numpy as np
import pytest

import nonlin as nl
from examples import attention
from nonlin import net
from tests.net.export import networks
from tests.net.graphs import classifier

SOURCES = [".h", ".glsl", ".wgsl"]


def assert_refused(folder, model, suffix, complaint, **options):
    (path := folder / f"net{suffix}").write_text("earlier")
    with pytest.raises(ValueError, match=complaint):
        model.export(path, **options)
    assert [file.read_text() for file in folder.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("suffix", "options", "complaint"),
    [
        (".c", {}, r"must end in \.onnx, \.h"),
        ("", {}, "must end in"),
        (".h", {"sparse": ["x"]}, "sparse is only for .onnx"),
        (".onnx", {"prefix": "p"}, "prefix is only for"),
        (".glsl", {"selftest": True}, "selftest is only for .h"),
        (".h", {"prefix": "a b"}, "prefix must be"),
        (".h", {"outputs": "cost"}, "layer 'cost': a cost needs labels"),
        (".wgsl", {"outputs": ["hidden", "probs"]}, "has one result"),
    ],
)
def test_bad_requests(tmp_path, suffix, options, complaint):
    assert_refused(tmp_path, net.Network(classifier()), suffix, complaint, **options)


@pytest.mark.parametrize("suffix", SOURCES)
def test_sequences_need_onnx(tmp_path, suffix):
    assert_refused(tmp_path, net.Network(attention.attention_pooling()), suffix, "'sentence': its")
    graph = net.Graph()
    graph.pool("mean", graph.data("x", size=1), pooling="sum")
    graph.addto("weights", "x", activation="sequence_softmax")
    for name in "mean", "weights":
        assert_refused(tmp_path, net.Network(graph), suffix, f"'{name}'.*sequences", outputs=name)


@pytest.mark.parametrize("suffix", [".onnx", ".h"])
@pytest.mark.parametrize("kind", [networks.OnTheHost, networks.PerBatch, networks.OverTheBatch])
def test_a_layer_that_is_not_row_by_row_on_its_device(tmp_path, monkeypatch, kind, suffix):
    model = networks.with_own_layer(monkeypatch, kind)
    assert_refused(tmp_path, model, suffix, "layer 'mine': its type 'own' does more")


def test_a_network_given_to_the_function_is_sent_to_its_method():
    with pytest.raises(TypeError, match="call its export"):
        nl.export(net.Network(classifier()), to="c")


def test_values_that_do_not_fit(tmp_path):
    model = net.Network(classifier(), dtype="float64")
    model.parameters["hidden.bias"].value = 1e300
    assert_refused(tmp_path, model, ".h", "'hidden'.*too large for float32")
    (tmp_path / "net.h").unlink()
    model.parameters["hidden.bias"].value = np.nan
    assert_refused(tmp_path, model, ".glsl", "'hidden'.*not finite")
    assert_refused(tmp_path, net.Network(classifier(size=30_000)), ".glsl", "'hidden'.*weights")
    assert_refused(tmp_path, net.Network(classifier(size=3000)), ".glsl", "'hidden'.*3,000 numbers")
