"""Configs: the forms that they take, and the errors that name what is wrong."""

import json
import sys

import pytest

from nonlin import net
from tests.net.graphs import assert_all_close, classes, classifier, gradients, normal, values

TOML = """
[[layer]]
name = "y"
type = "fc"
inputs = [{layer = "x", parameter = "w"}]
size = 2
activation = {name = "hardtanh", min_val = 0}

[[layer]]
name = "x"
type = "data"
size = 2

[[parameter]]
name = "w"
value = [[1, 0.25], [-1, 0]]
"""


def test_toml_in_any_order_with_a_byte_order_mark_and_crlf(tmp_path):
    (tmp_path / "a.toml").write_text(TOML, encoding="utf-8-sig", newline="\r\n")
    y = net.Network(tmp_path / "a.toml").predict({"x": [[2, 0], [0, 2]]}, "y")
    assert y.tolist() == [[1, 0.5], [0, 0]]


def test_json_is_the_same_as_a_graph(tmp_path):
    (tmp_path / "a.JSON").write_text(json.dumps(classifier()))
    assert_all_close(values(net.Network(tmp_path / "a.JSON")), values(net.Network(classifier())), 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": ["xx"]}, "'xx' is not a layer; did you mean 'x'"),
        ({"inputs": ["probs"]}, "cycle"),
        ({"inputs": []}, "at least 1 inputs"),
        ({"inputs": ["label"]}, "put an embedding between"),
        ({"inputs": [{"layer": "x", "output": "pre_activation"}]}, "no output 'pre_activation'"),
        ({"inputs": [{"layer": "x", "paramter": "w"}]}, "did you mean 'parameter'"),
        ({"type": "fcc"}, "unknown type 'fcc'; did you mean 'fc'"),
        ({"SIZE": 8}, "did you mean 'size'"),
        ({"type": "addto"}, "size is 8, but its inputs give 5"),
        ({"type": "embedding"}, "ids = true"),
        ({"type": "pool"}, "'pooling' is missing"),
        ({"droprate": 0.5}, "unknown key 'droprate'; did you mean 'drop_rate'"),
        ({"drop_rate": 1.5}, "drop_rate"),
        ({"size": None}, "'size' is missing"),
        ({"size": 0}, "size"),
        ({"size": True}, "size"),
        ({"size": 2**40}, "takes the network past"),
        ({"device": "tpu"}, "'tpu'"),
        ({"activation": "gleu"}, "did you mean"),
        ({"activation": "swiglu"}, "swiglu"),
        ({"activation": abs}, "made by nonlin"),
        ({"activation": {"name": "hardtanh", "min_val": 2}}, "min_val"),
        ({"activation": {"name": "elu", "alpha": [1, 2]}}, "or 8 of them"),
        ({"activation": "softmax", "drop_rate": 0.1}, "dropout after softmax"),
        ({"activation": "sequence_softmax"}, "needs size 1"),
    ],
)
def test_a_bad_layer_is_named(changes, message):
    graph = classifier()
    graph["layer"][2].update(changes)
    with pytest.raises(net.ConfigError, match=message) as error:
        net.Network(graph)
    assert "'hidden'" in str(error.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: g.data("x", size=1), "two layers are called 'x'"),
        (lambda g: g.parameter("hiden.w0"), "did you mean 'hidden.w0'"),
        (lambda g: g.parameter("hidden.w0", device="cpu:1"), "'hidden'.* is on 'cpu:1'"),
        (lambda g: g.parameter("hidden.w0", value=[1, 2]), r"'hidden'.*shape \(5, 8\)"),
        (lambda g: g.parameter("hidden.w0", value="1_2"), "finite numbers"),
        (lambda g: g.fc("f", "x", size=2, bias="hidden.bias"), r"'f'.*shape \(8,\), not \(2,\)"),
        (lambda g: g.addto("f", "x", "hidden"), "'f'.*'hidden' has size 8, not 5"),
        (lambda g: g.addto("f", "cost"), "'f'.*no layer can read"),
        (lambda g: g.addto("f", {"layer": "x", "parameter": "w"}), "no use for parameter 'w'"),
        (lambda g: g.multi_class_cross_entropy("f", "x", "label"), "size 3, not 5"),
        (lambda g: g.data("f", size=2, ids=True, fill=0), "'f'.*fill is for numbers"),
        (lambda g: g.update(layers=[]), "did you mean 'layer'"),
    ],
)
def test_a_bad_graph(change, message):
    graph = classifier()
    change(graph)
    with pytest.raises(net.ConfigError, match=message):
        net.Network(graph)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.toml", b"[[layer]\n", "not valid TOML.*line 1"),
        ("a.toml", b"", "'layer' is missing"),
        ("a.toml", TOML.encode("utf-16"), "save it as UTF-8"),
        ("a.toml", b"a" + b".a" * 100_000 + b"=1", "nested too deeply"),
        ("a.toml", b"a=" + b"[" * 100_000, "nested too deeply"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        ("a.json", b"[" * 33 + b"]" * 33, "may have 32 levels"),
        ("a.json", b" " * 2**24 + b"{}", "larger than"),
        ("a.json", b'{"layer": [], "layer": []}', "'layer' is given twice"),
        ("a.json", b"[]", "a.json"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_bad_file(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(net.ConfigError, match=message):
        net.Network(tmp_path / name)


def test_a_config_in_python_has_the_same_limits():
    endless = []
    endless += [endless, endless]
    with pytest.raises(net.ConfigError, match="nested too deeply"):
        net.Network({**classifier(), "table": {"missing": endless}})
    with pytest.raises(net.ConfigError, match="at most 100000"):
        net.Network({"layer": [{}] * 100_001})


def test_initial_values_follow_the_seed_and_the_name_only():
    longer = classifier()
    longer["layer"].insert(2, {"name": "more", "type": "fc", "inputs": "x", "size": 2})
    longer.parameter("more.w0", initial_mean=100, initial_std=0.1)
    plain, other = values(net.Network(classifier())), values(net.Network(longer))
    assert (plain["hidden.w0"] == other["hidden.w0"]).all()
    assert (plain["hidden.w0"] != values(net.Network(classifier(), seed=1))["hidden.w0"]).all()
    assert 0 < abs(other["more.w0"] - 100).max() < 1


def test_static_parameters_stay_and_get_no_gradient():
    graph = classifier()
    graph.parameter("hidden.w0", static=True)
    graph.parameter("hidden.bias", static=True, value=0.5)
    model = net.Network(graph)
    before = values(model)
    model.fit(classes(), 2, optimizer=net.Adam(weight_decay=0.1))
    assert [(before[n] == v).all() for n, v in values(model).items()] == [True, True, False, False]
    assert gradients(model, classes())["hidden.w0"] is None
    assert not model.layers["hidden"].needs_gradient


def test_a_chain_deeper_than_the_stack():
    graph = net.Graph()
    x = graph.fc("first", graph.data("x", size=2), size=2)
    for i in range(2 * sys.getrecursionlimit()):
        x = graph.addto(f"layer{i}", x)
    graph.square_error("cost", x, "x")
    graph["layer"].reverse()
    model, x = net.Network(graph, dtype="float64"), normal(4, 2)
    expected = 2 * x.T @ (x @ values(model)["first.w0"] - x) / 4
    assert gradients(model, {"x": x})["first.w0"] == pytest.approx(expected)


def test_setting_a_public_attribute_takes_effect_or_raises():
    model = net.Network(classifier())
    weight = model.parameters["hidden.w0"]
    settable = {model: {"outline", "predictor"}, weight: {"value", "array", "samples"}}
    for owner, allowed in settable.items():
        names = [name for name in dir(owner) if not callable(getattr(owner, name))]
        for name in {name for name in names if not name.startswith("_")} - allowed:
            with pytest.raises(AttributeError):
                setattr(owner, name, getattr(owner, name))
    for table in (model.parameters, model.layers):
        with pytest.raises(TypeError):
            table["hidden.w0"] = 0
    with pytest.raises(ValueError, match="frozen"):
        model.layers["hidden"].options.drop_rate = 0.5
    with pytest.raises(AttributeError):
        net.Adam().learning_rate = 1
