"""What can be measured of the CUDA backend without a card: its code for sm_90, and its host cost.

The host cost is that of a repeated call through the real cuda-core, over a stand-in for the driver
that returns at once. CPU tensors pass for CUDA ones, so a true driver and allocator add their time.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from importlib import metadata
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
from cuda.core import Program, ProgramOptions

import nonlin as nl
from benchmarks.results import record
from benchmarks.suite import ALL_DTYPES, show, verdict
from nonlin.backends.cuda import driver
from nonlin.codegen.gpu.languages import ALL_REGISTERS
from tests.backends.gpu import cuda_on_host
from tests.backends.gpu.cuda_on_host import empty
from tests.backends.gpu.driver_on_host import Driver

MAX_INSTRUCTIONS = 45  # what an H100 can issue for each bfloat16 element, at its full bandwidth
MAX_HOST_COST = 10e-6
ROW_FUNCTIONS = "softmax log_softmax logsumexp layer_norm rms_norm l2_normalize sparsemax entmax15"
ROW_SHAPES = [((64, 10), -1), ((64, 4096), -1), ((8, 50257), -1), ((8, 128256), -1), ((64, 256), 0)]


def sources(*calls):
    """Return the distinct kernels that the calls launch. None of them runs."""
    found = {}
    with (
        cuda_on_host.emulated(),
        patch.object(driver, "launch", lambda *x: found.update({x[2]: 0})),
    ):
        for call in calls:
            call()
    return list(found)


def disassembled(source):
    """Return the kernel's labels and instructions, without the padding at its end."""
    tool = next(file for file in metadata.files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel").write_bytes(driver.compiled(source, 90).code)
        text = subprocess.check_output([tool.locate(), "-c", "kernel"], cwd=folder, text=True)
    lines = re.findall(r"^(\.L_x_\d+):|/\*[0-9a-f]{4,}\*/\s+(.*?) *;", text, re.MULTILINE)
    return [label or instruction for label, instruction in lines if instruction != "NOP"]


def outside_loops(lines):
    """Count the instructions that no backward branch repeats. Usual values enter no loop."""
    counted = {i for i, line in enumerate(lines) if not line.startswith(".")}
    for i, line in enumerate(lines):
        if (branch := re.search(r"BRA .*\((\S+)\)", line)) and (
            start := lines.index(branch[1])
        ) < i:
            counted -= {*range(start, i + 1)}
    return len(counted)


def instructions():
    """A thread takes one packet of 8 elements in an elementwise kernel, and four of a row."""
    title, counts = "Instructions for each bfloat16 element, on sm_90", {}
    cases = [("gelu", 4096, 8), ("silu", 4096, 8), *(("softmax", n, 32) for n in (4096, 128256))]
    for name, length, elements in cases:
        (source,) = sources(partial(nl.get(name), empty((8, length), ALL_DTYPES["bfloat16"])))
        label = f"{name}, rows of {length:,}" if name == "softmax" else name
        counts[label] = outside_loops(disassembled(source)) / elements
        record(title, [label], counts[label], unit="instructions")
    show(title, ["function", "instructions"], [(x, f"{n:.1f}") for x, n in counts.items()])
    worst = max(counts.values())
    return verdict("most", f"{worst:.1f}, target {MAX_INSTRUCTIONS}", worst <= MAX_INSTRUCTIONS)


def kernels():
    """Count the kernels that softmax needs for all short rows."""
    rows = (partial(nl.softmax, empty((8, n), np.float32)) for n in range(1, 4097))
    count = len(sources(*rows))
    record("CUDA kernels compiled", ["softmax, rows of 1 to 4,096"], count, unit="kernels")
    return verdict("kernels for rows of 1 to 4,096", f"{count}, target 10", count <= 10)


def built_in_calls(dtype):
    """Yield a label and a call for each built-in's value and gradients."""
    x = empty((64, 256), dtype)
    for name in nl.names(kind="elementwise") + nl.names(kind="gated"):
        inputs = [x] * (2 if name in ("swiglu", "geglu", "reglu") else 1)
        if name != "glu":
            yield name, partial(nl.get(name), *inputs)
            yield f"{name}.backward", partial(nl.get(name).backward, *inputs, x)
    block, bias = nl.fused("gelu", dropout=0.1), x[0]
    yield "fused", partial(block, x, bias, seed=1)
    yield "fused.backward", partial(block.backward, x, x, bias, seed=1)
    for shape, axis in ROW_SHAPES:
        x, labels = empty(shape, dtype), cuda_on_host.asarray(np.zeros(shape[axis + 1], np.int64))
        per_row = empty(labels.shape, dtype)
        for name in [*ROW_FUNCTIONS.split(), "cross_entropy"]:
            inputs = [x, labels] if name == "cross_entropy" else [x]
            dy = per_row if name in ("logsumexp", "cross_entropy") else x
            own = dict.fromkeys(
                {"weight", "bias"} & {*nl.get(name).defaults} if "_norm" in name else (), x[0]
            )
            function = partial(nl.get(name), axis=axis, **own)
            backward = partial(
                nl.get(name).backward, axis=axis, wrt=("x", *own) if own else None, **own
            )
            yield f"{name} {shape}", partial(function, *inputs)
            yield f"{name}.backward {shape}", partial(backward, *inputs, dy)


def does_spill(source):
    """Ask the assembler, first with a kernel's share of the registers and then with all."""
    strict = ["--warn-on-spills", "--warning-as-error"]
    for macro in (None, ALL_REGISTERS):
        options = ProgramOptions(
            arch="sm_90", std="c++17", fma=False, define_macro=macro, ptxas_options=strict
        )
        try:
            Program(source, "c++", options).compile("cubin")
        except Exception as error:
            if "spill" not in str(error):
                raise
        else:
            return False
    return True


def spills():
    """Compile every kernel of every built-in."""
    seen, spilling = set(), []
    for dtype in ALL_DTYPES:
        for label, call in built_in_calls(ALL_DTYPES[dtype]):
            for source in {*sources(call)} - seen:
                seen.add(source)
                if does_spill(source):
                    spilling.append(f"{label} in {dtype}")
                    print("spills:", spilling[-1], flush=True)
    title = "CUDA kernels of the built-ins, on sm_90"
    record(title, ["compiled"], len(seen), unit="kernels")
    record(title, ["that spill"], len(spilling), unit="kernels")
    return verdict("kernels that spill", f"{len(spilling)} of {len(seen)}", not spilling)


def host():
    """Time repeated calls on tensors."""
    import torch

    title, costs = "Host cost of a repeated CUDA call, over a stand-in driver", {}
    x, out, weight = torch.ones(64, 256), torch.ones(64, 256), torch.ones(256)
    labels, block = torch.zeros(64, dtype=torch.int64), nl.fused("gelu", dropout=0.1)
    calls = {
        "gelu": partial(nl.gelu, x),
        "gelu, with out": partial(nl.gelu, x, out=out),
        "gelu, recording a gradient": partial(nl.gelu, x.clone().requires_grad_()),
        "gelu.backward": partial(nl.gelu.backward, x, out),
        "softmax": partial(nl.softmax, x),
        "layer_norm": partial(nl.layer_norm, x, weight, weight),
        "cross_entropy": partial(nl.cross_entropy, x, labels),
        "dropout": partial(nl.dropout, x, 0.1),
        "the fused block": partial(block, x, weight),
    }
    with cuda_on_host.libraries() as stream, cuda_on_host.tensors(stream):
        for label, call in calls.items():
            costs[label] = median(timeit.repeat(call, number=500, repeat=9)) / 500
            record(title, [label], costs[label])
    show(title, ["call", "µs"], [(x, f"{cost * 1e6:.1f}") for x, cost in costs.items()])
    worst = max(costs.values())
    return verdict("most", f"{worst * 1e6:.1f} µs, target 10", worst <= MAX_HOST_COST)


def main():
    parts = {part.__name__: part for part in (instructions, kernels, spills, host)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    chosen = parser.parse_args().only
    Driver()
    met = [parts[name]() for name in chosen]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
