"""Gated units: an activation of one input, times another."""

from nonlin.expr import ops
from nonlin.expr.formula import Formula
from nonlin.expr.signature import Signature


def gated(act: Formula, name: str) -> Formula:
    defaults = act.signature.defaults
    if len(act.signature.inputs) > 1 or {"gate", "up"} & defaults.keys():
        raise TypeError(f"{act.name} cannot gate: it needs one input, and no parameter gate or up")
    signature = Signature(name, ("gate", "up"), defaults)
    gate, up, *parameters = signature.leaves
    body = ops.keep_nan(ops.chain(up, act.apply([gate, *parameters])), [gate, up])
    return Formula(signature, body, f"A gated unit: {act.name}(gate)·up.", requires=act.requires)
