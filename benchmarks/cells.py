"""An elementwise function on given arrays, with every rival that can take them."""

from functools import partial

import jax
import numpy as np
import torch
from scipy import special

import nonlin as nl
from benchmarks import forms, rivals
from benchmarks.suite import Cell, assert_close
from benchmarks.timing import Contender

CHECKED_ROWS = 100
WORTH_COMPILING = 10_000  # elements; a compiled function takes over 10 µs to call
SLOW_IN_HALVES = 100_000  # NumPy takes 16-bit elements one by one, so here it has long lost


def forward(name, x, through="numpy"):
    in_numpy = partial(forms.VALUES[name], np)
    in_torch = forms.IN_TORCH[name]
    cell = _cell(getattr(nl, name), in_numpy, in_torch, in_torch, forms.IN_JAX[name], through, x)
    if through == "numpy" and name == "sigmoid" and x.itemsize > 2:
        cell.rivals.extend(rivals.numpy(special.expit, x, name="SciPy"))
    if through == "numpy" and name in forms.IN_ONNX and x.dtype == "f4" and _is_plain(x):
        cell.rivals.extend(rivals.runtimes(forms.IN_ONNX[name], x))
    return cell


def backward(name, x, dy, through="numpy"):
    function, written = getattr(nl, name), forms.BACKWARDS[name]
    ours = function.backward
    if name in forms.FROM_OUTPUT:
        ours, x = function.backward_from_output, function(x).copy("K")
    in_numpy, in_jax = partial(written, np), partial(written, jax.numpy)
    in_torch, to_compile = forms.BACKWARD_IN_TORCH[name], forms.BACKWARD_TO_COMPILE[name]
    return _cell(ours, in_numpy, in_torch, to_compile, in_jax, through, x, dy)


def _cell(ours, in_numpy, in_torch, to_compile, in_jax, through, *arrays):
    """A tensor's rivals are PyTorch's own. An array's are all."""
    x, others = arrays[0], []
    if x.flags.aligned:
        others += rivals.pytorch(in_torch, *arrays)
    if _is_plain(*arrays) and x.size > WORTH_COMPILING:
        others += rivals.compiled(to_compile, *arrays)
    if through == "numpy" and (x.itemsize > 2 or x.size < SLOW_IN_HALVES or not others):
        others += rivals.numpy(in_numpy, *arrays)
    if through == "numpy" and _is_plain(*arrays):
        others += rivals.jitted(in_jax, *arrays)
    rows = slice(None, None, 1 + len(x) // CHECKED_ROWS)
    expected = ours(*(array[rows].astype(np.float64) for array in arrays))
    loosest = "float32" if x.itemsize > 2 else "bfloat16"
    call = partial(ours, *(arrays if through == "numpy" else map(rivals.tensor, arrays)))
    return Cell(
        Contender("nonlin", call, partial(torch.set_num_threads, rivals.THREADS)),
        [*others, *rivals.copies(x)],
        partial(assert_close, expected=expected.astype(np.float32), dtype=loosest),
        checked=lambda result: result.reshape(x.shape)[rows],
    )


def _is_plain(*arrays):
    return all(array.flags.c_contiguous and array.flags.aligned for array in arrays)
