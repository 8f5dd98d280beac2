"""Tensors as arrays: values, layouts, memory and threads."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch

import nonlin as nl
from nonlin.interop.torch import autograd, standard
from tests.interop.cases import CALLS, X, assert_like_numpy
from tests.support.processes import run_alone

DTYPES = {
    torch.float16: np.float16,
    torch.bfloat16: ml_dtypes.bfloat16,
    torch.float32: np.float32,
    torch.float64: np.float64,
}
VIEWS = {
    "transposed": lambda x: x.transpose(0, 2),
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "sliced": lambda x: x[1:, ::2, :, 1:],
    "expanded": lambda x: x[:1].expand(x.shape),
    "negated": lambda x: torch.complex(x, x).conj().imag,
    "scalar": lambda x: x[0, 0, 0, 0],
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("name", CALLS)
def test_every_kind_of_call(name):
    assert_like_numpy(name, CALLS[name](torch.tensor), torch.Tensor.numpy)


@pytest.mark.parametrize("name", [name for name in CALLS if name != "stats"])
def test_every_kind_of_call_in_standard_operators(name, monkeypatch):
    monkeypatch.setattr(autograd, "launch", lambda *call, **_: standard.evaluate(*call))
    assert_like_numpy(name, CALLS[name](torch.tensor), torch.Tensor.numpy)


@pytest.mark.parametrize("size", [100, 70_000])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_bits_are_those_of_numpy_arrays(dtype, size):
    x = torch.randn(size, generator=torch.Generator().manual_seed(0)).to(dtype)
    array = x.double().numpy().astype(DTYPES[dtype])
    x.requires_grad_()
    for function in (nl.gelu, nl.logsumexp):
        y = function(x).detach()
        assert y.dtype == dtype
        assert np.array_equal(y.double(), np.asarray(function(array), float))


@pytest.mark.parametrize("view", VIEWS)
def test_any_layout(view):
    x = VIEWS[view](torch.linspace(-3, 3, 120).reshape(2, 3, 4, 5))
    assert torch.equal(nl.silu(x), nl.silu(x.resolve_neg().contiguous()))
    assert torch.equal(nl.dropout(x, seed=1), nl.dropout(x.resolve_neg().contiguous(), seed=1))
    torch.testing.assert_close(nl.softmax(x), torch.softmax(x, -1))
    if view in ("transposed", "channels_last"):
        assert nl.silu(x).stride() == x.stride()


def test_an_input_is_neither_copied_nor_pinned_to_its_storage():
    x = torch.ones(3, 4)
    with torch.profiler.profile(acc_events=True) as profile:
        nl.gelu(x.T), nl.softmax(x.T), nl.relu(x, out=x)
    assert not {event.name for event in profile.events()} & {"aten::copy_", "aten::clone"}
    assert x.resize_(100).shape == (100,)


def test_out_is_checked_before_anything_is_written():
    x = torch.tensor(X)
    with pytest.raises(ValueError, match="overlaps itself"):
        nl.relu(x, out=x[:1].expand(6, 4))
    with pytest.raises(TypeError, match="result's dtype"):
        nl.relu(x, out=x.float())
    with pytest.raises(TypeError, match="out must be a tensor"):
        nl.relu(x, out=X.copy())
    assert np.array_equal(x, X)
    nl.relu(x[:-1], out=x[1:])
    assert np.array_equal(x[1:], nl.relu(X[:-1]))


def test_bad_tensors_are_named():
    with pytest.raises(TypeError, match="x must hold real numbers"):
        nl.relu(torch.ones(2, dtype=torch.complex64))
    with pytest.raises(TypeError, match="x must be a dense tensor"):
        nl.relu(torch.eye(2).to_sparse())
    with pytest.raises(ValueError, match="min_val < max_val"):
        nl.hardtanh(torch.ones(2), min_val=torch.tensor(3.0))
    with pytest.raises(TypeError, match="seed must be one integer"):
        nl.dropout(torch.ones(2), seed=torch.ones(2))


def test_a_device_with_no_kernel():
    x = torch.empty(5, 4, device="meta", dtype=torch.float16, requires_grad=True)
    nl.logsumexp(nl.fused("gelu", dropout=0.1)(x)).sum().backward()
    assert (x.grad.shape, x.grad.dtype, x.grad.device) == (x.shape, x.dtype, x.device)


def test_a_subclass_is_kept():
    class Tagged(torch.Tensor):
        pass

    y = nl.relu(torch.tensor(X).as_subclass(Tagged))
    assert type(y) is Tagged
    assert np.array_equal(y, nl.relu(X))


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_pytorchs_threads_are_borrowed_but_not_after_fork():
    script = """
import os, torch, nonlin as nl
torch.set_num_threads(2), nl.set_num_threads(2)
x = torch.randn(2**21).tanh()
if not os.fork():  # before the adapter is loaded
    nl.gelu(x)
    os._exit(0)
assert os.wait()[1] == 0
x.tanh()
before = os.listdir("/proc/self/task")
y = nl.gelu(x)
assert os.listdir("/proc/self/task") == before
if not os.fork():
    os._exit(int((nl.gelu(x).numpy() != y.numpy()).any()))
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60, env=os.environ)


@pytest.mark.skipif(sys.platform != "linux", reason="counts page faults in /proc")
def test_our_thread_count_caps_pytorchs_team():
    def script():
        import mmap
        from pathlib import Path

        import torch

        def page_faults():
            stats = {
                task: (task / "stat").read_text() for task in Path("/proc/self/task").iterdir()
            }
            return {task: int(stat.rpartition(")")[2].split()[7]) for task, stat in stats.items()}

        torch.set_num_threads(5), nl.set_num_threads(2)
        x = nl.mish(torch.ones(2**25))
        untouched = torch.frombuffer(mmap.mmap(-1, x.nbytes), dtype=x.dtype)
        before = page_faults()
        nl.mish(x, out=untouched)
        print(sum(count > before.get(task, 0) + 500 for task, count in page_faults().items()))

    assert run_alone(script) in ("1\n", "2\n")


def test_a_number_beyond_float32_is_refused():
    with pytest.raises(ValueError, match="negative_slope is too large"):
        nl.leaky_relu(torch.zeros(2, dtype=torch.bfloat16), 1e300)
    assert not nl.leaky_relu(torch.zeros(2, dtype=torch.float64), 1e300).any()
