"""Fresh interpreters, thread counts and memory peaks, for tests of a whole process."""

import inspect
import os
import subprocess
import sys
import tempfile
import textwrap
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import pytest

import nonlin as nl

ROOT = Path(__file__).parents[2]
_PRELUDE = "import numpy as np\nimport nonlin as nl\n"

# Under qemu-user, /proc and resource limits describe the emulator, which also aborts when the
# child of a threaded process starts a thread.
_EMULATED = "QEMU_CPU" in os.environ
on_linux = pytest.mark.skipif(sys.platform != "linux" or _EMULATED, reason="needs Linux's kernel")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork") or _EMULATED, reason="needs a working fork")


def run_alone(function, *args, timeout=120, **environment):
    """Call a function in a new interpreter, which must exit cleanly. Returns what it printed.

    The function sees `np` and `nl`, and imports whatever else it needs.
    """
    source = textwrap.dedent(inspect.getsource(function))
    call = f"if __name__ == '__main__':\n    {function.__name__}(*{args!r})\n"
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(_PRELUDE + source + call, "utf-8")
        done = subprocess.run(
            [sys.executable, "-X", "faulthandler", script],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"} | environment,
            capture_output=True,
            text=True,
            timeout=timeout * (5 if _EMULATED else 1),
            check=False,
        )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


@contextmanager
def threads(count):
    before = nl.get_num_threads()
    nl.set_num_threads(count)
    try:
        yield
    finally:
        nl.set_num_threads(before)


def at_thread_counts(call, counts=(1, 2, 3, 8)):
    results = []
    for count in counts:
        with threads(count):
            results.append(call())
    return results


def peak_bytes(call):
    """The most that a call allocates at once, its result included, once it has compiled."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
