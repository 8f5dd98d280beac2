"""Other libraries' names mean what they mean there."""

import numpy as np
import onnx
import pytest
from scipy import special

import nonlin as nl
from nonlin.formulas.aliases import LIBRARIES, REQUIRED, UNPREFIXED, resolve, spellings
from tests.oracle import expectation
from tests.oracle.bounds import SLOPE, Expectation

X = np.array([-30, -3, -0.75, -0.25, 0, 0.25, 0.75, 3, 8, 30], np.float32)

# A spelling and its parameters, then the same function in the catalogue's words.
MEANINGS = [
    ("", {}, "linear", {}),
    ("identity", {}, "linear", {}),
    ("softrelu", {}, "softplus", {}),
    ("paddle:", {}, "linear", {}),
    ("paddle:brelu", {}, "brelu", {"max_val": 24}),
    ("paddle:softrelu", {}, "softplus", {}),
    ("paddle:stanh", {}, "stanh", {"a": 1.7159, "b": 2 / 3}),
    ("acl:brelu", {"a": 2}, "brelu", {"max_val": 2}),
    ("acl:elu", {"a": 0.5}, "elu", {"alpha": 0.5}),
    ("acl:hard_swish", {}, "hardswish", {}),
    ("acl:linear", {"a": 2, "b": 3}, "linear", {"a": 2, "b": 3}),
    ("acl:logistic", {}, "sigmoid", {}),
    ("acl:lrelu", {"a": 0.5}, "leaky_relu", {"negative_slope": 0.5}),
    ("acl:lu_brelu", {"a": 6, "b": -1}, "hardtanh", {"min_val": -1, "max_val": 6}),
    ("acl:srelu", {}, "softplus", {}),
    ("acl:swish", {"a": 2}, "silu", {"beta": 2}),
    ("acl:tanh", {"a": 2, "b": 0.5}, "stanh", {"a": 2, "b": 0.5}),
    ("smaug:elu", {}, "elu", {"alpha": 0.1}),
    ("smaug:hard_tanh", {"min": 0}, "hardtanh", {"min_val": 0, "max_val": 1}),
    ("smaug:lrelu", {}, "leaky_relu", {"negative_slope": 0.2}),
    ("smaug:selu", {}, "selu", {"alpha": 1.6733, "scale": 1.0507}),
    ("smaug:selu", {"lambda_": 2}, "selu", {"alpha": 1.6733, "scale": 2}),
    ("bigdl:Clamp", {"min": -2, "max": 5}, "hardtanh", {"min_val": -2, "max_val": 5}),
    ("bigdl:HardTanh", {"maxValue": 2}, "hardtanh", {"min_val": -1, "max_val": 2}),
    ("BigDL:hardtanh", {"MINVALUE": 0}, "hardtanh", {"min_val": 0, "max_val": 1}),
    ("bigdl:ReLU6", {"inplace": False}, "relu6", {}),
    ("onnx:Gelu", {}, "gelu", {}),
    ("onnx:Gelu", {"approximate": "tanh"}, "gelu_tanh", {}),
    ("onnx:HardSigmoid", {}, "hardsigmoid", {"alpha": 0.2}),
    ("hf:gelu_accurate", {}, "gelu_tanh", {}),
    ("hf:gelu_fast", {}, "gelu_tanh", {}),
    ("hf:gelu_new", {}, "gelu_tanh", {}),
    ("hf:gelu_python", {}, "gelu", {}),
    ("hf:gelu_pytorch_tanh", {}, "gelu_tanh", {}),
    ("hf:prelu", {}, "leaky_relu", {"negative_slope": 0.25}),
    ("hf:relu2", {}, "squared_relu", {}),
    ("HF:Swish", {}, "silu", {}),
    ("hf:mish", {}, "mish", {}),
    ("acl:CELU", {"Alpha": 2}, "celu", {"alpha": 2}),
]


@pytest.mark.parametrize(("spelling", "given", "name", "parameters"), MEANINGS)
def test_meaning(spelling, given, name, parameters):
    expectation(name, X, **parameters).check(nl.get(spelling, **given)(X))


@pytest.mark.parametrize("spelling", spellings())
def test_every_spelling_can_be_had(spelling):
    library, name = spelling.split(":")
    required = [p for p, value in LIBRARIES[library][name].defaults.items() if value is REQUIRED]
    given = {parameter: -1.0 if parameter in ("b", "min") else 2.0 for parameter in required}
    assert callable(nl.get(spelling, **given))


