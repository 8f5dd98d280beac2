"""Counts the instructions that exported C takes on a Cortex-M4, under qemu.

The counts are repeatable and need no quiet machine. They are not cycles: on this processor a
division or a square root is one instruction and 14 cycles.
"""

import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np

import nonlin as nl
from benchmarks.results import record
from benchmarks.suite import normal, show, verdict
from nonlin import net
from tools import cortex_m4

COUNT = 512
LIBM = {
    "gelu": "0.5f * v * (1 + erff(0.70710678f * v))",
    "gelu_tanh": "0.5f * v * (1 + tanhf(0.79788456f * v * (1 + 0.044715f * v * v)))",
    "silu": "v / (1 + expf(-v))",
    "tanh": "tanhf(v)",
    "relu": "v > 0 ? v : 0",
}
LIBM["gelu, fast"] = LIBM["gelu"]
NETWORKS = [(8, 16, 16, 1), (16, 32, 32, 4), (10, 50, 50, 3), (64, 128, 10)]
PLAIN_LAYER = """
static void layer(const float *x, const float *w, const float *b, float *y, int m, int n, int act) {
    for (int j = 0; j < n; j++) {
        float sum = b[j];
        for (int i = 0; i < m; i++) sum += x[i] * w[j * m + i];
        y[j] = act && sum < 0 ? 0 : sum;
    }
}
"""


def array(name, values):
    return f"float {name}[] = {{{', '.join(f'{x!s}f' for x in np.float32(values).flat)}}};\n"


def instructions(source, statement, x, expected):
    """Count one run of `statement`, which must turn the array x into y."""
    source += array("x", x) + array("expected", expected) + f"float y[{expected.size}];"
    source += f"""
        static int run(int check) {{
            {statement};
            for (int i = 0; i < {expected.size} * check; i++)
                if (!(fabsf(y[i] - expected[i]) <= 1e-4f)) return 1;
            return 0;
        }}"""
    assert not cortex_m4.run(source, "run(1)").value, f"{statement} is wrong"
    return cortex_m4.run(source, "run(0)").instructions


def activation(label):
    name, _, accuracy = label.partition(", ")
    function, x = nl.get(name, accuracy=accuracy) if accuracy else nl.get(name), normal(COUNT)
    header = nl.export({"f": function}, to="c", fixed=True)
    plain = f"for (int i = 0; i < {COUNT}; i++) {{ float v = x[i]; y[i] = {LIBM[label]}; }}"
    codes = f"nonlin_f_f32(x, y, {COUNT})", plain
    ours, libm = (instructions(header, code, x, function(x)) / COUNT for code in codes)
    return record("Activations on a Cortex-M4", [label], ours, {"newlib": libm}, unit="")


def network(widths):
    """A relu network, beside the loops that one would write by hand."""
    graph, x = net.Graph(), normal((1, widths[0]))
    layer, plain, source = graph.data("x", size=widths[0]), [], PLAIN_LAYER
    for depth, size in enumerate(widths[1:], 2):
        name = "y" if depth == len(widths) else f"h{depth}"
        layer = graph.fc(name, layer, size=size, activation="linear" if name == "y" else "relu")
    model = net.Network(graph)
    for before, after in pairwise(model.layers.values()):
        name, sizes = after.name, f"{before.size}, {after.size}"
        model.parameters[f"{name}.bias"].value = bias = normal(after.size)
        source += array(f"w_{name}", after.weights[0].value.T) + array(f"b_{name}", bias)
        source += f"float {name}[{after.size}];"
        plain.append(f"layer({before.name}, w_{name}, b_{name}, {name}, {sizes}, {name != 'y':d})")
    with tempfile.TemporaryDirectory() as folder:
        model.export(header := Path(folder, "net.h"), selftest=False)
        source = header.read_text() + source
    codes = "nonlin_predict(x, y, 1)", "; ".join(plain)
    ours, theirs = (instructions(source, code, x, model.predict({"x": x})) for code in codes)
    tags = ["-".join(map(str, widths))]
    return record("Networks on a Cortex-M4", tags, ours, {"plain loops": theirs}, unit="")


if __name__ == "__main__":
    results = [*map(activation, sorted(LIBM)), *(networks := list(map(network, NETWORKS)))]
    rows = [(*r.tags, f"{r.ours:,.0f}", f"{min(r.rivals.values()):,.0f}") for r in results]
    show("Instructions for an element or a row", ["", "nonlin", "plain C"], rows)
    worst = min(result.speed_up for result in networks)
    sys.exit(not verdict("networks against plain loops, target 1×", f"{worst:.2f}×", worst >= 1))
