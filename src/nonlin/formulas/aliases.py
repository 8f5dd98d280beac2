"""Other libraries' names, parameters and defaults, as one table.

A prefix selects a library's definition of a function. The formula that computes it is still the
catalogue's, so it has nonlin's accuracy.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

from nonlin.expr.formula import Formula
from nonlin.formulas import foreign

REQUIRED = object()


@dataclass(frozen=True)
class Choice:
    """A parameter whose value picks the function. The first option is its default."""

    parameter: str
    options: Mapping[str, str]


class Alias:
    """What a name means: a function, and `their_parameter=(our parameter, their default)`."""

    def __init__(self, target: str | Formula | Choice, **parameters: tuple[str, object]) -> None:
        self.target = target
        self.parameters = parameters

    @property
    def defaults(self) -> dict[str, object]:
        """Every parameter that the library knows, in its own spelling."""
        defaults = {theirs: default for theirs, (_, default) in self.parameters.items()}
        if isinstance(self.target, Choice):
            defaults[self.target.parameter] = next(iter(self.target.options))
        return defaults


UNPREFIXED = {
    "": "linear",
    "exp": "exponential",
    "identity": "linear",
    "prelu": "leaky_relu",
    "softrelu": "softplus",
    "swish": "silu",
}
_UNPREFIXED_DEFAULTS = {"prelu": {"negative_slope": 0.25}}

LIBRARIES: dict[str, dict[str, Alias]] = {
    "paddle": {
        "": Alias("linear"),
        "abs": Alias("abs"),
        "brelu": Alias("brelu"),
        "exponential": Alias("exponential"),
        "linear": Alias("linear"),
        "log": Alias("log"),
        "reciprocal": Alias("reciprocal"),
        "relu": Alias("relu"),
        "sequence_softmax": Alias("sequence_softmax"),
        "sigmoid": Alias("sigmoid"),
        "softmax": Alias("softmax", axis=("axis", -1)),
        "softrelu": Alias("softplus"),
        "softsign": Alias("softsign"),
        "sqrt": Alias("sqrt"),
        "square": Alias("square"),
        "stanh": Alias("stanh"),
        "tanh": Alias("tanh"),
    },
    "acl": {
        "abs": Alias("abs"),
        "brelu": Alias("brelu", a=("max_val", REQUIRED)),
        "elu": Alias("elu", a=("alpha", REQUIRED)),
        "gelu": Alias("gelu"),
        "hard_swish": Alias("hardswish"),
        "identity": Alias("linear"),
        "linear": Alias("linear", a=("a", REQUIRED), b=("b", REQUIRED)),
        "logistic": Alias("sigmoid"),
        "lrelu": Alias("leaky_relu", a=("negative_slope", REQUIRED)),
        "lu_brelu": Alias("hardtanh", a=("max_val", REQUIRED), b=("min_val", REQUIRED)),
        "relu": Alias("relu"),
        "sqrt": Alias("sqrt"),
        "square": Alias("square"),
        "srelu": Alias("softplus"),
        "swish": Alias("silu", a=("beta", REQUIRED)),
        "tanh": Alias("stanh", a=("a", REQUIRED), b=("b", REQUIRED)),
    },
    "smaug": {
        "elu": Alias("elu", alpha=("alpha", 0.1)),
        "hard_tanh": Alias("hardtanh", min=("min_val", -1.0), max=("max_val", 1.0)),
        "lrelu": Alias("leaky_relu", slope=("negative_slope", 0.2)),
        "relu": Alias("relu"),
        "selu": Alias("selu", alpha=("alpha", 1.6733), lambda_=("scale", 1.0507)),
        "sigmoid": Alias("sigmoid"),
        "softmax": Alias("softmax", axis=("axis", -1)),
        "tanh": Alias("tanh"),
    },
    "bigdl": {
        "Clamp": Alias("hardtanh", min=("min_val", REQUIRED), max=("max_val", REQUIRED)),
        "HardTanh": Alias("hardtanh", minValue=("min_val", -1.0), maxValue=("max_val", 1.0)),
        "ReLU6": Alias("relu6"),
    },
    "onnx": {
        "Abs": Alias("abs"),
        "Celu": Alias("celu", alpha=("alpha", 1.0)),
        "Clip": Alias(foreign.clip, min=("min_val", -inf), max=("max_val", inf)),
        "Elu": Alias("elu", alpha=("alpha", 1.0)),
        "Exp": Alias("exponential"),
        "Gelu": Alias(Choice("approximate", {"none": "gelu", "tanh": "gelu_tanh"})),
        "HardSigmoid": Alias("hardsigmoid", alpha=("alpha", 0.2), beta=("beta", 0.5)),
        "HardSwish": Alias("hardswish"),
        "Identity": Alias("linear"),
        "LeakyRelu": Alias("leaky_relu", alpha=("negative_slope", 0.01)),
        "Log": Alias("log"),
        "LogSoftmax": Alias("log_softmax", axis=("axis", -1)),
        "Mish": Alias("mish"),
        "PRelu": Alias("leaky_relu", slope=("negative_slope", REQUIRED)),
        "Reciprocal": Alias("reciprocal"),
        "Relu": Alias("relu"),
        "Selu": Alias(
            "selu", alpha=("alpha", 1.6732631921768188), gamma=("scale", 1.0507010221481323)
        ),
        "Shrink": Alias(foreign.shrink, lambd=("lambd", 0.5), bias=("bias", 0.0)),
        "Sigmoid": Alias("sigmoid"),
        "Softmax": Alias("softmax", axis=("axis", -1)),
        "Softplus": Alias("softplus"),
        "Softsign": Alias("softsign"),
        "Sqrt": Alias("sqrt"),
        "SwiGLU": Alias("swiglu", alpha=("beta", 1.0)),
        "Swish": Alias("silu", alpha=("beta", 1.0)),
        "Tanh": Alias("tanh"),
        "ThresholdedRelu": Alias("threshold", alpha=("threshold", 1.0)),
    },
    "hf": {
        "gelu": Alias("gelu"),
        "gelu_10": Alias(foreign.gelu_10),
        "gelu_accurate": Alias("gelu_tanh"),
        "gelu_fast": Alias("gelu_tanh"),
        "gelu_new": Alias("gelu_tanh"),
        "gelu_python": Alias("gelu"),
        "gelu_python_tanh": Alias("gelu_tanh"),
        "gelu_pytorch_tanh": Alias("gelu_tanh"),
        "laplace": Alias(foreign.laplace, mu=("mu", 0.707107), sigma=("sigma", 0.282095)),
        "prelu": Alias("leaky_relu", init=("negative_slope", 0.25)),
        "quick_gelu": Alias("quick_gelu"),
        "relu2": Alias("squared_relu"),
        "sqrtsoftplus": Alias(foreign.sqrt_softplus),
        "swish": Alias("silu"),
    },
}


def spellings() -> list[str]:
    """Every listed name, as "library:name"."""
    return [f"{library}:{name}" for library, names in LIBRARIES.items() for name in names]


def resolve(
    library: str, name: str, given: Mapping[str, object]
) -> tuple[str | Formula, dict[str, object]]:
    """The function and the parameter values that `library` means by `name(**given)`.

    Letter case is ignored throughout. A name that is not listed is the catalogue's own.
    """
    label = f"{library}:{name}"
    library, name, values = library.lower(), name.lower(), _in_lower_case(label, given)
    if library not in LIBRARIES:
        raise ValueError(f"unknown library in {label!r}; the prefixes are {', '.join(LIBRARIES)}")
    if library == "bigdl" and values.pop("inplace", False):
        raise ValueError(f"{label} takes no inplace=True: to work in place, call it with out=x")
    for listed, alias in LIBRARIES[library].items():
        if listed.lower() == name:
            return _translate(label, alias, _bind(label, alias.defaults, values))
    return unprefixed(name, values)


def unprefixed(name: str, given: Mapping[str, object]) -> tuple[str, dict[str, object]]:
    """The catalogue's name and the parameter values for a name in any letter case."""
    name = name.lower()
    return UNPREFIXED.get(name, name), {**_UNPREFIXED_DEFAULTS.get(name, {}), **given}


