# Written by tools/write_stub.py.
from collections.abc import Callable
from typing import Any, Generic, ParamSpec

from nonlin.functions.activation import Activation
from nonlin.functions.gates import Glu
from nonlin.functions.maxout import Maxout
from nonlin.functions.segments import SegmentSoftmax, SequenceSoftmax

_P = ParamSpec("_P")

class _Typed(Activation, Generic[_P]):
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> Any: ...

def _activation(signature: Callable[_P, Any]) -> _Typed[_P]: ...
@_activation
def abs(x: Any, /, *, out: Any = None) -> Any:
    """The absolute value: |x|. The slope at 0 is 0."""

@_activation
def brelu(x: Any, /, max_val: Any = 24.0, *, out: Any = None) -> Any:
    """The bounded rectifier: x clipped to [0, max_val]. The slope at both ends is 0."""

@_activation
def celu(x: Any, /, alpha: Any = 1.0, *, out: Any = None) -> Any:
    """elu with a continuous slope: x if x > 0, else alpha·(exp(x/alpha) - 1)."""

@_activation
def cross_entropy(
    logits: Any,
    labels: Any,
    /,
    axis: Any = -1,
    label_smoothing: Any = 0.0,
    ignore_index: Any = -100,
    *,
    out: Any = None,
) -> Any:
    """−ln softmax(logits)[label], for each row. The result has no class axis."""

@_activation
def elu(x: Any, /, alpha: Any = 1.0, *, out: Any = None) -> Any:
    """The exponential linear unit: x if x > 0, else alpha·(eˣ - 1). The slope at 0 is alpha."""

@_activation
def entmax15(
    x: Any,
    /,
    axis: Any = -1,
    where: Any = None,
    scale: Any = 1.0,
    bias: Any = None,
    causal: Any = False,
    *,
    out: Any = None,
) -> Any:
    """1.5-entmax: max(scale·x / 2 − τ, 0)², along an axis."""

@_activation
def exponential(x: Any, /, *, out: Any = None) -> Any:
    """The exponential function: eˣ."""

@_activation
def geglu(gate: Any, up: Any, /, *, out: Any = None) -> Any:
    """A gated unit: gelu(gate)·up."""

@_activation
def gelu(x: Any, /, *, out: Any = None) -> Any:
    """The Gaussian error linear unit: x·Φ(x)."""

@_activation
def gelu_tanh(x: Any, /, *, out: Any = None) -> Any:
    """gelu's tanh approximation: x·σ(2√(2/π)·(x + 0.044715x³))."""

glu: Glu

@_activation
def golu(x: Any, /, *, out: Any = None) -> Any:
    """The Gompertz linear unit: x·exp(-e⁻ˣ)."""

@_activation
def hardshrink(x: Any, /, lambd: Any = 0.5, *, out: Any = None) -> Any:
    """Hard shrinkage: x if |x| > lambd, else 0. The slope at ±lambd is 0."""

@_activation
def hardsigmoid(
    x: Any, /, alpha: Any = 0.16666666666666666, beta: Any = 0.5, *, out: Any = None
) -> Any:
    """A ramp: alpha·x + beta clipped to [0, 1]. The slope at both ends is 0."""

@_activation
def hardswish(x: Any, /, *, out: Any = None) -> Any:
    """A piecewise swish: x·hardsigmoid(x). The slope is 0 at -3 and 1 at 3."""

@_activation
def hardtanh(x: Any, /, min_val: Any = -1.0, max_val: Any = 1.0, *, out: Any = None) -> Any:
    """The hard tangent: x clipped to [min_val, max_val]. The slope at both ends is 0."""

@_activation
def jump_relu(x: Any, /, threshold: Any = 0.001, bandwidth: Any = 0.001, *, out: Any = None) -> Any:
    """A rectifier with a learnable jump: x if x > threshold, else 0. The slope at the jump is 0."""

