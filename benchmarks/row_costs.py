"""What row functions cost besides their kernels' time: compiling, memory, and being one's own."""

import sys
import time
import tracemalloc
from functools import partial

import numpy as np

import nonlin as nl
from benchmarks.results import record
from benchmarks.suite import normal, verdict
from benchmarks.timing import Contender, back_to_back, race

TITLE = "Costs of row functions"


def own_rms_norm(x, weight=1.0, eps=1e-6):
    return weight * x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)


def growing_row():
    """Time a decoder's softmax over lengths 1 to 300 from cold, in compiles of gelu."""
    rows = [normal((32, length)) for length in range(1, 301)]
    nl.sigmoid(rows[0])  # so that neither figure includes starting the compiler
    gelu = back_to_back(partial(nl.gelu, rows[-1]), 1)
    ratio = back_to_back(lambda: [*map(nl.softmax, rows)], 1) / gelu
    record(TITLE, ["softmax over lengths 1 to 300, from cold"], ratio, unit="compiles of gelu")
    return verdict("a growing row", f"{ratio:.1f} compiles of gelu, target 10", ratio <= 10)


def own_formula():
    x, weight, start = normal((85, 768)), normal(768), time.perf_counter()
    own = nl.activation(own_rms_norm)
    own(x, weight)
    first = time.perf_counter() - start
    record(TITLE, ["your own rms_norm, traced and compiled"], first)
    met = [verdict("compiling your own rms_norm", f"{first:.3f} s, target 0.3", first < 0.3)]
    for shape in [(6553, 10), (85, 768), (5461, 768), (16, 4096)]:
        x, weight = normal(shape), normal(shape[1])
        ours, built_in = (Contender(f.name, partial(f, x, weight)) for f in (own, nl.rms_norm))
        times = race(ours, [built_in], 7)
        ratio = times[ours.name] / times[built_in.name]
        record(TITLE, [f"your own rms_norm on {shape}"], ratio, unit="× the built-in's time")
        met.append(
            verdict(f"your own rms_norm on {shape}", f"{ratio:.2f}×, target 1.1", ratio <= 1.1)
        )
    return all(met)


def cross_entropy_in_place():
    logits, labels = normal((512, 50257)), np.arange(512)

    def both_passes():
        nl.cross_entropy.backward(logits, labels, nl.cross_entropy(logits, labels), out=logits)

    for _ in range(3):
        both_passes()
    nl.release_memory()
    tracemalloc.start()
    both_passes()
    each = (tracemalloc.get_traced_memory()[1] + nl.cached_memory()) / len(labels)
    tracemalloc.stop()
    record(TITLE, ["cross_entropy in place, extra memory"], each, unit="bytes a row")
    return verdict("cross_entropy in place", f"{each:.0f} bytes a row, target 64", each <= 64)


if __name__ == "__main__":
    sys.exit(not all([growing_row(), own_formula(), cross_entropy_in_place()]))
