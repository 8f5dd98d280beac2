"""Networks whose layers can be put anywhere, and a layer that misbehaves on request."""

import numpy as np
from scipy import sparse

from nonlin import net
from tests.net.graphs import OFFSETS, SUB_OFFSETS, ids, normal, shaken

ROWS, SEQUENCES = OFFSETS[-1], len(OFFSETS) - 1
HOOKS = {}  # by a probe's name and its direction


@net.register_layer("test-probe")
class Probe(net.Layer):
    """Passes its input on, and calls its hooks."""

    def build(self):
        return self.expect(0)

    def forward(self, frame, x):
        HOOKS.get((self.name, "forward"), int)()
        return x

    def backward(self, frame, gradient, x):
        HOOKS.get((self.name, "backward"), int)()
        return [gradient]


def branching(left="cpu", right="cpu"):
    """Both branches have dropout and a shared weight, and both read the trunk."""
    graph = net.Graph(device=left)
    trunk = graph.fc("trunk", graph.data("x", size=4), size=4, activation="tanh")
    ends = []
    for side, device in (("left", left), ("right", right)):
        options = {"size": 4, "activation": "tanh", "drop_rate": 0.3, "device": device}
        first = graph.fc(f"{side}0", {"layer": trunk, "parameter": side}, **options)
        ends.append(graph.fc(f"{side}1", {"layer": first, "parameter": side}, trunk, **options))
    probs = graph.fc("probs", graph.concat("joined", *ends), size=3, activation="softmax")
    label = graph.data("label", size=3, ids=True)
    graph.multi_class_cross_entropy("cost", probs, label, device=right)
    graph.classification_error("error", probs, label, device=right)
    return graph


def branching_feed(rows=40):
    return {"x": normal(rows, 4), "label": ids(rows, 3)}


def attention(pooling, near="cpu", far="cpu"):
    """Ids, sparse rows, sequences and sub-sequences, all of which cross over."""
    graph = net.Graph(device=far)
    words = graph.data("words", size=4, ids=True, device=near)
    vectors = graph.embedding("vectors", words, size=3)
    context = graph.expand("context", graph.pool("summary", vectors, pooling=pooling), vectors)
    keys = graph.fc("keys", vectors, context, size=3, activation="tanh", device=near)
    weights = graph.fc("weights", keys, size=1, activation="sequence_softmax", bias=False)
    pooled = graph.pool("pooled", graph.scaling("weighted", weights, keys), pooling=pooling)
    score = graph.fc("score", pooled, graph.data("clicks", size=6), size=1, activation="sigmoid")
    graph.binary_cross_entropy("cost", score, graph.data("label", size=2, ids=True))
    return graph


def attention_feed():
    return {
        "words": net.Sequences(ids(ROWS, 4), OFFSETS, SUB_OFFSETS),
        "clicks": sparse.csr_array(normal(SEQUENCES, 6).clip(0.5) - 0.5),
        "label": ids(SEQUENCES, 2),
    }


def random_graph(seed, devices):
    """Every layer has size 3, and any may be read by several, or by none. Gives the probes too."""
    random, graph = np.random.default_rng(seed), net.Graph()
    names, probes = [], []

    def pick(choices):
        return choices[random.integers(len(choices))]

    def source():
        name = pick(names)
        early = not name.startswith("x") and random.random() < 0.2
        return {"layer": name, "output": "pre_activation" if early else "output"}

    names += [graph.data(f"x{i}", size=3, device=pick(devices)) for i in range(2)]
    for i in range(random.integers(2, 12)):
        device, inputs = pick(devices), [source() for _ in range(random.integers(1, 4))]
        options = {"device": device, "activation": "tanh", "drop_rate": pick([0.0, 0.3])}
        kind = pick(["fc", "fc", "addto", "probe"]) if i else "fc"
        if kind == "fc":
            inputs[0]["parameter"] = f"shared on {device}"
            names.append(graph.fc(f"fc{i}", *inputs, size=3, **options))
        elif kind == "addto":
            names.append(graph.addto(f"sum{i}", *inputs, **options))
        else:
            probes.append(graph.test_probe(f"probe{i}", inputs[0], device=device))
            names.append(probes[-1])
    for i, name in enumerate([names[-1], pick(names), "fc0"]):
        graph.square_error(f"cost{i}", name, "x1", device=pick(devices))
    return graph, probes


def everything(graph, feed, dtype="float32"):
    """Every output and gradient of one batch, and the parameters after some more."""
    model = shaken(graph, dtype)
    found = {name: getattr(x, "rows", x) for name, x in model.forward(feed).items()}
    model.backward()
    for name, parameter in model.parameters.items():
        found[f"gradient of {name}"] = 0 if parameter.grad is None else parameter.grad
    model.fit(feed, 2, 16, net.SGD(0.1, momentum=0.5))
    found |= {f"trained {name}": parameter.value for name, parameter in model.parameters.items()}
    return {name: x.toarray() if sparse.issparse(x) else x for name, x in found.items()}
