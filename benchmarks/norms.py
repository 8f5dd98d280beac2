"""layer_norm, rms_norm and cross_entropy: forward, and both passes with the weights' gradients."""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import torch
from torch.nn import functional

import nonlin as nl
from benchmarks import HELD_TO_AVX2, rivals
from benchmarks.suite import SIZES, Cell, Suite, assert_close, normal, run
from benchmarks.timing import Contender

IN_PYTORCH = {
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, x.shape[-1:], weight, bias),
    "rms_norm": lambda x, weight: functional.rms_norm(x, x.shape[-1:], weight, 1e-6),
    "cross_entropy": lambda x, labels: functional.cross_entropy(x, labels, reduction="none"),
}
IN_JAX = {
    "layer_norm": lambda x, weight, bias: jax.nn.standardize(x, epsilon=1e-5) * weight + bias,
    "rms_norm": lambda x, weight: (
        x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight
    ),
    "cross_entropy": lambda x, labels: (
        jax.nn.logsumexp(x, -1) - jnp.take_along_axis(x, labels[:, None], -1)[:, 0]
    ),
}
# Both runtimes recognise the spelled-out rms_norm, and replace it by a kernel of their own.
IN_ONNX = {
    "layer_norm": "y = LayerNormalization(x, p0, p1)",
    "rms_norm": """two = Constant<value_float = 2.0>() eps = Constant<value_float = 1e-6>()
        last = Constant<value_ints = [-1]>()
        square = Pow(x, two) mean = ReduceMean(square, last) shifted = Add(mean, eps)
        root = Sqrt(shifted) unit = Div(x, root) y = Mul(unit, p0)""",
    "cross_entropy": 'y = SoftmaxCrossEntropyLoss<reduction = "none">(x, p0)',
}
GRADIENTS = {"layer_norm": ("x", "weight", "bias"), "rms_norm": ("x", "weight")}


def operands(name, dtype, length, size):
    """Return the arguments, how many of them have gradients, and the result's cotangent."""
    x = normal((max(SIZES[size] // int(length), 2), int(length)), dtype)
    if name == "cross_entropy":
        labels = np.random.default_rng(1).integers(0, x.shape[1], len(x))
        return (x, labels), 1, normal(len(x), dtype, 2)
    weights = [normal(x.shape[1], dtype, 3 + i) for i in range(len(GRADIENTS[name]) - 1)]
    return (x, *weights), 1 + len(weights), normal(x.shape, dtype, 2)


def on_tensors(function, arrays, count, dy):
    """Return a call of `function`, followed by its backward pass through autograd if `count`."""
    tensors = [rivals.tensor(x).requires_grad_(i < count) for i, x in enumerate(arrays)]
    dy = rivals.tensor(dy)

    def both_passes():
        y = function(*tensors)
        return y, *torch.autograd.grad(y, tensors[:count], dy)

    return both_passes if count else partial(function, *tensors)


def in_pytorch(name, arrays, count, dy):
    eager = on_tensors(IN_PYTORCH[name], arrays, count, dy)
    torch.compiler.reset()  # so that no earlier cell's guards are tried first
    compiled = on_tensors(torch.compile(IN_PYTORCH[name], dynamic=False), arrays, count, dy)
    threads = {n: partial(torch.set_num_threads, n) for n in rivals.THREAD_COUNTS}
    return [
        *(Contender(f"PyTorch/{n}", eager, threads[n], threaded=n > 1) for n in threads),
        Contender("torch.compile", compiled, threads[rivals.THREADS]),
    ]


def in_jax(name, arrays, count, dy):
    def forward(*arrays):
        wide = (x.astype(np.float32) if x.dtype == arrays[0].dtype else x for x in arrays)
        return IN_JAX[name](*wide).astype(arrays[0].dtype)

    def both_passes(dy, *arrays):
        y, pull = jax.vjp(lambda *own: forward(*own, *arrays[count:]), *arrays[:count])
        return y, *pull(dy)

    given = [jax.device_put(x) for x in ((dy, *arrays) if count else arrays)]
    compiled = jax.jit(both_passes if count else forward)
    return [Contender("JAX", lambda: jax.block_until_ready(compiled(*given)))]


def in_runtimes(name, x, *constants):
    result = list(x.shape[:1] if name == "cross_entropy" else x.shape)
    header = f'<ir_version: {rivals.IR_VERSION}, opset_import: ["": {rivals.OPSET}]>'
    text = f"{header} cell (float{list(x.shape)} x) => (float{result} y) {{ {IN_ONNX[name]} }}"
    model = onnx.parser.parse_model(text)
    for i, constant in enumerate(constants):
        model.graph.initializer.append(onnx.numpy_helper.from_array(constant, f"p{i}"))
    both = [rivals.open_vino] if HELD_TO_AVX2 else [rivals.onnx_runtime, rivals.open_vino]
    return [each(model.SerializeToString(), x, n) for each in both for n in rivals.THREAD_COUNTS]


def on_arrays(name, arrays, count, dy):
    function, (x, *rest) = getattr(nl, name), arrays
    if not count:
        return partial(function, *arrays)
    if name == "cross_entropy":
        return lambda: (function(*arrays), function.backward(*arrays, dy))
    wrt = GRADIENTS[name]
    return lambda: (function(*arrays), *function.backward(x, dy, *rest, wrt=wrt))


def checker(name, arrays, count, dy, dtype):
    wide = [x.astype(float) if x.dtype == dy.dtype else x for x in (*arrays, dy)]
    truths = on_tensors(IN_PYTORCH[name], wide[:-1], count, wide[-1])()
    truths = [y.detach().numpy() for y in (truths if count else [truths])]

    def check(*results):
        for got, expected in zip(results, truths, strict=True):
            assert_close(got, expected, dtype, terms=abs(expected).max() * (got.ndim == 1))

    return check


def cell(name, passes, dtype, length, size, *, tensors=False):
    arrays, count, dy = operands(name, dtype, length, size)
    case = (arrays, count if passes == "both" else 0, dy)
    others = in_pytorch(name, *case)
    if tensors:
        call = on_tensors(getattr(nl, name), *case)
        ours = Contender("nonlin", call, partial(torch.set_num_threads, rivals.THREADS))
    else:
        ours = Contender("nonlin", on_arrays(name, *case))
        others += in_jax(name, *case)
        if passes == "forward" and dtype == "float32":
            others += in_runtimes(name, *arrays)
    return Cell(ours, others, checker(name, *case, dtype))


def suite(title, cell, passes, dtype, lengths, **targets):
    return Suite(
        title, cell, [list(IN_PYTORCH), passes, [dtype], lengths, ["64K", "4M"]], **targets
    )


PASSES = ["forward", "both"]
SUITES = [
    suite(
        "Norms and cross-entropy, float32 arrays",
        cell,
        PASSES,
        "float32",
        ["10", "100", "768", "4096", "50257"],
        every_cell=1.2,
        geometric_mean=2 if HELD_TO_AVX2 else 3,
    ),
    suite(
        "Norms and cross-entropy, bfloat16 arrays",
        cell,
        PASSES,
        "bfloat16",
        ["768", "50257"],
        every_cell=1.2,
    ),
    suite(
        "Norms and cross-entropy, tensors through autograd",
        lambda *tags: cell(*tags[:2], "float32", *tags[3:], tensors=True),
        ["both"],
        "tensors",
        ["100", "768", "50257"],
        every_cell=1.2,
    ),
]

if __name__ == "__main__":
    sys.exit(not run(*SUITES))
