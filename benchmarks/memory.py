"""Peak memory beyond a call's results. Each call gets a fresh process, with nothing to reuse."""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from ml_dtypes import bfloat16

import nonlin as nl
from benchmarks.suite import show, verdict

SHAPE = (8192, 4096)
MIB = 2**20
TARGET = 0.1  # of the input: room for code and stacks, none for a copy or a mask


def filled(shape, dtype=np.float32):
    return np.full(shape, 1, dtype)


def unaligned(shape):
    x = np.empty(4 * np.prod(shape) + 1, np.uint8)[1:].view(np.float32).reshape(shape)
    x.fill(1)
    return x


def block():
    return nl.fused("gelu", dropout=0.1, error_clip=5.0)


def prelu_gradients(x):
    return nl.leaky_relu.backward(x, x, negative_slope=x[0], wrt=("x", "negative_slope"))


# label: how to make the input, and the call
CASES = {
    "gelu float32": (filled, lambda x: nl.gelu(x)),
    "gelu float64": (lambda shape: filled(shape, np.float64), lambda x: nl.gelu(x)),
    "gelu float16": (lambda shape: filled(shape, np.float16), lambda x: nl.gelu(x)),
    "gelu bfloat16": (lambda shape: filled(shape, bfloat16), lambda x: nl.gelu(x)),
    "gelu int32": (lambda shape: filled(shape, np.int32), lambda x: nl.gelu(x)),
    "gelu bool": (lambda shape: filled(shape, bool), lambda x: nl.gelu(x)),
    "gelu byte-swapped": (lambda shape: filled(shape, ">f4"), lambda x: nl.gelu(x)),
    "gelu unaligned": (unaligned, lambda x: nl.gelu(x)),
    "gelu transposed": (filled, lambda x: nl.gelu(x.T)),
    "gelu reversed, every other": (filled, lambda x: nl.gelu(x[::-1, ::-2])),
    "gelu broadcast": (filled, lambda x: nl.gelu(np.broadcast_to(x[:, :1], x.shape))),
    "gelu in place": (filled, lambda x: nl.gelu(x, out=x)),
    "gelu backward, mixed orders": (filled, lambda x: nl.gelu.backward(x, x.reshape(-1, len(x)).T)),
    "leaky_relu backward, with slopes": (filled, prelu_gradients),
    "softmax, last axis": (filled, lambda x: nl.softmax(x)),
    "softmax bfloat16, first axis": (
        lambda s: filled(s, bfloat16),
        lambda x: nl.softmax(x, axis=0),
    ),
    "swiglu on column slices": (filled, lambda x: nl.swiglu(*np.hsplit(x, 2))),
    "fused block forward": (filled, lambda x: block()(x, bias=x[0], seed=7)),
    "fused block backward": (filled, lambda x: block().backward(x, x, bias=x[0], seed=7)),
}


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def measure(label):
    """Bytes of input, of results, and of peak memory beyond both."""
    make, call = CASES[label]
    call(make((64, SHAPE[1])))  # compiles the kernels
    x = make(SHAPE)
    before = peak()
    results = call(x)
    grown = peak() - before
    new = sum(
        y.nbytes for y in (results if isinstance(results, tuple) else [results]) if y is not x
    )
    return x.nbytes, new, max(grown - new, 0)


def kept_for_reuse(count=8):
    """Bytes that stay cached once many results are dropped, and after they are released."""
    x = filled(SHAPE)
    results = [nl.relu(x) for _ in range(count)]
    dropped = sum(y.nbytes for y in results)
    del results
    kept = nl.cached_memory()
    nl.release_memory()
    return dropped, kept, nl.cached_memory()


def main(words):
    labels = [label for label in CASES if all(word in label for word in words)]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        sizes = dict(zip(labels, pool.map(measure, labels), strict=True))
    rows = [(label, *(f"{size / MIB:.1f}" for size in row)) for label, row in sizes.items()]
    show("Peak memory, MiB", ["call", "input", "results", "beyond those"], rows)
    dropped, kept, released = (size // MIB for size in kept_for_reuse())
    print(f"Of {dropped} MiB of dropped results, {kept} stay for reuse; {released} after release.")
    worst = max(extra / given for given, _, extra in sizes.values())
    return verdict("most beyond", f"{worst:.1%} of the input, target {TARGET:.0%}", worst < TARGET)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
