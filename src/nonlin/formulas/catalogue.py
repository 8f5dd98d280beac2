"""Every built-in elementwise formula. Declaring one in `piecewise` or `smooth` adds it."""

from dataclasses import replace

from nonlin import bounds
from nonlin.expr.formula import Formula
from nonlin.formulas import piecewise, smooth

# These magnify the error of an inner function, so a 16-bit result needs float32's approximations.
_CANCELLING = ("golu", "xielu")

_SYMBOLS = {"σ(": "σ is the logistic function.", "Φ": "Φ is the normal distribution function."}
_BROADCAST = "Each parameter is a number, or an array that broadcasts to the shape of `x`."

_DOCSTRING = """{description}

Args:
    x: An array, a tensor or a number.{parameters}
    out: An array for the result, which may be `x`.

Returns:
    An array with the shape and dtype of `x`. In float32 and float64 the error bound is {value}
    at the defaults, and {slope} for the slope, where s is how far the true result moves when
    `x` moves by one ULP.

Example:
    >>> x = np.linspace(0.5, 2, 4)
    >>> y, slope = nl.{name}(x), nl.{name}.grad(x)
    >>> dx = nl.{name}.backward(x, np.ones_like(y))"""


def _documented(formula: Formula) -> str:
    """The formula's own docstring, with the sections that all built-ins share."""
    description, _, parameters = formula.doc.partition("\n\nArgs:")
    notes = [note for symbol, note in _SYMBOLS.items() if symbol in description]
    return _DOCSTRING.format(
        description="\n\n".join([description, *notes, *([_BROADCAST] if parameters else [])]),
        parameters=parameters,
        name=formula.name,
        value=bounds.of_value(formula.name),
        slope=bounds.SLOPE,
    )


FORMULAS = {
    name: replace(value, doc=_documented(value), well_conditioned=name not in _CANCELLING)
    for module in (piecewise, smooth)
    for name, value in vars(module).items()
    if isinstance(value, Formula) and not name.startswith("_")
}
