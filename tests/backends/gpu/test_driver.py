"""The calls into the real cuda-core, over a stand-in for NVIDIA's driver."""

import subprocess
import sys
from pathlib import Path

import pytest

from nonlin.backends.cuda import driver
from tests.backends.gpu.tools import need_module

SESSION = """
from tests.backends.gpu.driver_on_host import Driver
stand_in = Driver()

from concurrent.futures import ThreadPoolExecutor
import numpy as np
import nonlin as nl
from nonlin.backends.cuda import driver
from tests.backends.gpu import cuda_on_host

assert driver.device_count() == 8
with cuda_on_host.libraries(handle=4096):
    x = cuda_on_host.empty((3, 1000), np.float32)
    stand_in.capturing.value = 1
    y = nl.relu(x)
    assert [*stand_in.arguments] == [x.data.ptr, y.data.ptr]
    assert (stand_in.last.grid[0], stand_in.last.block[0], stand_in.last.stream) == (3, 256, 4096)
    ThreadPoolExecutor().submit(nl.relu, x).result()
    assert stand_in.launches.value == 2
"""


def run_session(cache, monkeypatch):
    need_module("cuda.core")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    done = subprocess.run(
        [sys.executable, "-c", SESSION], capture_output=True, cwd=Path(__file__).parents[3]
    )
    assert done.returncode == 0, done.stderr.decode()
    return {path: path.stat().st_ino for path in cache.rglob("*") if path.is_file()}


def test_a_first_call_under_capture_launches_and_its_kernel_is_saved(tmp_path, monkeypatch):
    saved = run_session(tmp_path, monkeypatch)
    assert len(saved) == 1
    assert run_session(tmp_path, monkeypatch) == saved


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    assert not run_session(tmp_path / "file" / "folder", monkeypatch)


def test_an_import_error_keeps_its_cause(monkeypatch):
    def too_old(name):
        raise ImportError("cuda-bindings 12.9.4 is too old")

    monkeypatch.setattr(driver, "import_module", too_old)
    monkeypatch.setattr(driver, "_core", driver._core.__wrapped__)
    assert driver.device_count() == 0
    with pytest.raises(ImportError, match=r"12\.9\.4 is too old.*cuda12"):
        driver.compiled("", 90)
