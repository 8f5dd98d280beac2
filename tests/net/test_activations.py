"""Row formulas as a layer's activation, and activations with parameters to learn."""

import pickle

import numpy as np
import pytest

import nonlin as nl
from nonlin import net
from nonlin.sklearn import MLPClassifier
from tests.net.graphs import assert_all_close, classes, classifier, normal, shaken, values


@nl.activation
def gated_by_the_row(x, gain=1.0, eps=0.1):
    return gain * x * nl.softmax(x) / np.sqrt(np.var(x, axis=-1, keepdims=True) + eps)


@nl.activation
def quadratic(x, weights=(0.5, 0.1)):
    return weights[0] * x + weights[1] * x * x


NORM = {"name": "layer_norm", "learnable": ["weight", "bias"]}
OPTIONS = {
    "slopes": {"activation": {"name": "leaky_relu", "learnable": ["negative_slope"]}},
    "coefficients": {"activation": {"name": quadratic, "learnable": "weights"}, "drop_rate": 0.2},
    "norm": {"activation": NORM},
    "norm and dropout": {"activation": NORM, "drop_rate": 0.3, "error_clipping_threshold": 0.1},
    "norm in a test": {"activation": "rms_norm", "drop_rate": 0.3, "dropout_scaling": "test"},
    "own": {"activation": {"name": gated_by_the_row, "learnable": ["gain"], "eps": 0.3}},
    "own by unit": {"activation": gated_by_the_row.with_defaults(eps=np.linspace(1, 2, 8))},
    "no bias": {"activation": "l2_normalize", "bias": False},
}


@pytest.mark.parametrize("case", OPTIONS)
def test_gradients_and_the_kernel(case, request):
    graph, feed = classifier(**OPTIONS[case]), classes(40)
    errors = net.check_gradients(shaken(graph), feed, entries=4, tolerance=1e-6)
    assert errors.keys() == shaken(graph).parameters.keys()

    def trained():
        model = shaken(graph)
        model.fit(feed, 1, 25, net.SGD(0.1))
        return values(model) | {n: model.predict({"x": feed["x"][:n]}) for n in (1, 40)}

    fused = trained()
    request.getfixturevalue("layer_by_layer")
    assert_all_close(fused, trained(), 1e-13)


def test_a_learned_parameter_starts_at_its_value_and_has_one_for_each_unit():
    graph = net.Graph()
    graph.addto("n", graph.data("x", size=3), activation={**NORM, "bias": [1, 2, 3], "eps": 0.5})
    model, x = net.Network(graph, dtype="float64"), normal(9, 3)
    assert_all_close(
        values(model), {"n.activation.weight": [1] * 3, "n.activation.bias": [1, 2, 3]}
    )
    model.parameters["n.activation.weight"].value = [2, 0, -1]
    centred = x - x.mean(1, keepdims=True)
    expected = centred / np.sqrt(x.var(1, keepdims=True) + 0.5) * [2, 0, -1] + [1, 2, 3]
    np.testing.assert_allclose(model.predict({"x": x}), expected, atol=1e-14)


def test_learned_parameters_are_saved_and_can_be_static(tmp_path):
    graph = classifier(activation={**NORM, "name": nl.layer_norm})
    graph.parameter("hidden.activation.bias", static=True)
    model = net.Network(graph)
    model.fit(classes(), 2, checkpoint=tmp_path / "model")
    assert not values(model)["hidden.activation.bias"].any()
    assert (values(model)["hidden.activation.weight"] != 1).all()
    copies = net.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    for each in (model, *copies):
        each.fit(classes())
        assert_all_close(values(each), values(model), 0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_estimator_learns_them_and_keeps_them_apart_from_its_weights():
    model = MLPClassifier((6,), NORM, max_iter=5).fit(*classes().values())
    learned = model.network_.parameters["hidden0.activation.weight"].value
    assert [len(model.coefs_), len(model.intercepts_)] == [2, 2]
    assert (learned != 1).all()
    again = model.set_params(dropout=0.1).network_.parameters["hidden0.activation.weight"].value
    assert (again == learned).all()


@pytest.mark.parametrize(
    ("activation", "message"),
    [
        ({"name": "elu", "learnable": ["alfa"]}, "cannot learn 'alfa'; did you mean 'alpha'"),
        ({"name": "elu", "learnable": True}, "must list names"),
        ({"name": "softmax", "scale": 2, "learnable": ["scale"]}, "only by its first argument"),
        ({"name": "rms_norm", "axis": 0}, "axis must be -1"),
        ({"name": "rms_norm", "weight": [1, 2]}, "or 8 of them"),
        ({"name": "softmax", "causal": True}, "causal"),
        ({"learnable": ["alpha"]}, "a table with a name"),
        ("logsumexp", "same size"),
        ("cross_entropy", "same size"),
        ("maxout", "same size"),
        ("segment_softmax", "same size"),
    ],
)
def test_what_a_layer_cannot_use_is_refused(activation, message):
    with pytest.raises(net.ConfigError, match=f"'hidden'.*{message}"):
        net.Network(classifier(activation=activation))


@pytest.mark.parametrize("activation", ["linear", "relu", "tanh", "log_softmax", "layer_norm"])
@pytest.mark.parametrize("cost", ["multi-class-cross-entropy", "binary-cross-entropy"])
def test_a_cross_entropy_needs_probabilities(cost, activation):
    graph = net.Graph()
    scores = graph.fc("scores", graph.data("x", size=2), size=3, activation=activation)
    graph.add(cost, "cost", scores, graph.data("y", size=3, ids="multi" in cost))
    with pytest.raises(net.ConfigError, match=r"'cost'.*needs probabilities, but 'scores'"):
        net.Network(graph)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, t: -t * nl.log_softmax(x),
        lambda x, t: nl.logsumexp(x) * np.sum(t, axis=-1) - np.sum(t * x, axis=-1),
    ],
)
def test_a_cost_of_ones_own_may_reduce_along_its_row(formula, monkeypatch):
    class SoftLabels(net.Cost):
        loss = staticmethod(formula)

        def build(self):
            self.expect_label(self.expect(0))
            return 1

    monkeypatch.setitem(net.layers.registry._TYPES, "soft", SoftLabels)
    graph, feed = net.Graph(), {"x": normal(9, 3)}
    x = graph.data("x", size=3)
    sizes = {"logits": 4, "targets": 4, "weights": 1}
    graph.soft("cost", *(graph.fc(name, x, size=size) for name, size in sizes.items()), coeff=2)
    model = shaken(graph)
    logits, targets, weights = (model.predict(feed, name) for name in sizes)
    expected = -2 * (weights * targets * nl.log_softmax(logits)).sum() / 9
    assert model.evaluate(feed)["cost"] == pytest.approx(expected, 1e-13)
    assert len(net.check_gradients(model, feed, entries=4)) == 6
