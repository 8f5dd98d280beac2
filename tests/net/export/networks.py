"""Networks that every exporter is tested on, and layers of a user's own."""

import numpy as np
import pandas as pd

import nonlin as nl
from nonlin import net
from nonlin.net.layers import dense
from tests.net.graphs import normal, shaken

CITIES = ["Zürich", 'a "b" \\', "*/ ??/", "x\ny"]


def branching(dtype="float32"):
    """Every row-by-row layer type, with a shared weight and widths around a product's block."""
    graph = net.Graph()
    x = graph.data("x", size=5)
    slopes = {"name": "leaky_relu", "negative_slope": np.linspace(0.1, 0.9, 16).tolist()}
    a = graph.fc("a", {"layer": x, "parameter": "w"}, size=16, activation=slopes)
    b = graph.fc("b", {"layer": x, "parameter": "w"}, size=16, activation="gelu", drop_rate=0.5)
    early = {"layer": b, "output": "pre_activation"}
    both = graph.addto("both", a, early, b, bias=True, drop_rate=0.2, dropout_scaling="test")
    wide = graph.fc("wide", graph.concat("joined", both, x, a), size=35, activation="tanh")
    gate = graph.fc("gate", wide, x, size=1, activation="sigmoid")
    graph.fc("probs", graph.scaling("gated", gate, wide), size=3, activation="softmax")
    return shaken(graph, dtype, 0.4)


def along_rows(dtype="float32"):
    """Row formulas as activations, with learned parameters, and a learned elementwise one."""
    own = nl.activation(lambda x, k=1.0: k * (x - x.min(-1)[..., None]) / x.shape[-1] + x * x)
    specs = [{"name": "layer_norm", "learnable": ["weight", "bias"]}, own, "l2_normalize"]
    specs += [{"name": "leaky_relu", "learnable": ["negative_slope"]}, "sparsemax", "rms_norm"]
    graph = net.Graph()
    x = graph.data("x", size=5)
    for depth, spec in enumerate([*specs, {"name": "softmax", "scale": 0.5}]):
        x = graph.fc(f"h{depth}", x, "x", size=6, activation=spec)
    return shaken(graph, dtype)


def tabular():
    """Return a prepared classifier and its table, in which one column has a large mean."""
    graph = net.Graph(table={"missing": ["-99.5"]})
    graph.data("numbers", columns=["year", "in\ncome"], standardize=True, fill="median")
    graph.embedding("place", graph.data("city", size=8, encoding="categories"), size=3)
    graph.fc("probs", "numbers", "place", size=2, activation="softmax")
    graph.multi_class_cross_entropy("cost", "probs", graph.data("y", size=2, encoding="labels"))
    frame = pd.DataFrame({"city": CITIES * 3, "y": ["no", "sí"] * 6})
    frame["year"] = (1e5 + 0.3 * normal(12)).astype(np.float32)
    frame["in\ncome"] = np.float32([np.nan, -99.5, *normal(10)])
    model = shaken(graph, "float32")
    model.prepare(frame)
    return model, frame


def from_a_table():
    """Return a network that `fit_table` designed, for dates, gaps and categories, and its table."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"area": np.where(random.random(200) < 0.3, np.nan, normal(200))})
    frame["sold"] = np.datetime64("2021-03-01T00") + 6 * random.integers(4000, size=200)
    frame["city"], frame["area"] = random.choice(["a", "b", "c"], 200), np.float32(frame["area"])
    frame["price"] = 1e3 + 50 * frame["area"].fillna(3) + 20 * frame["sold"].dt.day_of_week
    frame.loc[3, "sold"] = pd.NaT
    return net.fit_table(frame, target="price", epochs=20, verbose=False), frame


def regression():
    """Return a prepared network whose target is standardised, and its feed."""
    graph = net.Graph()
    y = graph.fc("y", graph.data("x", size=3), size=2, activation="tanh")
    graph.square_error("cost", y, graph.data("price", size=2, standardize=True))
    model, feed = shaken(graph, "float32"), {"x": normal(9, 3).astype("f4")}
    model.prepare(feed | {"price": normal(9, 2) * [1e4, 3] + [2e5, -40]})
    return model, feed


@net.kernel
def _product(a, b):
    return a * b


class Halves(dense.AddTo):
    """The product of the input's two halves, through a transposed weight that is squared first."""

    def build(self):
        self.w = self.weight(0, (4, self.expect(0) // 2), lambda _, shape, dtype: np.ones(shape))
        return 4

    def forward(self, frame, x):
        half, device = self.w.shape[1], self.device
        gated, total = frame.buffer("gated", (x.rows, half)), frame.buffer("sum", (x.rows, 4))
        device.run(_product, (x.values[:, :half], x.values[:, half:]), (gated,))
        device.run(_product, (self.w.array, self.w.array), (w := frame.buffer("w", (4, half)),))
        device.matmul(gated, w.T, total)
        return net.Signal(total, x.segments)


class OnTheHost(dense.AddTo):
    def forward(self, frame, x):
        return net.Signal(self.device.from_host(np.sort(self.device.to_host(x.values))))


class PerBatch(dense.AddTo):
    def forward(self, frame, x):
        self.device.run(_product, (x.values, 1 / x.rows), (y := frame.buffer("y", x.values.shape),))
        return net.Signal(y)


class OverTheBatch(dense.AddTo):
    def forward(self, frame, x):
        self.device.run(_product, (x.values, 1.0), (total := frame.buffer("sum", (1, self.size)),))
        self.device.run(_product, (x.values, total), (y := frame.buffer("y", x.values.shape),))
        return net.Signal(y)


def with_own_layer(monkeypatch, kind):
    monkeypatch.setitem(net.layers.registry._TYPES, "own", kind)
    graph = net.Graph()
    graph.own("mine", graph.data("x", size=6), activation="tanh")
    return shaken(graph, "float32")
