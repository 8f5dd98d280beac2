"""The error bounds that the catalogue promises, in float32 and float64."""

from dataclasses import dataclass

_SELECTIONS = {"abs", "brelu", "hardshrink", "hardtanh", "jump_relu", "relu", "relu6", "threshold"}
_ULPS_AT_DEFAULTS = {"silu": 6, "mish": 6} | dict.fromkeys(
    ["elu", "exponential", "log", "log_sigmoid", "selu", "sigmoid", "softplus", "sqrt", "tanh"], 4
)


@dataclass(frozen=True)
class Bound:
    """An error of `ulps` ULPs of the result, plus `shifts` times s.

    s is how far the true result moves when the input moves by one ULP.
    """

    ulps: float
    shifts: float = 0

    def after_products(self, count: int) -> "Bound":
        """The bound after `count` products, which can double an error in ULPs, and each round."""
        return Bound(2 * self.ulps + count, 2 * self.shifts)

    def __str__(self) -> str:
        if not self.ulps:
            return "exact"
        return f"{self.ulps:g} ULP" + (f" + {self.shifts:g} s" if self.shifts else "")


VALUE, SLOPE = Bound(4, 2), Bound(16, 4)
FAST = 1e-6  # times max(1, |f|), for accuracy="fast"


def of_value(name: str, at_defaults: bool = True) -> Bound:
    """Return the bound on the value of a built-in elementwise function."""
    if name in _SELECTIONS:
        return Bound(0)
    if name == "serf":  # It adds up the errors of softplus and erf.
        return Bound(6, 2)
    return Bound(_ULPS_AT_DEFAULTS[name]) if at_defaults and name in _ULPS_AT_DEFAULTS else VALUE