@pytest.mark.parametrize("name", LIBRARIES["paddle"])
def test_paddle_names_need_no_prefix(name):
    assert resolve("paddle", name, {})[0] == UNPREFIXED.get(name, name) in nl.names()


@pytest.mark.parametrize("name", LIBRARIES["onnx"])
def test_onnx_parameters_are_the_schemas(name):
    schema, ours = onnx.defs.get_schema(name), LIBRARIES["onnx"][name].defaults
    assert ours.keys() - {operand.name for operand in schema.inputs} == schema.attributes.keys()
    for parameter, attribute in schema.attributes.items():
        default = onnx.helper.get_attribute_value(attribute.default_value)
        if isinstance(default, bytes):
            assert ours[parameter] == default.decode()
        else:
            assert np.float32(ours[parameter]) == default


@pytest.mark.parametrize(
    ("spelling", "value", "slope"),
    [
        (
            "hf:gelu_10",
            lambda x: np.clip(x * special.ndtr(x), -10, 10),
            lambda x: (special.ndtr(x) + x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)) * (x < 10),
        ),
        (
            "hf:laplace",
            lambda x: special.ndtr((x - 0.707107) / 0.282095),
            lambda x: (
                np.exp(-(((x - 0.707107) / 0.282095) ** 2) / 2) / 0.282095 / np.sqrt(2 * np.pi)
            ),
        ),
        (
            "hf:sqrtsoftplus",
            lambda x: np.sqrt(np.logaddexp(x, 0)),
            lambda x: special.expit(x) / np.sqrt(np.logaddexp(x, 0)) / 2,
        ),
        ("onnx:Shrink", lambda x: x * (abs(x) > 0.5), lambda x: 0 * x + (abs(x) > 0.5)),
        ("onnx:Clip", lambda x: x, lambda x: 0 * x + 1),
    ],
)
def test_functions_that_the_catalogue_lacks(spelling, value, slope):
    activation, x = nl.get(spelling), np.array([*X, -150], np.float32)
    for function, truth in [(activation, value), (activation.grad, slope)]:
        # The slopes' bound serves for values too: float32 rounds laplace's mu and sigma.
        Expectation(truth, x, SLOPE).check(function(x))
        assert np.isnan(function(np.float32([np.nan])))


@pytest.mark.parametrize(
    ("spelling", "x", "expected"),
    [
        ("paddle:softrelu", 100, 100),
        ("paddle:sigmoid", -50, 1.9287498e-22),
        ("paddle:relu", np.nan, np.nan),
        ("acl:srelu", 90, 90),
        ("smaug:tanh", 1e-8, 1e-8),
        ("smaug:elu", -1e-8, -1e-9),
        ("bigdl:HardTanh", np.nan, np.nan),
    ],
)
def test_a_prefix_brings_no_faults(spelling, x, expected):
    np.testing.assert_allclose(nl.get(spelling)(np.float32([x])), [expected], rtol=1e-6)


@pytest.mark.parametrize(
    ("library", "name", "given", "error", "message"),
    [
        ("keras", "relu", {}, ValueError, "'keras:relu'.*paddle, acl"),
        ("acl", "tanh", {}, TypeError, "acl:tanh needs a value for 'a' and 'b'"),
        ("acl", "lu_brelu", {"a": 6}, TypeError, "needs a value for 'b'"),
        ("onnx", "PRelu", {}, TypeError, "'slope'"),
        ("onnx", "Selu", {"scale": 1}, TypeError, "no parameter 'scale'; it takes alpha, gamma"),
        ("onnx", "Relu", {"alpha": 1}, TypeError, "no parameter 'alpha'; it takes none"),
        ("onnx", "Gelu", {"approximate": "erf"}, ValueError, "approximate.*'none' or 'tanh'"),
        ("onnx", "Elu", {"alpha": 1, "Alpha": 2}, TypeError, "two letter cases"),
        ("onnx", "Relu", {"inplace": True}, TypeError, "no parameter 'inplace'"),
        ("bigdl", "HardTanh", {"inplace": True}, ValueError, "out=x"),
        ("bigdl", "ReLU", {"inplace": True}, ValueError, "out=x"),
    ],
)
def test_refusals(library, name, given, error, message):
    with pytest.raises(error, match=message):
        resolve(library, name, given)
