"""The norms as functions. Their formulas are in `formulas/norms.py`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nonlin.formulas import norms
from nonlin.functions.activation import Activation
from nonlin.functions.family import Member, Single
from nonlin.pickling import recipe


class _Norm(Single):
    """A norm takes None for a weight or a bias that it should not have, as PyTorch's do."""

    def select(self, inputs: Sequence[Any], options: Mapping[str, Any]) -> Member:
        absent = {name for name in ("weight", "bias") if options.get(name, 0) is None}
        return super().select(inputs, {name: options[name] for name in options.keys() - absent})


NORMS = [Activation(_Norm(formula), recipe("built-in", formula.name)) for formula in norms.NORMS]
