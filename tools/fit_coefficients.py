"""Fit every polynomial and table, and write the files of coefficients.

    python tools/fit_coefficients.py [approx/gelu_coefficients.py ...]

Each fit is minimax in the relative error of the function that uses it (Lawson's reweighted least
squares). Coefficients are rounded one at a time, and the rest refitted to absorb the rounding.
"""

import math
import subprocess
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mpmath import mp, mpf

mp.dps = 80
PACKAGE = Path(__file__).parents[1] / "src/nonlin"
ROUND = dict.fromkeys([16, 32], lambda c: float(np.float32(float(c)))) | {64: float}
EXP_TABLES = {
    16: {1: 3, 8: 1, 16: 1},
    32: {1: 5, 8: 2, 16: 2},
    64: {1: 10, 16: 5},
}  # entries: degree


@dataclass
class Problem:
    """Approximate `function`. An error in it, times `weight`, is the user's relative error."""

    comment: str
    function: Callable
    weight: Callable
    interval: tuple
    degrees: dict  # width: (numerator, denominator)
    crowd_low: bool = False  # for a long interval whose start is the hard part
    at_zero: float | None = None  # the value there, where it must be exact


class Fit(NamedTuple):
    numerator: tuple
    denominator: tuple
    error: float

    def __str__(self):
        return f"Fit({self.numerator}, {self.denominator}, error={self.error:.1e})"


def odd_correction(comment, f, end, degrees):
    """f(x) = x + x³·R(x²)."""
    return Problem(
        comment,
        lambda u: (f(mp.sqrt(u)) / mp.sqrt(u) - 1) / u,
        lambda u: u * mp.sqrt(u) / f(mp.sqrt(u)),
        (0, end**2),
        degrees,
    )


def correction(comment, f, interval, degrees):
    """f(x) = x + x²·R(x)."""
    return Problem(
        comment, lambda x: (f(x) - x) / x**2, lambda x: abs(x**2 / f(x)), interval, degrees
    )


def relative(comment, f, interval, degrees):
    return Problem(comment, f, lambda x: 1 / f(x), interval, degrees)


def exp_problem(entries, width, degree):
    reach = mp.ln2 / (2 * entries) * mpf("1.01")
    return Problem(
        "",
        lambda r: mp.expm1(r) / r,
        lambda r: abs(r) / mp.exp(r),
        (-reach, reach),
        {width: (degree, 0)},
    )


def normal_tail_problem(width):
    def ratio(t):
        return mp.ncdf(-t) * mp.exp(t * t / 2)

    root = ROUND[width](mp.sqrt(2 * mp.pi))  # the fit makes up for its rounding
    return Problem(
        "Φ(-t) = exp(-t²/2)/(√(2π)·t + R(t)), for t >= 0",
        lambda t: 1 / ratio(t) - root * t,
        ratio,
        (0, 39 if width == 64 else 14.5),
        {16: (2, 3), 32: (4, 4), 64: (10, 10)},
        crowd_low=True,
        at_zero=2,
    )


PROBLEMS = {
    "EXPM1": correction(
        "expm1(r) = r + r²·R(r), for |r| <= ln(2)/2",
        mp.expm1,
        (-mpf("0.347"), mpf("0.347")),
        {16: (2, 0), 32: (4, 0), 64: (10, 0)},
    ),
    "LOG1P": correction(
        "log1p(f) = f + f²·R(f), for √½ <= 1 + f <= √2",
        mp.log1p,
        (mp.sqrt(0.5) - 1, mp.sqrt(2) - 1),
        {16: (4, 0), 32: (7, 0), 64: (6, 6)},
    ),
    "LOG1P_UNIT": correction(
        "log1p(f) = f + f²·R(f), for 0 <= f <= 1",
        mp.log1p,
        (0, 1),
        {16: (1, 1), 32: (2, 2), 64: (5, 6)},
    ),
    "ERF": relative(
        "erf(x) = x·R(x²), for |x| <= 1",
        lambda u: mp.erf(mp.sqrt(u)) / mp.sqrt(u),
        (0, 1),
        {32: (6, 0), 64: (12, 0)},
    ),
    "SIN": odd_correction(
        "sin(r) = r + r³·R(r²), for |r| <= π/2", mp.sin, mpf("1.58"), {32: (3, 0), 64: (7, 0)}
    ),
    "ARCTAN": odd_correction(
        "arctan(x) = x + x³·R(x²), for |x| <= 1", mp.atan, 1, {32: (2, 3), 64: (5, 6)}
    ),
    "TANH": odd_correction(
        "tanh(r) = r + r³·R(r²), for |r| <= ln(2)/4",
        mp.tanh,
        mpf("0.1735"),
        {16: (0, 0), 32: (1, 0), 64: (5, 0)},
    ),
    "TANHSHRINK": relative(
        "x - tanh(x) = x³·R(x²), for |x| <= 2",
        lambda u: (1 - mp.tanh(mp.sqrt(u)) / mp.sqrt(u)) / u,
        (0, 4),
        {16: (1, 2), 32: (2, 2), 64: (4, 5)},
    ),
}


