"""`accuracy="fast"` against the default, in float32, on an array that stays in the cache."""

import sys
from functools import partial

import nonlin as nl
from benchmarks import forms
from benchmarks.suite import SIZES, Cell, Suite, assert_close, normal, run
from benchmarks.timing import Contender
from nonlin.formulas.fast import BODIES


def cell(name, size):
    x = normal(SIZES[size])
    x = abs(x) if name in forms.POSITIVE else x
    full, fast = (partial(nl.get(name, accuracy=accuracy), x) for accuracy in ("full", "fast"))
    alone = partial(nl.set_num_threads, 1)
    return Cell(
        Contender("nonlin", fast, alone, threaded=False),
        [Contender("the default", full, alone, threaded=False)],
        partial(assert_close, expected=full()),
    )


if __name__ == "__main__":
    sys.exit(not run(Suite("Fast forms", cell, [list(BODIES), ["64K"]], every_cell=1.3)))