@_activation
def l2_normalize(x: Any, /, eps: Any = 1e-12, axis: Any = -1, *, out: Any = None) -> Any:
    """Scaling to unit length: x / max(‖x‖₂, eps), along an axis."""

@_activation
def layer_norm(
    x: Any,
    /,
    weight: Any = 1.0,
    bias: Any = 0.0,
    eps: Any = 1e-05,
    axis: Any = -1,
    *,
    out: Any = None,
) -> Any:
    """Layer normalisation: weight·(x − mean) / √(variance + eps) + bias, along an axis."""

@_activation
def leaky_relu(x: Any, /, negative_slope: Any = 0.01, *, out: Any = None) -> Any:
    """The leaky rectifier: x if x > 0, else negative_slope·x. The slope at 0 is negative_slope."""

@_activation
def linear(x: Any, /, a: Any = 1.0, b: Any = 0.0, *, out: Any = None) -> Any:
    """A straight line: a·x + b."""

@_activation
def log(x: Any, /, *, out: Any = None) -> Any:
    """The natural logarithm: ln x."""

@_activation
def log1mexp(x: Any, /, *, out: Any = None) -> Any:
    """The logarithm of a complementary probability: ln(1 - e⁻ˣ), for x >= 0."""

@_activation
def log_sigmoid(x: Any, /, *, out: Any = None) -> Any:
    """The logarithm of the logistic function: ln σ(x)."""

@_activation
def log_softmax(
    x: Any,
    /,
    axis: Any = -1,
    where: Any = None,
    scale: Any = 1.0,
    bias: Any = None,
    causal: Any = False,
    *,
    out: Any = None,
) -> Any:
    """scale·x − ln Σ exp(scale·x), along an axis."""

@_activation
def logsumexp(
    x: Any,
    /,
    axis: Any = -1,
    where: Any = None,
    keepdims: Any = False,
    scale: Any = 1.0,
    bias: Any = None,
    causal: Any = False,
    *,
    out: Any = None,
) -> Any:
    """ln Σ exp(scale·x), along an axis, which the result loses."""

maxout: Maxout

@_activation
def mish(x: Any, /, *, out: Any = None) -> Any:
    """The mish unit: x·tanh(softplus x)."""

@_activation
def quick_gelu(x: Any, /, *, out: Any = None) -> Any:
    """gelu's sigmoid approximation: x·σ(1.702x)."""

@_activation
def reciprocal(x: Any, /, *, out: Any = None) -> Any:
    """The reciprocal: 1/x."""

@_activation
def reglu(gate: Any, up: Any, /, *, out: Any = None) -> Any:
    """A gated unit: relu(gate)·up."""

@_activation
def relu(x: Any, /, *, out: Any = None) -> Any:
    """The rectifier: max(x, 0). The slope at 0 is 0."""

@_activation
def relu6(x: Any, /, *, out: Any = None) -> Any:
    """The rectifier capped at 6: x clipped to [0, 6]. The slope at both ends is 0."""

@_activation
def rms_norm(
    x: Any, /, weight: Any = 1.0, eps: Any = 1e-06, axis: Any = -1, *, out: Any = None
) -> Any:
    """Root-mean-square normalisation: weight·x / √(mean(x²) + eps), along an axis."""

segment_softmax: SegmentSoftmax

@_activation
def selu(
    x: Any, /, alpha: Any = 1.6732632423543772, scale: Any = 1.0507009873554805, *, out: Any = None
) -> Any:
    """The self-normalising unit: scale·elu(x, alpha). The slope at 0 is scale·alpha."""

sequence_softmax: SequenceSoftmax

@_activation
def serf(x: Any, /, *, out: Any = None) -> Any:
    """The softplus error function unit: x·erf(softplus x)."""

@_activation
def sigmoid(x: Any, /, *, out: Any = None) -> Any:
    """The logistic function: σ(x) = 1/(1 + e⁻ˣ)."""

