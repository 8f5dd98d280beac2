"""What the right answers are, worked out without nonlin.

    expected = expectation("gelu", x, order=1)
    expected.check(nl.gelu.grad(x))

`textbook` holds the definitions in mpmath, `reference` their fast stand-ins, `bounds` the promised
errors and the checker, and `inputs` the points to check at.
"""

from tests.oracle import reference, textbook
from tests.oracle.bounds import Expectation, promised


def expectation(name, x, order=0, *, dy=None, bound=None, **parameters):
    """What a catalogue function's derivative of this order, times dy, must be at a 1-d array."""
    oracle = (reference if order < 2 else textbook).function(name, order, **parameters)
    bound = bound or promised(name, order, at_defaults=not parameters)
    return Expectation(oracle, x, bound, factor=dy, jumps=order > 0)
