"""Run code under each instruction set. NONLIN_ISA is read once, so each gets its own process."""

import atexit
import os
import pickle
import subprocess
import sys
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path

import cloudpickle

from nonlin.backends.cpu.jit import host_isa

# A worker for a set that is not available runs the next best. So conftest.py skips the cases that
# have such a set as their parameter `isa`, and `on_every_isa` leaves it out.
ISAS = ["avx512", "avx2", "baseline"]
AVAILABLE = ISAS[ISAS.index(host_isa().name) :]


class Worker:
    """A Python process that calls what it is sent, with warnings as errors."""

    def __init__(self, isa, python=sys.executable):
        self.process = subprocess.Popen(
            [python, "-W", "error", "-m", __name__],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"NONLIN_ISA": isa, "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __call__(self, function, /, *args, **kwargs):
        request = cloudpickle.dumps((function, args, kwargs))
        try:
            self.process.stdin.write(request)
            self.process.stdin.flush()
            result, failure = pickle.load(self.process.stdout)
        except BaseException:  # it has crashed or hung: later tests must not wait for it
            self.process.kill()
            worker.cache_clear()
            raise
        assert failure is None, failure
        return result

    def close(self):
        self.process.kill()
        self.process.communicate()


@cache
def worker(isa):
    started = Worker(isa)
    atexit.register(started.close)
    return started


def on_every_isa(function, /, *args, **kwargs):
    return {isa: worker(isa)(function, *args, **kwargs) for isa in AVAILABLE}


def assert_on_every_isa(expected, function, /, *args, **kwargs):
    """Hold a call's result to an oracle's `Expectation`, and name every set that misses it."""
    complaints = []
    for isa, got in on_every_isa(function, *args, **kwargs).items():
        assert got.dtype == expected.x.dtype
        if complaint := expected.complaint(got):
            complaints.append(f"{isa} {kwargs or ''} {complaint}")
    assert not complaints, "\n".join(complaints)


def serve():
    while True:
        function, args, kwargs = pickle.load(sys.stdin.buffer)
        try:
            reply = function(*args, **kwargs), None
        except Exception:
            reply = None, traceback.format_exc()
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    with suppress(EOFError):
        serve()