@_activation
def silu(x: Any, /, beta: Any = 1.0, *, out: Any = None) -> Any:
    """The sigmoid linear unit, or swish: x·σ(beta·x)."""

@_activation
def softmax(
    x: Any,
    /,
    axis: Any = -1,
    where: Any = None,
    scale: Any = 1.0,
    bias: Any = None,
    causal: Any = False,
    *,
    out: Any = None,
) -> Any:
    """exp(scale·x) / Σ exp(scale·x), along an axis."""

@_activation
def softplus(x: Any, /, beta: Any = 1.0, *, out: Any = None) -> Any:
    """A smooth rectifier: ln(1 + exp(beta·x))/beta."""

@_activation
def softshrink(x: Any, /, lambd: Any = 0.5, *, out: Any = None) -> Any:
    """Soft shrinkage: sign(x)·max(|x| - lambd, 0). The slope at ±lambd is 0."""

@_activation
def softsign(x: Any, /, *, out: Any = None) -> Any:
    """An algebraic sigmoid: x/(1 + |x|)."""

@_activation
def sparse_plus(x: Any, /, *, out: Any = None) -> Any:
    """A piecewise softplus: 0 below -1, x above 1, and (x + 1)²/4 between."""

@_activation
def sparse_sigmoid(x: Any, /, *, out: Any = None) -> Any:
    """The slope of sparse_plus: (x + 1)/2 clipped to [0, 1]. Its own slope at both ends is 0."""

@_activation
def sparsemax(
    x: Any,
    /,
    axis: Any = -1,
    where: Any = None,
    scale: Any = 1.0,
    bias: Any = None,
    causal: Any = False,
    *,
    out: Any = None,
) -> Any:
    """The nearest probabilities: max(scale·x − τ, 0), along an axis."""

@_activation
def sqrt(x: Any, /, *, out: Any = None) -> Any:
    """The square root: √x."""

@_activation
def square(x: Any, /, *, out: Any = None) -> Any:
    """The square: x²."""

@_activation
def squared_relu(x: Any, /, *, out: Any = None) -> Any:
    """The square of the rectifier: max(x, 0)²."""

@_activation
def squareplus(x: Any, /, b: Any = 4.0, *, out: Any = None) -> Any:
    """An algebraic rectifier: (x + √(x² + b))/2."""

@_activation
def stanh(x: Any, /, a: Any = 1.7159, b: Any = 0.6666666666666666, *, out: Any = None) -> Any:
    """The scaled hyperbolic tangent: a·tanh(b·x)."""

@_activation
def star_relu(x: Any, /, scale: Any = 0.8944, shift: Any = -0.4472, *, out: Any = None) -> Any:
    """A scaled and shifted squared_relu: scale·max(x, 0)² + shift."""

@_activation
def swiglu(gate: Any, up: Any, /, beta: Any = 1.0, *, out: Any = None) -> Any:
    """A gated unit: silu(gate)·up."""

@_activation
def tanh(x: Any, /, *, out: Any = None) -> Any:
    """The hyperbolic tangent: (eˣ - e⁻ˣ)/(eˣ + e⁻ˣ)."""

@_activation
def tanhshrink(x: Any, /, *, out: Any = None) -> Any:
    """What the hyperbolic tangent takes away: x - tanh x."""

@_activation
def telu(x: Any, /, *, out: Any = None) -> Any:
    """The hyperbolic tangent exponential linear unit: x·tanh(eˣ)."""

@_activation
def threshold(x: Any, /, threshold: Any = 1.0, value: Any = 0.0, *, out: Any = None) -> Any:
    """A step to a constant: x if x > threshold, else value. The slope at the threshold is 0."""

@_activation
def xielu(
    x: Any, /, alpha_p: Any = 0.8, alpha_n: Any = 0.8, beta: Any = 0.5, *, out: Any = None
) -> Any:
    """The integral of elu: alpha_p·x² + beta·x if x > 0, else alpha_n·(eˣ - 1 - x) + beta·x."""