def _in_lower_case(label: str, given: Mapping[str, object]) -> dict[str, object]:
    values = {parameter.lower(): value for parameter, value in given.items()}
    if len(values) < len(given):
        raise TypeError(f"{label} got one parameter in two letter cases, among {', '.join(given)}")
    return values


def _bind(label: str, defaults: dict[str, object], given: dict[str, object]) -> dict[str, object]:
    if unknown := sorted(given.keys() - map(str.lower, defaults)):
        takes = ", ".join(defaults) or "none"
        raise TypeError(f"{label} has no parameter {unknown[0]!r}; it takes {takes}")
    values = {theirs: given.get(theirs.lower(), default) for theirs, default in defaults.items()}
    if missing := [repr(theirs) for theirs, value in values.items() if value is REQUIRED]:
        raise TypeError(f"{label} needs a value for {' and '.join(missing)}")
    return values


def _translate(
    label: str, alias: Alias, values: dict[str, object]
) -> tuple[str | Formula, dict[str, object]]:
    target = alias.target
    if isinstance(target, Choice):
        target = _choose(label, target, values[target.parameter])
    return target, {ours: values[theirs] for theirs, (ours, _) in alias.parameters.items()}


def _choose(label: str, choice: Choice, value: object) -> str:
    option = value.decode() if isinstance(value, bytes) else str(value)  # ONNX stores bytes
    if option.lower() not in choice.options:
        options = " or ".join(map(repr, choice.options))
        raise ValueError(f"{choice.parameter} of {label} must be {options}, not {value!r}")
    return choice.options[option.lower()]
