"""Calls on tensors borrow PyTorch's threads, and keep to its thread count."""

import ctypes.util

import pytest

import nonlin as nl
from tests.support.processes import on_linux, run_alone

pytestmark = on_linux


def test_the_thread_count_holds_in_another_python_thread():
    def script():
        import threading
        from pathlib import Path

        import torch

        def count_new_threads():
            before = set(Path("/proc/self/task").iterdir())
            for _ in range(3):
                nl.gelu(x)
            print(len(set(Path("/proc/self/task").iterdir()) - before))

        torch.set_num_threads(1)
        x = torch.ones(2**21)
        threading.Thread(target=count_new_threads).start()

    assert run_alone(script, OMP_NUM_THREADS="4") == "0\n"


@pytest.mark.skipif(not ctypes.util.find_library("omp"), reason="needs LLVM's OpenMP")
def test_a_preloaded_openmp_is_borrowed_and_data_loader_workers_run():
    def script():
        from pathlib import Path

        import torch

        x = torch.ones(2**21).tanh()
        before = set(Path("/proc/self/task").iterdir())
        y = nl.gelu(x)
        print(len(set(Path("/proc/self/task").iterdir()) - before))
        loader = torch.utils.data.DataLoader(
            [x, x], batch_size=None, collate_fn=nl.gelu, num_workers=1, timeout=60
        )
        print(*(torch.equal(batch, y) for batch in loader))

    environment = {"LD_PRELOAD": ctypes.util.find_library("omp"), "OMP_NUM_THREADS": "2"}
    assert run_alone(script, PYTHONWARNINGS="ignore", **environment) == "0\nTrue True\n"
