"""The first training step under `torch.compile(backend="nonlin")`, in a new process with no PATH.

The time runs from the call of `torch.compile`, so it includes the import of Dynamo and of nonlin.
"""

import os
import subprocess
import sys
from statistics import median

from benchmarks.results import record
from benchmarks.suite import verdict

MODELS = {
    "decoder-with-dropout": "Decoder(0.1), torch.randint(128, (16, 128))",
    "snake-network": "coordinate_network(Snake), torch.randn(16384, 2)",
}
SCRIPT = """
import time, torch
from benchmarks.small_models import *
model, x = {}
start = time.perf_counter()
y = torch.compile(model, backend="nonlin")(x)
forward = time.perf_counter()
y.sum().backward()
print(forward - start, time.perf_counter() - start)
"""


def seconds(model):
    command, environment = [sys.executable, "-c", SCRIPT.format(model)], {**os.environ, "PATH": ""}
    return map(float, subprocess.check_output(command, env=environment).split())


def main():
    met = []
    for name, model in MODELS.items():
        forward, both = map(median, zip(*(seconds(model) for _ in range(3)), strict=True))
        for passes, time in (("forward", forward), ("both passes", both)):
            record("The first step under torch.compile", [name, passes], time)
        met.append(
            verdict(name, f"{forward:.2f} s, {both:.2f} s with backward, target 3 s", both < 3)
        )
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
