"""One call of every kind of function, to repeat on each library's arrays."""

import numpy as np

import nonlin as nl

rng = np.random.default_rng(0)
X, DY, UP = 2 * rng.standard_normal((3, 6, 4))
W = rng.uniform(0.5, 1.5, 4)
MASK = rng.random((6, 4)) < 0.7
MASK[2] = False
IDS, OFFSETS = np.array([2, 0, 2, 4, 0, 2]), np.array([0, 1, 1, 5, 6])
SPECIAL = np.array([-np.inf, -20, -2.5, -0.4, -1e-3, 0, 1e-3, 0.3, 2, 30, np.inf, np.nan])


@nl.activation
def snake(x, alpha=1.0):
    return x + np.sin(alpha * x) ** 2 / alpha


@nl.activation
def cubic(x, c=(1.0, 0.5, 0.25)):
    return x * (c[0] + x * (c[1] + x * c[2]))


@nl.activation
def summaries(x, target, gain=1.0):
    """It has an argument and a result without the row's axis, and results of two more kinds."""
    spread = np.std(x, axis=-1, keepdims=True)
    return x.mean(-1) - target, spread * gain, nl.softmax(x) / spread


LABELS = np.array([3, 0, -100, 1, 1, 2])
block = nl.fused("gelu", dropout=0.3)
clipping = nl.fused("tanh", dropout=0.3, error_clip=0.5)

# Each takes a function that turns a NumPy array into the library's.
CALLS = {
    "gelu": lambda a: nl.gelu(a(X)),
    "integers": lambda a: nl.sigmoid(a(IDS)),
    "grad": lambda a: nl.mish.grad(a(X)),
    "backward": lambda a: nl.silu.backward(a(X), a(DY), beta=1.5),
    "from_output": lambda a: nl.tanh.backward_from_output(a(X / 9), a(DY)),
    "user": lambda a: snake(a(X), alpha=a(W)),
    "numpy_parameter": lambda a: snake(a(X), alpha=W),
    "parameter_gradient": lambda a: snake.backward(a(X), a(DY), alpha=a(W), wrt=("x", "alpha")),
    "number_gradient": lambda a: snake.backward(a(X), a(DY), alpha=0.7, wrt="alpha"),
    "vector_gradient": lambda a: cubic.backward(a(X), a(DY), wrt="c"),
    "swiglu": lambda a: nl.swiglu(a(X), a(UP)),
    "geglu_backward": lambda a: nl.geglu.backward(a(X), a(UP), a(DY)),
    "glu": lambda a: nl.glu(a(X)),
    "glu_backward": lambda a: nl.glu.backward(a(X), a(DY[:3]), axis=0),
    "dropout": lambda a: nl.dropout(a(X), 0.4, seed=2**63 + 12345),
    "fused": lambda a: block(a(X), bias=a(W), seed=7),
    "fused_backward": lambda a: clipping.backward(a(X), a(DY), bias=a(W), seed=7),
    "softmax": lambda a: nl.softmax(a(X), axis=0, scale=0.5),
    "masked_softmax": lambda a: nl.softmax(a(X), where=a(MASK)),
    "integer_mask": lambda a: nl.log_softmax(a(X), where=a(MASK.astype(int))),
    "softmax_backward": lambda a: nl.softmax.backward(a(X), a(DY), axis=None),
    "log_softmax_backward": lambda a: nl.log_softmax.backward(a(X), a(DY), where=a(MASK)),
    "gumbel_softmax": lambda a: nl.gumbel_softmax(a(X), 0.5, hard=True, seed=7),
    "logsumexp": lambda a: nl.logsumexp(a(X), axis=0),
    "logsumexp_kept": lambda a: nl.logsumexp(a(X), where=a(MASK), keepdims=True),
    "logsumexp_backward": lambda a: nl.logsumexp.backward(a(X), a(W), axis=0),
    "sequence_softmax": lambda a: nl.sequence_softmax(a(X), a(OFFSETS)),
    "sequence_backward": lambda a: nl.sequence_softmax.backward(a(X), a(DY), OFFSETS),
    "segment_softmax": lambda a: nl.segment_softmax(a(X), a(IDS)),
    "segment_column": lambda a: nl.segment_softmax(a(X[:, 0]), IDS, 5),
    "sparsemax": lambda a: nl.sparsemax(a(X), where=a(MASK)),
    "attention": lambda a: nl.softmax(a(X), bias=a(W), causal=True, scale=0.5),
    "layer_norm": lambda a: nl.layer_norm(a(X), a(W), a(-W)),
    "layer_norm_backward": lambda a: nl.layer_norm.backward(
        a(X), a(DY), a(W), axis=0, wrt=("x", "weight", "eps")
    ),
    "cross_entropy": lambda a: nl.cross_entropy(a(X), a(LABELS), label_smoothing=0.1),
    "cross_entropy_backward": lambda a: nl.cross_entropy.backward(a(X), a(IDS[:4]), a(W), axis=0),
    "row_formula": lambda a: summaries(a(X), a(UP[:, 0]), 1.5),
    "row_formula_backward": lambda a: summaries.backward(
        a(X), a(W), (a(DY[0]), None, a(DY)), axis=0
    ),
    "stats": lambda a: tuple(nl.stats(a(SPECIAL))),
}


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_like_numpy(name, got, to_numpy=np.asarray, rtol=1e-11):
    for ours, expected in zip(as_tuple(got), as_tuple(CALLS[name](np.copy)), strict=True):
        values = ours if isinstance(ours, int | float) else to_numpy(ours)
        assert np.shape(values) == np.shape(expected)
        np.testing.assert_allclose(values, expected, rtol, atol=rtol / 100)


LONG_SUMS = {
    "softmax": lambda x: nl.softmax(x, axis=0),
    "logsumexp": lambda x: nl.logsumexp(x, axis=0),
    "backward": lambda x: nl.log_softmax.backward(x, x, axis=0)[0, ...],
    "sequences": lambda x: nl.sequence_softmax(x, [0, x.shape[0]]),
    "segments": lambda x: nl.segment_softmax(x, np.arange(x.shape[0]) % 2),
    "stats": lambda x: nl.stats(x).mean,
}


def assert_long_sum(name, dtype, put, get):
    """Equal terms, added one by one, are thousands of ULP out."""
    x = np.full((2**16 + 3, 2), -0.1, dtype)
    x[0] = 0
    np.testing.assert_array_max_ulp(get(LONG_SUMS[name](put(x))), LONG_SUMS[name](x), 8)
