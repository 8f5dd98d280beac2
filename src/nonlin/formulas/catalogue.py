"""Every built-in elementwise formula. Declaring one in `piecewise` or `smooth` adds it."""

from nonlin.expr.formula import Formula
from nonlin.formulas import piecewise, smooth

FORMULAS = {
    name: value
    for module in (piecewise, smooth)
    for name, value in vars(module).items()
    if isinstance(value, Formula) and not name.startswith("_")
}
