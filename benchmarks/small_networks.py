"""`predict` and `fit` on small dense networks, beside ONNX Runtime, OpenVINO, JAX and PyTorch."""

import os
import sys
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import torch

from benchmarks import HELD_TO_AVX2, rivals
from benchmarks.suite import Cell, Suite, assert_close, normal, run
from benchmarks.timing import Contender
from nonlin import net
from nonlin.net.seeds import derived_seed

# The widths from the input to the output, and the hidden layers' activation.
NETWORKS = {
    "16-32-32-4": ([16, 32, 32, 4], "relu"),
    "3-16×7-1": ([3, *[16] * 7, 1], "tanh"),
    "8-64×4-1": ([8, *[64] * 4, 1], "gelu"),
    "13-50-27-3": ([13, 50, 27, 3], "tanh"),
    "64-100-10": ([64, 100, 10], "relu"),
    "32-128×3-10": ([32, *[128] * 3, 10], "relu"),
    "64-256-256-8": ([64, 256, 256, 8], "gelu"),
}
ACTIVATIONS = {  # in ONNX, JAX and PyTorch
    "relu": ("Relu", jax.nn.relu, torch.nn.ReLU),
    "tanh": ("Tanh", jnp.tanh, torch.nn.Tanh),
    "gelu": ("Gelu", partial(jax.nn.gelu, approximate=False), torch.nn.GELU),
}
EPOCH_ROWS = 8192
SHARE = 0.75 if HELD_TO_AVX2 else 1  # of the targets for the means

if HELD_TO_AVX2:  # XLA's YNNPACK products ignore its own limit, and would go on using AVX-512
    os.environ["XLA_FLAGS"] += " --xla_cpu_experimental_ynn_fusion_type="


def network(name):
    """A regression network, and a copy of each layer's weight and bias."""
    (widths, activation), graph = NETWORKS[name], net.Graph()
    x = graph.data("x", size=widths[0])
    for i, width in enumerate(widths[1:], 2):
        x = graph.fc(f"fc{i}", x, size=width, activation=activation if widths[i:] else "linear")
        graph.parameter(f"{x}.bias", initial_std=0.1)
    graph.square_error("cost", x, graph.data("y", size=widths[-1]))
    model = net.Network(graph)
    values = [parameter.snapshot() for parameter in model.parameters.values()]
    return model, list(zip(values[::2], values[1::2], strict=True))


def in_jax(name, layers, x):
    for weight, bias in layers[:-1]:
        x = ACTIVATIONS[NETWORKS[name][1]][1](x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def in_torch(name, layers):
    modules = []
    for weight, bias in layers:
        linear = torch.nn.Linear(*weight.shape)
        linear.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
        modules += [linear, ACTIVATIONS[NETWORKS[name][1]][2]()]
    return torch.nn.Sequential(*modules[:-1])


def in_onnx(name, layers, x):
    helper, nodes, weights = onnx.helper, [], []
    names = ["x", *(f"h{i}" for i in range(1, len(layers))), "y"]
    for (source, target), (weight, bias) in zip(pairwise(names), layers, strict=True):
        own, total = [f"{target}.weight", f"{target}.bias"], f"{target}.sum"
        weights += map(onnx.numpy_helper.from_array, (weight, bias), own)
        nodes.append(helper.make_node("Gemm", [source, *own], ["y" if target == "y" else total]))
        nodes.append(helper.make_node(ACTIVATIONS[NETWORKS[name][1]][0], [total], [target]))
    given, wanted = (
        [helper.make_tensor_value_info(end, onnx.TensorProto.FLOAT, (len(x), width))]
        for end, width in (("x", x.shape[1]), ("y", len(bias)))
    )
    graph = helper.make_graph(nodes[:-1], name, given, wanted, weights)
    opsets = [helper.make_opsetid("", rivals.OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=rivals.IR_VERSION)
    return model.SerializeToString()


def predict(name, rows):
    model, layers = network(name)
    x = normal((int(rows), len(layers[0][0])))
    expected, feed = np.asarray(in_jax(name, layers, x)), {"x": x}
    runtimes = [rivals.open_vino] if HELD_TO_AVX2 else [rivals.onnx_runtime, rivals.open_vino]
    exported, module = in_onnx(name, layers, x), in_torch(name, layers).eval()
    frozen = torch.jit.freeze(torch.jit.script(module))
    others = [runtime(exported, x, n) for runtime in runtimes for n in rivals.THREAD_COUNTS]
    others += rivals.jitted(partial(in_jax, name, layers), x) + rivals.pytorch(frozen, x)
    ours = Contender("nonlin", partial(model.predict, feed))
    return Cell(ours, others, partial(assert_close, expected=expected))


def jax_epoch(name, layers, batches):
    """Adam as one `lax.scan` under `jit`. Returns the function that trains for one more epoch."""

    def cost(layers, x, y):
        return jnp.square(in_jax(name, layers, x) - y).sum() / len(x)

    def step(state, batch):
        count, layers, means, squares = state
        value, gradients = jax.value_and_grad(cost)(layers, *batch)
        count += 1
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
        squares = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, squares, gradients)
        root = jnp.sqrt(1 - 0.999**count)
        rate, epsilon = 1e-3 * root / (1 - 0.9**count), 1e-8 * root
        layers = jax.tree.map(
            lambda w, m, s: w - rate * m / (jnp.sqrt(s) + epsilon), layers, means, squares
        )
        return (count, layers, means, squares), value

    @partial(jax.jit, donate_argnums=0)
    def epoch(state, batches):
        state, values = jax.lax.scan(step, state, batches)
        return state, values.mean()

    zeros = [jax.tree.map(np.zeros_like, layers) for _ in range(2)]
    state, batches = jax.device_put(((np.float32(0), layers, *zeros), batches))

    def train():
        nonlocal state
        state, value = epoch(state, batches)
        return value.block_until_ready()

    return train


def fit(name, batch_size):
    """JAX gets its batches cut in advance, while ours are shuffled and gathered in the timing."""
    (model, layers), size = network(name), int(batch_size)
    x = normal((max(EPOCH_ROWS, 4 * size), len(layers[0][0])))
    y = np.sin(x @ normal((x.shape[1], len(layers[-1][1])), seed=1) / x.shape[1])
    order = np.random.default_rng(derived_seed(0, "shuffle", 1)).permutation(len(x))
    batches = [part[order].reshape(-1, size, part.shape[1]) for part in (x, y)]
    expected = np.asarray(jax_epoch(name, layers, batches)())

    def train():
        return model.fit({"x": x, "y": y}, 1, size)[0].train["cost"]

    scan = Contender("JAX", jax_epoch(name, layers, batches))
    return Cell(Contender("nonlin", train), [scan], partial(assert_close, expected=expected))


SUITES = [
    Suite(
        "Small networks: predict, by rows",
        lambda _, name, rows: predict(name, rows),
        [["predict"], list(NETWORKS), ["1", "64", "50000"]],
        every_cell=1,
        geometric_mean=2 * SHARE,
    ),
    Suite(
        "Small networks: an epoch of Adam, by batch size",
        lambda _, name, size: fit(name, size),
        [["fit"], list(NETWORKS), ["32", "256", "4096"]],
        every_cell=1.2,
        geometric_mean=2.5 * SHARE,
    ),
]

if __name__ == "__main__":
    sys.exit(not run(*SUITES))