def reciprocal_root(comment, f, factor, power, end, degree):
    """factor(t)·f(t) = factor(t)/R(t)^power. Here the absolute error counts."""
    return Problem(
        comment,
        lambda t: f(t) ** (-1 / mpf(power)),
        lambda t: power * factor(t) * f(t) ** (1 + 1 / mpf(power)),
        (0, end),
        {32: (degree, 0)},
    )


FAST_PROBLEMS = {
    "NORMAL_TAIL": reciprocal_root(
        "t·Φ(-t) = t/R(t)¹⁶, for t >= 0", lambda t: mp.ncdf(-t), lambda t: t, 16, mpf("5.6"), 6
    ),
    "BUMP": reciprocal_root(
        "ln(1 + exp(-t)) = 1/R(t)², for t >= 0",
        lambda t: mp.log1p(mp.exp(-t)),
        lambda t: 1,
        2,
        16,
        8,
    ),
}


# gelu's tables, by the result's width and the number of entries: the degree, how often the
# polynomial is squared, the width of a piece, and where the table ends.
GELU_LAYOUTS = {
    (16, 8): (4, 2, 0.75, 5.5),
    (16, 32): (3, 1, 0.25, 6.375),
    (32, 8): (7, 1, 0.75, 5.375),
    (32, 32): (5, 1, 0.25, 6.125),
}
GELU_MINIMUM = mp.findroot(lambda t: mp.ncdf(-t) - t * mp.npdf(t), 0.75)


def gelu_slope_factor(t):
    return (mp.ncdf(-t) - t * mp.npdf(t)) / (GELU_MINIMUM - t)


GELU_FUNCTIONS = {
    "GELU_VALUE": ("The normal distribution function at -t", lambda t: mp.ncdf(-t)),
    "GELU_SLOPE": ("gelu's slope at -t, divided by GELU_MINIMUM - t", gelu_slope_factor),
}


def piece_problem(f, index, layout):
    degree, squarings, spacing, end = layout

    def root(r):
        return f(index * spacing + r) ** (1 / mpf(2**squarings))

    interval = (-spacing / 2 if index else 0, min(spacing / 2, end - index * spacing))
    exact = None if index else root(0)  # Then gelu halves a tiny x exactly.
    degrees = {32: (degree, 0)}
    return Problem(f"piece {index}", root, lambda r: 1 / root(r), interval, degrees, at_zero=exact)


def pieces(f, count, layout):
    _, squarings, spacing, end = layout
    used = math.ceil(end / spacing + 0.5)
    fits = [fit(piece_problem(f, index, layout), 32) for index in range(used)]
    text = "\n".join(" ".join(str(np.float32(c)) for c in found.numerator) for found in fits)
    text = "\n".join(textwrap.fill(line, 96, subsequent_indent="  ") for line in text.splitlines())
    degree = len(fits[0].numerator) - 1
    return f'Pieces({count}, {degree}, {squarings}, {spacing}, {end - 2**-10}, """\n{text}""")'


def sample(problem, count):
    low, high = problem.interval
    shares = [(1 - mp.cos(mp.pi * (i + 0.5) / count)) / 2 for i in range(count)]
    if problem.crowd_low:
        shares = [s / (1 + (high - low) / 4 * (1 - s)) for s in shares]
    points = [low + (high - low) * s for s in shares]
    return [(x, problem.function(x), problem.weight(x)) for x in points]


def evaluate(coefficients, top, x):
    numerator = mp.polyval(coefficients[top::-1], x)
    denominator = mp.polyval([*coefficients[:top:-1], 1], x)
    return numerator / denominator, denominator


def least_squares(columns, target):
    gram = mp.matrix([[mp.fdot(a, b) for b in columns] for a in columns])
    return list(mp.lu_solve(gram, [mp.fdot(a, target) for a in columns]))


