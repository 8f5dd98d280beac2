"""Measure every elementwise function densely, and update the tables of the accuracy pages.

    python -m tools.accuracy [--tables values slopes half higher] [name ...]

nonlin's figure is its worst on any instruction set that this machine has. Inputs are finite.
"""

import argparse
import re
from functools import partial
from pathlib import Path

import numpy as np

import nonlin as nl
from tests.oracle import expectation, inputs
from tests.oracle.bounds import Bound, Measurement, promised, widen
from tests.support.instruction_sets import on_every_isa

PAGES = sorted(Path(__file__).parents[1].glob("docs/accuracy*.md"))
FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = inputs.DTYPES
SAMPLES = {FLOAT32: 2**21, FLOAT64: 2**17}
SLOW_SAMPLES = 256  # for higher derivatives, whose oracle is mpmath


def derivative(name, order):
    return derivative(name, order - 1).grad if order else nl.get(name)


def in_pytorch(name, order, x):
    """PyTorch's value or slope, or None where it has no such function."""
    import torch  # only here, so that the sweep starts quickly
    from torch.nn import functional

    spelled_otherwise = {
        "brelu": partial(functional.hardtanh, min_val=0, max_val=24),
        "exponential": torch.exp,
        "gelu_tanh": partial(functional.gelu, approximate="tanh"),
        "linear": None,
        "log_sigmoid": functional.logsigmoid,
        "threshold": partial(functional.threshold, threshold=1, value=0),
    }
    function = spelled_otherwise.get(name, getattr(functional, name, getattr(torch, name, None)))
    if function is None:
        return None
    tensor = torch.tensor(widen(x).astype(np.float64)).to(getattr(torch, x.dtype.name))
    y = function(tensor.requires_grad_())
    result = torch.autograd.grad(y.sum(), tensor)[0] if order else y.detach()
    return result.double().numpy()


def measure_nonlin(expected, name, order):
    results = on_every_isa(derivative(name, order), expected.x)
    return Measurement.worst([expected.measure(got) for got in results.values()])


def compare(name, order, dtype):
    x = inputs.dense(dtype, SAMPLES.get(dtype))
    x = x[np.isfinite(widen(x))]
    expected = expectation(name, inputs.differentiable(name, x) if order else x, order)
    theirs = in_pytorch(name, order, expected.x)
    return measure_nonlin(expected, name, order), theirs is not None and expected.measure(theirs)


def figure(error, x=None, dtype=None):
    text = "NaN or ∞" if np.isinf(error) else f"{error:.2g}" if error < 1 else f"{error:.3g}"
    return text if x is None or not error else f"{text} at {dtype.type(x)!s}"


def value_row(name, dtype):
    ours, theirs = compare(name, 0, dtype)
    return [
        promised(name),
        figure(ours.ulps, ours.ulps_at, dtype),
        figure(ours.share),
        figure(theirs.ulps, theirs.ulps_at, dtype) if theirs else "",
    ]


def slope_row(name, dtype):
    """In shares of the bound: next to a slope's root, ULPs alone say nothing."""
    return [figure(m.share, m.share_at, dtype) if m else "" for m in compare(name, 1, dtype)]


def half_row(name):
    found = [m for dtype in (FLOAT16, BFLOAT16) for n in (0, 1) for m in compare(name, n, dtype)]
    return [figure(m.ulps) if m else "" for m in found]


def higher_row(name, dtype):
    x = inputs.scattered(dtype, SLOW_SAMPLES)
    x = inputs.differentiable(name, x[(abs(x) > 1e-30) & (abs(x) < 1e3)])
    for order in (2, 3, 4):
        found = measure_nonlin(expectation(name, x, order, bound=Bound(1, 1)), name, order)
        yield figure(found.share, found.share_at, dtype)


def for_wide_types(title, headings, row):
    return [(f"{title}, {dtype}", headings, partial(row, dtype=dtype)) for dtype in SAMPLES]


HALF_HEADINGS = [
    heading for dtype in (FLOAT16, BFLOAT16) for heading in (dtype, "PyTorch", "slope", "PyTorch")
]
TABLES = {
    "values": for_wide_types(
        "Values: worst error in ULP",
        ["bound", "nonlin", "share of the bound", "PyTorch"],
        value_row,
    ),
    "slopes": for_wide_types(
        f"First derivatives: worst share of {promised('', 1)}", ["nonlin", "PyTorch"], slope_row
    ),
    "half": [("16-bit types: worst error in ULP, over all inputs", HALF_HEADINGS, half_row)],
    "higher": for_wide_types(
        "Higher derivatives: worst error in units of 1 ULP + 1 s",
        ["second", "third", "fourth"],
        higher_row,
    ),
}


def markdown(cells):
    return f"| {' | '.join(map(str, cells))} |"


def print_table(headings, rows):
    print(*map(markdown, [headings, ["---"] * len(headings), *rows]), sep="\n")


def update_table(title, rows):
    """Replace or add `rows` in the table under the heading `title`, which stays sorted."""

    def merged(match):
        lines = {
            line.split("`")[1]: line for line in [*match[2].splitlines(), *map(markdown, rows)]
        }
        return match[1] + "".join(f"{lines[name]}\n" for name in sorted(lines))

    table = re.compile(rf"(## {re.escape(title)}\n\n.*\n.*\n)((?:\| `.*\n)*)")
    for page in PAGES:
        page.write_text(table.sub(merged, page.read_text("utf-8")), "utf-8")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=nl.names(kind="elementwise"), metavar="name")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args()
    for kind in options.tables:
        for title, headings, row in TABLES[kind]:
            print(f"\n## {title}\n", flush=True)
            rows = [[f"`{name}`", *row(name)] for name in options.names]
            print_table(["function", *headings], rows)
            update_table(title, rows)


if __name__ == "__main__":
    main()
