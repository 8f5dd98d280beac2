"""Every built-in function, by its name. tools/write_stub.py gives editors their signatures."""

from nonlin.formulas.norms import NORMS
from nonlin.functions.activation import Activation
from nonlin.functions.gates import GATES
from nonlin.functions.losses import CROSS_ENTROPY
from nonlin.functions.maxout import Maxout
from nonlin.functions.registry import get, names, register_built_in
from nonlin.functions.segments import SEGMENT_SOFTMAXES
from nonlin.functions.softmax import SOFTMAXES
from nonlin.pickling import recipe

_NORMS = [Activation(formula, recipe("built-in", formula.name)) for formula in NORMS]

for _function in (
    *SOFTMAXES.values(),
    CROSS_ENTROPY,
    *_NORMS,
    *SEGMENT_SOFTMAXES,
    *GATES,
    Maxout(),
):
    register_built_in(_function)

__all__ = list(names())
globals().update({name: get(name) for name in __all__})
