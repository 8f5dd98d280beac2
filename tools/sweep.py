"""Check functions at all 2^32 float32 inputs, and print their worst errors as a Markdown table.

    python -m tools.sweep sigmoid tanh --orders 0 1 --seconds 60

Finished pieces are saved, so the same command carries on where it stopped. They are filed under a
checksum of the function's results, so a changed kernel or another NONLIN_ISA starts afresh.
The exit status is 1 if a bound is missed, else 3 while pieces remain.
"""

import argparse
import json
import sys
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple
from functools import partial
from pathlib import Path

import numpy as np

import nonlin as nl
from tests.oracle import expectation, inputs
from tests.oracle.bounds import Measurement, promised
from tools.accuracy import derivative, print_table

PIECES, PIECE = 256, 2**24
BLOCK = 2**14  # the oracle's temporaries stay in cache


def sweep_piece(name, order, path, deadline, piece):
    if time.time() > deadline:
        return
    function, found = derivative(name, order), []
    for start in range(piece * PIECE, (piece + 1) * PIECE, BLOCK):
        x = (np.arange(BLOCK, dtype=np.uint32) + np.uint32(start)).view(np.float32)
        if (x := inputs.differentiable(name, x) if order else x).size:
            found.append(expectation(name, x, order).measure(function(x)))
    with path.open("a") as log:
        print(json.dumps([piece, *astuple(Measurement.worst(found))]), file=log)


def log_path(folder, name, order):
    results = derivative(name, order)(inputs.dense(np.dtype(np.float32), 2**20))
    return folder / f"{name}-{order}-{zlib.crc32(results):08x}.jsonl"


def finished(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return {piece: Measurement(*figures) for piece, *figures in map(json.loads, lines)}


def row(name, order, pieces):
    worst = Measurement.worst(pieces.values())
    return [
        name + "′" * order,
        promised(name, order),
        f"{worst.ulps:.3g}",
        np.float32(worst.ulps_at),
        f"{worst.share:.0%}",
        np.float32(worst.share_at),
        worst.misses,
        "all" if len(pieces) == PIECES else f"{len(pieces)}/{PIECES}",
    ]


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="+", choices=nl.names(kind="elementwise"), metavar="name")
    add("--orders", nargs="+", type=int, choices=[0, 1], default=[0], help="1 is the slope")
    add("--seconds", type=float, default=np.inf, help="start no piece after this long")
    add("--every", type=int, default=1, metavar="N", help="take only every Nth piece")
    add("--folder", type=Path, default=Path("build/sweep"), help="where progress is kept")
    return parser.parse_args()


def main():
    options = parse_arguments()
    options.folder.mkdir(parents=True, exist_ok=True)
    deadline, wanted = time.time() + options.seconds, set(range(0, PIECES, options.every))
    sweeps = {}
    with ProcessPoolExecutor(nl.get_num_threads()) as pool:
        for name in options.names:
            for order in options.orders:
                path = log_path(options.folder, name, order)
                sweep = partial(sweep_piece, name, order, path, deadline)
                list(pool.map(sweep, sorted(wanted - finished(path).keys())))
                sweeps[name, order] = finished(path)
    headings = ["function", "bound", "worst ULP", "at", "of the bound", "at", "misses", "inputs"]
    print_table(headings, [row(*key, pieces) for key, pieces in sweeps.items()])
    if any(piece.misses for pieces in sweeps.values() for piece in pieces.values()):
        return 1
    return 3 if any(wanted - pieces.keys() for pieces in sweeps.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