def fit(problem, width):
    top, bottom = problem.degrees[width]
    size = top + 1 + bottom
    points = sample(problem, 8 * size + 16)
    basis = [[x**k for x, _, _ in points] for k in range(top + 1)]
    basis += [[-y * x**k for x, y, _ in points] for k in range(1, bottom + 1)]
    emphasis, denominators = [mpf(1)] * len(points), [mpf(1)] * len(points)
    fixed = {}
    # Low powers weigh most, so they are rounded while most freedom is left.
    for index in sorted(range(size), key=lambda i: i if i <= top else i - top):
        free = [i for i in range(size) if i not in fixed]
        for step in range(4 if fixed else 25):
            scales = [
                mp.sqrt(e) * w / q
                for e, (_, _, w), q in zip(emphasis, points, denominators, strict=True)
            ]
            target = [
                s * (points[j][1] - sum(c * basis[i][j] for i, c in fixed.items()))
                for j, s in enumerate(scales)
            ]
            columns = [[s * b for s, b in zip(scales, basis[i], strict=True)] for i in free]
            found = {**fixed, **dict(zip(free, least_squares(columns, target), strict=True))}
            coefficients = [found[i] for i in range(size)]
            values, denominators = zip(
                *(evaluate(coefficients, top, x) for x, _, _ in points), strict=True
            )
            if fixed or step > 3:
                errors = [abs(v - y) * w for v, (_, y, w) in zip(values, points, strict=True)]
                worst = max(errors)
                emphasis = [e * (d / worst + 0.05) for e, d in zip(emphasis, errors, strict=True)]
        pinned = index == 0 and problem.at_zero is not None
        fixed[index] = ROUND[width](problem.at_zero if pinned else coefficients[index])
    rounded = [fixed[i] for i in range(size)]
    error = max(abs(evaluate(rounded, top, x)[0] - y) * w for x, y, w in sample(problem, 1000))
    denominator = (1.0, *rounded[top + 1 :]) if bottom else ()
    print(f"{problem.comment or 'exp':52} float{width} {float(error):.1e}", file=sys.stderr)
    return Fit(tuple(rounded[: top + 1]), denominator, float(f"{float(error):.1e}"))


def source():
    yield '"""Written by tools/fit_coefficients.py. Keys are the widths of the results."""\n'
    yield "from nonlin.approx.rational import Fit\n"
    for name, problem in PROBLEMS.items():
        fits = "".join(f"{width}: {fit(problem, width)}," for width in problem.degrees)
        yield f"# {problem.comment}\n{name} = {{{fits}}}\n"
    yield f"# {normal_tail_problem(32).comment}\nNORMAL_TAIL = {{"
    yield from (f"{width}: {fit(normal_tail_problem(width), width)}," for width in ROUND)
    yield "}\n"
    yield "# exp(r) = 1 + r·R(r), for |r| <= ln(2)/2n, by width and n\nEXP = {"
    for width, tables in EXP_TABLES.items():
        for entries, degree in tables.items():
            yield f"({width}, {entries}): {fit(exp_problem(entries, width, degree), width)},"
    yield "}\n\n# Sixteenths of an octave"
    yield f"POWERS_OF_TWO = {tuple(float(mpf(2) ** (mpf(i) / 16)) for i in range(16))}\n"
    with mp.workprec(1400):
        yield "# These three times 2^FIXED_POINT\nFIXED_POINT = 1280"
        for name, value in (("LN2", mp.ln2), ("PI", mp.pi), ("TURNS", 1 / (2 * mp.pi))):
            digits = f"{int(mp.ldexp(value, 1280)):x}"
            lines = "\n".join(repr(digits[i : i + 81]) for i in range(0, len(digits), 81))
            yield f"{name} = int({lines}, 16)"


def fast_source():
    yield '"""Written by tools/fit_coefficients.py. Coefficients from the constant term up."""\n'
    for name, problem in FAST_PROBLEMS.items():
        found = fit(problem, 32)
        yield f"# {problem.comment}, within {found.error:.1e}\n{name} = {found.numerator}\n"


def gelu_source():
    yield '"""Written by tools/fit_coefficients.py. Keys are a width and a count of pieces."""\n'
    yield "from nonlin.approx.pieces import Pieces\n"
    yield f"# gelu is lowest at minus this\nGELU_MINIMUM = {float(GELU_MINIMUM)}\n"
    for name, (comment, f) in GELU_FUNCTIONS.items():
        yield f"# {comment}\n{name} = {{"
        yield from (f"{key}: {pieces(f, key[1], way)}," for key, way in GELU_LAYOUTS.items())
        yield "}\n"


FILES = {
    "approx/coefficients.py": source,
    "approx/gelu_coefficients.py": gelu_source,
    "formulas/fast_coefficients.py": fast_source,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or FILES:
        (PACKAGE / name).write_text("\n".join(FILES[name]()) + "\n", "utf-8")
        subprocess.run([sys.executable, "-m", "ruff", "format", PACKAGE / name], check=True)
