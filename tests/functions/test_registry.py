"""Functions by name, their pickles, and the signatures that editors see."""

import copy
import doctest
import pickle

import numpy as np
import pytest

import nonlin as nl
from nonlin.functions import registry
from tests.support.instruction_sets import worker
from tests.support.layouts import assert_same_bits, normal
from tools import write_stub

X = normal((3, 8))


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", dict(registry._REGISTERED))


def make_snake():
    @nl.activation(grad=lambda x, alpha: 1 + np.sin(2 * alpha * x))
    def snake(x, alpha=1.0):
        return x + np.sin(alpha * x) ** 2 / alpha

    return snake


def test_the_kinds_divide_the_names():
    kinds = {kind: nl.names(kind=kind) for kind in ("elementwise", "axis", "gated")}
    assert sorted(name for names in kinds.values() for name in names) == nl.names()
    softmaxes = {"softmax", "log_softmax", "logsumexp", "sequence_softmax", "segment_softmax"}
    assert set(kinds["axis"]) >= softmaxes | {"layer_norm", "cross_entropy"}
    assert set(kinds["gated"]) == {"glu", "swiglu", "geglu", "reglu"}
    with pytest.raises(ValueError, match="kind"):
        nl.names(kind="row")


def test_every_name_is_an_attribute():
    assert all(getattr(nl, name) is nl.get(name) for name in nl.names())


def test_get_sets_defaults_for_values_and_derivatives_and_leaves_the_original():
    act = nl.get("hardtanh", min_val=0, max_val=6)
    x = np.array([-0.5, 3, 7])
    assert act(x).tolist() == act(x).tolist() == [0, 3, 6]
    assert act(x, max_val=2).tolist() == [0, 2, 2]
    assert act.grad(x).tolist() == act.backward(x, np.ones(3)).tolist() == [0, 1, 0]
    assert nl.hardtanh(x).tolist() == [-0.5, 1, 1]
    assert_same_bits(nl.get("softmax", axis=0)(X), nl.softmax(X, axis=0))
    assert_same_bits(nl.get("glu", axis=0)(X.T), nl.glu(X).T)


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("gleu", {}, "gleu.*'gelu'"),
        ("Soft_Max", {}, "'softmax'"),
        (None, {}, "name"),
        ("relu", {"slope": 1}, "slope"),
        ("softmax", {"dim": 1}, "dim.*axis"),
        ("hardtanh", {"min_val": 2}, "min_val"),
        ("elu", {"alpha": "one"}, "alpha"),
    ],
)
def test_get_names_what_is_wrong(name, parameters, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nl.get(name, **parameters)


@pytest.mark.usefixtures("own_registry")
def test_register():
    snake = make_snake()
    assert nl.register(snake) is snake is nl.get("snake")
    assert "snake" in nl.names(kind="elementwise")
    assert_same_bits(nl.get("snake", alpha=2)(X), snake(X, alpha=2))
    for taken in ("snake", "gelu", "softmax"):
        before = nl.get(taken)
        with pytest.raises(ValueError, match=f"{taken}.*taken"):
            nl.register(make_snake(), taken)
        assert nl.get(taken) is before
    with pytest.raises(TypeError, match="activation"):
        nl.register(np.tanh)


def test_get_takes_any_letter_case_and_the_usual_other_names():
    assert nl.get("GELU") is nl.gelu
    assert nl.get("SoftMax") is nl.softmax
    assert nl.get("Swish") is nl.silu
    assert nl.get("exp") is nl.exponential
    assert (nl.get("PReLU")(-4.0), nl.get("prelu", negative_slope=0.5)(-4.0)) == (-1, -2)


@pytest.mark.usefixtures("own_registry")
@pytest.mark.parametrize("name", ["telu", "swish", "exp", "GELU"])
def test_a_program_that_registers_a_name_that_is_new_to_nonlin_gets_its_own(name):
    theirs, snake = nl.get(name), nl.register(make_snake(), name)
    assert nl.get(name) is snake
    assert nl.get(f"nonlin:{name}") is theirs is pickle.loads(pickle.dumps(theirs))
    assert nl.get(registry.spelling(theirs)["name"]) is theirs
    assert registry.spelling(snake)["name"] == name
    assert nl.get("gelu") is nl.gelu
    with pytest.raises(ValueError, match="taken"):
        nl.register(make_snake(), name)


@pytest.mark.parametrize("name", nl.names("elementwise"))
def test_a_built_ins_docstring_describes_each_parameter_and_its_example_runs(name):
    act = nl.get(name)
    assert all(f"\n    {parameter}: " in act.__doc__ for parameter in ("x", *act.defaults, "out"))
    examples = doctest.DocTestParser().get_examples(act.__doc__)
    exec("".join(example.source for example in examples), {"nl": nl, "np": np})


def test_a_built_in_activation_unpickles_as_itself():
    for act in (*map(nl.get, nl.names("elementwise")), nl.swiglu, nl.gelu.grad.grad):
        assert pickle.loads(pickle.dumps(act)) is act is copy.deepcopy(act)


@pytest.mark.parametrize(
    "function",
    [
        nl.get("leaky_relu", negative_slope=np.arange(8)),
        nl.get("elu", alpha=3).grad,
        nl.get("acl:lu_brelu", a=6, b=-1),
        nl.get("log_softmax", axis=0),
        nl.glu,
        nl.fused(nl.get("elu", alpha=3), error_clip=1),
    ],
    ids=repr,
)
def test_a_pickle_keeps_its_defaults(function):
    assert_same_bits(pickle.loads(pickle.dumps(function))(X), function(X))


def test_a_users_activation_travels_to_another_process_without_its_source():
    snake = make_snake().with_defaults(alpha=2.0)
    nested = nl.activation(lambda x: nl.celu(snake(x)) + nl.gelu(x), grad=lambda x: 3 * x)
    for act in (snake, snake.grad, nl.gated(snake), nested, nested.grad):
        inputs = [X] * len(act.formula.signature.inputs)
        assert_same_bits(pickle.loads(pickle.dumps(act))(*inputs), act(*inputs))
        np.testing.assert_allclose(worker("baseline")(act, *inputs), act(*inputs), 1e-5, 1e-5)


def test_the_stub_is_current():
    pytest.importorskip("ruff")
    assert write_stub.STUB.read_text("utf-8") == write_stub.source(), "run tools/write_stub.py"
