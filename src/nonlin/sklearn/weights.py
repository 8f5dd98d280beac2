"""An estimator's weights, which users see both as scikit-learn's lists and as a network."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from nonlin import net
from nonlin.net.devices import HostArray
from nonlin.net.layers.activations import LayerActivation
from nonlin.net.parameter import Parameter

# For scikit-learn's name of the output's activation: ours, the cost, and the cost's coefficient.
_OUTPUTS = {
    "softmax": ("softmax", "multi-class-cross-entropy", 1.0),
    "logistic": ("sigmoid", "binary-cross-entropy", 1.0),
    "identity": ("linear", "square_error", 0.5),
    "exp": ("exponential", "poisson-cost", 1.0),
}


class Design(NamedTuple):
    """What decides a network, besides its weights."""

    activation: Any
    dropout: float
    output: str
    seed: int


class Weights:
    """Keeps `coefs_`, `intercepts_` and `network_` in step, whichever of them a user changes.

    The lists hold the network's own arrays. An entry that a user replaces goes into the network
    when that is next needed, and any other entry follows the network.
    """

    def __init__(self) -> None:
        self._lists: dict[str, list[Any]] = {}
        self._network: net.Network | None = None
        self._design: str | None = None
        self._lent: dict[str, HostArray] = {}  # what the lists were given, by parameter

    def __bool__(self) -> bool:
        return len(self._lists) == 2

    def get(self, kind: str) -> list[Any]:
        """Return "coefs_" or "intercepts_"."""
        if kind not in self._lists:
            raise AttributeError(f"{kind} is set by fit")
        entries = self._lists[kind]
        for i, name in enumerate(_names(kind, len(entries))):
            if self._network and name in self._lent and entries[i] is self._lent[name]:
                entries[i] = self._lent[name] = self._network.parameters[name].value
        return entries

    def set(self, kind: str, entries: Sequence[Any]) -> None:
        self._lists[kind] = entries if isinstance(entries, list) else list(entries)

    def draw(self, sizes: Sequence[int], gain: float, random: Any, dtype: Any) -> None:
        """Start afresh, with the numbers that scikit-learn would draw from `random`."""
        self._network, self._lists = None, {"coefs_": [], "intercepts_": []}
        for shape in pairwise(sizes):
            limit = np.sqrt(gain / sum(shape))
            for entries, own in zip(self._lists.values(), (shape, shape[1:]), strict=True):
                entries.append(random.uniform(-limit, limit, own).astype(dtype))

    def adopt(self, network: net.Network, design: Design) -> None:
        """Take over a network that was built to `design`."""
        self._network, self._design, self._lent = network, _identity(design), {}
        count = sum(name.endswith(".w0") for name in network.parameters)
        for kind in ("coefs_", "intercepts_"):
            lent = {name: network.parameters[name].value for name in _names(kind, count)}
            self._lists.setdefault(kind, [])[:] = lent.values()
            self._lent |= lent

    def network(self, design: Design) -> net.Network:
        """Return the network, with the lists' values and built to `design`."""
        given = {
            name: entry
            for kind, entries in self._lists.items()
            for name, entry in zip(_names(kind, len(entries)), entries, strict=True)
        }
        network = self._network
        replaced = {name: x for name, x in given.items() if x is not self._lent.get(name)}
        if network and self._design == _identity(design) and given.keys() == self._lent.keys():
            if not replaced:
                return network
            if all(np.shape(x) == network.parameters[name].shape for name, x in replaced.items()):
                for name, value in replaced.items():
                    network.parameters[name].value = value
                self.adopt(network, design)
                return network
        network = _built(self.get("coefs_"), self.get("intercepts_"), design, network)
        self.adopt(network, design)
        return network


def matrices(network: net.Network) -> list[Parameter]:
    """The parameters that the L2 penalty applies to."""
    return [parameter for parameter in network.parameters.values() if parameter.decay]


def _layers(count: int) -> list[str]:
    return [*(f"hidden{i}" for i in range(count - 1)), "output"][:count]


def _names(kind: str, count: int) -> list[str]:
    return [f"{layer}.{'w0' if kind == 'coefs_' else 'bias'}" for layer in _layers(count)]


def _identity(design: Design) -> str:
    """A dict may be changed in place, and so is compared by its text. A function is not."""
    activation = design.activation
    return repr(design._replace(activation=id(activation)) if callable(activation) else design)


def _built(
    coefs: Sequence[Any], intercepts: Sequence[Any], design: Design, old: net.Network | None
) -> net.Network:
    """Parameters of the activation keep the values that they have in `old`."""
    if not coefs or len(coefs) != len(intercepts) or any(np.ndim(x) != 2 for x in coefs):
        raise ValueError("coefs_ must be a list of matrices, and intercepts_ a list as long")
    output, cost, coeff = _OUTPUTS[design.output]
    activation = "sigmoid" if design.activation == "logistic" else design.activation
    learnable = [leaf.attr for leaf in LayerActivation.of(activation).learned_leaves]
    graph = net.Graph()
    x = graph.data("x", size=len(coefs[0]))
    for name, coef, intercept in zip(_layers(len(coefs)), coefs, intercepts, strict=True):
        hidden = {"activation": activation, "drop_rate": design.dropout}
        options = {"activation": output} if name == "output" else hidden
        x = graph.fc(name, x, size=(size := np.shape(coef)[1]), **options)
        graph.parameter(f"{name}.w0", value=coef)
        graph.parameter(f"{name}.bias", value=intercept, decay=False)
        for key in () if name == "output" else learnable:
            known = old.parameters.get(f"{name}.activation.{key}") if old else None
            kept = {"value": known.value} if known and known.shape == (size,) else {}
            graph.parameter(f"{name}.activation.{key}", decay=False, **kept)
    graph.data("y", size=size, ids=output == "softmax")
    read = {"layer": "output", "output": "pre_activation" if "poisson" in cost else "output"}
    graph.add(cost, "cost", read, "y", graph.data("weight", size=1), coeff=coeff)
    single = np.asarray(coefs[0]).dtype == np.float32
    return net.Network(graph, design.seed, old.dtype if old else "float32" if single else "float64")
