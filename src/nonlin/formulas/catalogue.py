"""Every built-in elementwise formula. Declaring one in `piecewise` or `smooth` adds it."""

from dataclasses import replace

from nonlin.expr.formula import Formula
from nonlin.formulas import piecewise, smooth

FORMULAS = {
    name: replace(value, well_conditioned=True)
    for module in (piecewise, smooth)
    for name, value in vars(module).items()
    if isinstance(value, Formula) and not name.startswith("_")
}
