"""Every built-in function, by its name. tools/write_stub.py gives editors their signatures."""

from nonlin.functions.gates import GATES
from nonlin.functions.registry import get, names, register
from nonlin.functions.segments import SEGMENT_SOFTMAXES
from nonlin.functions.softmax import SOFTMAXES

for _function in (*SOFTMAXES, *SEGMENT_SOFTMAXES, *GATES):
    register(_function)

__all__ = list(names())
globals().update({name: get(name) for name in __all__})
