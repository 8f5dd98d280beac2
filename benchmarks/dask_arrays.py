"""An array ten times a worker's memory limit, on two worker processes over loopback."""

import sys
import time

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import nonlin as nl
from benchmarks.suite import show, verdict

LIMIT = 512 * 2**20
SHAPE, CHUNKS = (40_960, 32_768), (1024, 4096)  # 5 GiB of float32, in blocks of 16 MiB


@nl.activation
def snake(x, alpha=1.0):
    return x + np.sin(alpha * x) ** 2 / alpha


def source():
    """Costs nothing to make, and the right answers follow from one row."""
    row = np.linspace(-4, 4, SHAPE[1], dtype=np.float32)
    column = da.zeros((SHAPE[0], 1), chunks=(CHUNKS[0], 1), dtype=np.float32)
    return column + da.from_array(row, CHUNKS[1]), row


def jobs():
    """Each job's lazy mean, and the right one."""
    x, row = source()
    return {
        "a user's activation, dropout, stats": (
            nl.dropout(snake(x), 0.1, seed=7),
            snake(row).mean(),
        ),
        "softmax along a chunked axis, stats": (nl.softmax(x, axis=1), 1 / SHAPE[1]),
    }


def main():
    private = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": private}
    options |= {"threads_per_worker": 1, "memory_limit": LIMIT, "scheduler_port": 0}
    rows, right = [], True
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        workers = set(client.nthreads())
        for name, (y, expected) in jobs().items():
            start = time.perf_counter()
            right &= bool(np.isclose(nl.stats(y).mean.compute(), expected, rtol=1e-3))
            rows.append((name, f"{time.perf_counter() - start:.1f}"))
        survived = workers == set(client.nthreads())
    show(f"{source()[0].nbytes / LIMIT:.0f} times the limit", ["job", "seconds"], rows)
    return verdict("results right, and no worker restarted", right and survived, right and survived)


if __name__ == "__main__":
    sys.exit(not main())
