"""Each rival at its best: inputs already in its own type, on one thread and on all of them."""

from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
import onnx
import onnxruntime
import openvino
import torch

import nonlin as nl
from benchmarks import HELD_TO_AVX2
from benchmarks.timing import Contender

THREADS = nl.get_num_threads()
THREAD_COUNTS = sorted({1, THREADS})
OPSET, IR_VERSION = 22, 10

onnxruntime.disable_telemetry_events()
jax.config.update("jax_cpu_enable_async_dispatch", False)  # saves a hand-over on every call


def numpy(function, *arrays, name="NumPy"):
    return [Contender(name, partial(function, *arrays), threaded=False)]


def tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def pytorch(function, *arrays, name="PyTorch", thread_counts=THREAD_COUNTS):
    call = partial(function, *map(tensor, arrays))
    return [
        Contender(f"{name}/{n}", call, partial(torch.set_num_threads, n), threaded=n > 1)
        for n in thread_counts
    ]


def compiled(function, *arrays):
    """Compiled once for all sizes, on flat tensors, which is as quick as for each shape."""
    flat = [tensor(array).view(-1) for array in arrays]
    call = partial(_compiled(function, flat[0].dtype, len(flat)), *flat)
    return [Contender("torch.compile", call, partial(torch.set_num_threads, THREADS))]


@cache
def _compiled(function, dtype, count):
    torch.set_num_threads(THREADS)
    # Each needs a code object of its own, or they would share one list of guards to try.
    compiled = torch.compile(eval("lambda *tensors: f(*tensors)", {"f": function}), dynamic=True)
    compiled(*(torch.ones(2, 1 << 17, dtype=dtype).view(-1) for _ in range(count)))  # threaded
    return compiled


def copies(x):
    """Yardsticks: a copy into used memory, by NumPy and on PyTorch's threads."""
    target = np.empty_like(x)
    both = numpy(np.copyto, target, x, name="copy")
    if x.flags.aligned and x.size > 50_000:
        both += pytorch(torch.Tensor.copy_, target, x, name="copy", thread_counts=[THREADS])
    return [replace(contender, competes=False) for contender in both]


def with_gradients(forward, *arrays, dy, compiled=False):
    """PyTorch's forward and backward passes: the result, then a gradient for each array."""
    leaves = [tensor(array).requires_grad_() for array in arrays]
    forward = torch.compile(forward, dynamic=False) if compiled else forward

    def both_passes(dy):
        y = forward(*leaves)
        return y, *torch.autograd.grad(y, leaves, dy)

    if compiled:
        return pytorch(both_passes, dy, name="torch.compile", thread_counts=[THREADS])
    return pytorch(both_passes, dy)


def jitted(function, *arrays):
    arrays = [jax.device_put(array) for array in arrays]
    compiled = jax.jit(function)
    return [Contender("JAX", lambda: compiled(*arrays).block_until_ready())]


def onnx_model(graph, x):
    """A float32 model from the body of a graph in ONNX's text syntax, such as `y = Relu(x)`."""
    kind = f"float{list(x.shape)}"
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {OPSET}]>'
    text = f"{header} cell ({kind} x) => ({kind} y) {{ {graph} }}"
    return onnx.parser.parse_model(text).SerializeToString()


def onnx_runtime(model, x, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    call = partial(session.run, ["y"], {"x": x})
    return Contender(f"ONNX Runtime/{threads}", call, threaded=threads > 1)


def open_vino(model, x, threads):
    """It is spared the copies in and out, so it alone overwrites its last result."""
    core = openvino.Core()
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # it would pick bfloat16
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # it would pin the thread that all contenders share
    }
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    request.set_input_tensor(openvino.Tensor(x, shared_memory=True))
    return Contender(
        f"OpenVINO/{threads}", lambda: request.infer(share_outputs=True)[0], threaded=threads > 1
    )


def runtimes(graph, x):
    model = onnx_model(graph, x)
    both = [open_vino] if HELD_TO_AVX2 else [onnx_runtime, open_vino]
    return [runtime(model, x, n) for runtime in both for n in THREAD_COUNTS]
