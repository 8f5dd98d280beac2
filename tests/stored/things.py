"""One of each kind of thing that can be pickled outside the network runtime, and how to call it.

`unversioned.pickle` holds `made()`, and what each thing gave, as commit e91e34b pickled them.
"""

import numpy as np

import nonlin as nl

X = np.linspace(-3, 3, 24).reshape(4, 6)


def made():
    def gated_snake(x, c=(1.0, 0.5)):
        return c[0] * nl.gelu(x) + np.maximum(np.sin(x), c[1])

    own = nl.activation(gated_snake)
    spike = nl.activation(lambda x, t=1.0: 1.0 * (x > t), grad=lambda x, t: np.exp(-abs(x - t)))
    return {
        "built-in": nl.mish,
        "other defaults": nl.get("leaky_relu", negative_slope=np.linspace(0, 1, 6)),
        "derivative": nl.elu.with_defaults(alpha=2.0).grad,
        "fast": nl.get("gelu", accuracy="fast"),
        "foreign": nl.get("hf:laplace"),
        "own": own,
        "own derivative": own.grad,
        "surrogate": spike.grad,
        "softmax": nl.softmax,
        "log_softmax": nl.get("log_softmax", axis=0, scale=2.0),
        "logsumexp": nl.get("logsumexp", axis=None),
        "glu": nl.get("glu", axis=0),
        "gated": nl.gated(own),
        "swiglu": nl.swiglu,
        "segments": nl.segment_softmax,
        "sequences": nl.sequence_softmax,
        "fused": nl.fused("silu", 0.25, 2.0),
        "dropout": nl.dropout,
        "stats": nl.stats,
        "summary": nl.stats(X),
        "method": nl.tanh.backward,
        "quantized": nl.quantize("tanh", input=(0.05, 0), output=(1 / 127, 0)),
    }


ARGUMENTS = {
    "gated": (X, X),
    "swiglu": (X, X),
    "method": (X, X),
    "segments": (X, [1, 0, 1, 1]),
    "sequences": (X, [0, 1, 4]),
    "quantized": (np.arange(-128, 128, dtype=np.int8),),
}


def result_of(name, thing):
    if name == "summary":
        return np.array([thing.mean, thing.std, thing.count])
    seed = {"seed": 7} if name in ("fused", "dropout") else {}
    return np.asarray(thing(*ARGUMENTS.get(name, (X,)), **seed))
