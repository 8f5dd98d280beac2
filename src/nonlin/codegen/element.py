"""How one number is stored in memory."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np

# NumPy has no bfloat16 of its own. Arrays from libraries that do are viewed as this.
BFLOAT16_BITS = np.dtype([("bfloat16", np.uint16)])


class Element(NamedTuple):
    kind: str  # "float", "bfloat", "int", "uint" or "bool"
    bits: int
    swapped: bool = False  # in the other byte order

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        return self.kind in ("float", "bfloat")

    @property
    def working_width(self) -> int:
        """The width of the floats that a result of this type is computed in."""
        return max(self.bits, 32)


@cache
def element_of(dtype: np.dtype[Any]) -> Element | None:
    """None for a dtype that kernels cannot read."""
    if dtype.name == "bfloat16" or dtype == BFLOAT16_BITS:
        return Element("bfloat", 16, not dtype.isnative)
    kind = {"f": "float", "i": "int", "u": "uint", "b": "bool"}.get(dtype.kind)
    if kind is None or dtype.itemsize > 8 or (kind == "float" and dtype.itemsize < 2):
        return None
    return Element(kind, 8 * dtype.itemsize, not dtype.isnative)
