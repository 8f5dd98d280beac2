"""A repeated call on tensors is replayed natively. It must not hide from what is watching."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import nonlin as nl
from nonlin.interop.torch import private
from tests.engine.test_repeated_calls import python_frames

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.*deprecated")
needs_private_names = pytest.mark.skipif(not private.MODE_PROBES, reason="no public name tells")

X = torch.linspace(-2, 2, 36).reshape(6, 6)


@pytest.fixture(autouse=True)
def _learnt():
    for _ in range(3):
        nl.square(X)


@pytest.mark.parametrize(
    "call",
    [lambda: nl.square(X), lambda: nl.elu.backward(X, X, 0.5), lambda: nl.dropout(X, seed=1)],
)
@needs_private_names
def test_no_python_runs(call):
    assert python_frames(call) == 0


def test_tensors_of_one_size_are_told_apart():
    for x in [X.T, X.reshape(4, 9), X.double(), X.long(), X._neg_view(), X[:1].expand(6, 6)] * 3:
        assert_close(nl.linear(x), x, check_dtype=False)
    assert nl.square(X.to("meta")).is_meta


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tensor_without_strides_is_refused_in_any_place():
    for _ in range(3):
        nl.square.backward(X, X + 1)
    for x in (torch.nested.nested_tensor([X[:2], X[2:]]), X.to_sparse_csr(), X.to_mkldnn()):
        with pytest.raises(TypeError, match="x must be a dense"):
            nl.square(x)
        with pytest.raises(TypeError, match="dy must be a dense"):
            nl.square.backward(X, x)


def test_each_mode_of_autograd_gets_its_own_answer():
    x = X.clone().requires_grad_()
    for _ in range(4):
        assert_close(torch.autograd.grad(nl.square(x).sum(), x)[0], 2 * X)
        with torch.no_grad():
            assert not nl.square(x).requires_grad
        with torch.inference_mode():
            assert nl.square(X).is_inference()
        assert not nl.square(X).is_inference()
        with forward_ad.dual_level():
            y = nl.square(forward_ad.make_dual(X, torch.ones(6, 6)))
            assert_close(forward_ad.unpack_dual(y).tangent, 2 * X)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_tracers_and_transforms_see_the_call():
    assert_close(make_fx(lambda x: nl.square(x))(X)(X + 1), (X + 1) ** 2)
    assert_close(torch.jit.trace(lambda x: nl.square(x), X)(X + 1), (X + 1) ** 2)
    assert_close(torch.vmap(nl.square)(torch.stack([X, X + 1]))[1], (X + 1) ** 2)
    assert_close(torch.func.grad(lambda x: nl.square(x).sum())(X), 2 * X)


def test_out_counts_a_version_and_is_checked_for_overlap():
    for shift in [8, 8, 8, 8, 1, 0]:
        memory = torch.arange(16.0)
        x, out = memory[:8], memory[shift : shift + 8]
        assert nl.square(x, out=out) is out
        assert (out._version, out.tolist()) == (1, [n * n for n in range(8)])


def test_dropout_follows_the_generator():
    runs = []
    for _ in range(2):
        torch.manual_seed(0)
        runs.append(torch.stack([nl.dropout(X) for _ in range(4)]))
    assert torch.equal(*runs)
    assert len(runs[0].unique(dim=0)) == 4


def test_a_method_compiles_by_itself():
    backward = nl.elu.backward
    expected = [backward(X, X) for _ in range(3)][-1]
    for function in (backward, lambda x, dy: backward(x, dy)):
        assert_close(torch.compile(function, fullgraph=True, backend="eager")(X, X), expected)


@needs_private_names
def test_the_profiler_names_each_call_even_one_that_is_cached():
    x = torch.randn(8, requires_grad=True)

    def work():
        nl.gelu(x).sum().backward()
        nl.softmax(x.detach())

    for _ in range(4):
        work()
    with torch.profiler.profile(acc_events=True) as profile:
        for _ in range(4):
            work()
    names = [event.name for event in profile.events()]
    for name in ("gelu", "gelu.backward", "softmax"):
        assert names.count(f"nonlin::{name}") == 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_empty_tensors_give_empty_results_and_zero_gradients(dtype):
    x, slope = X.to(dtype, copy=True).requires_grad_(), torch.tensor(0.1, requires_grad=True)
    for _ in range(3):
        (nl.gelu(x[x > 99]).sum() + nl.leaky_relu(x[x > 99], slope).sum()).backward()
        assert nl.sigmoid(torch.zeros(0, 5, dtype=dtype)[:, 4]).shape == (0,)
        assert nl.swiglu(torch.zeros(0, dtype=dtype), torch.ones(1, dtype=dtype)).shape == (0,)
    assert not x.grad.any()
    assert slope.grad == 0


def test_an_inference_tensor_is_written_only_in_inference_mode():
    with torch.inference_mode():
        out = torch.zeros(6, 6)
        for _ in range(3):
            nl.square(X, out=out)
    for call in (nl.square, nl.softmax, nl.dropout, nl.glu):
        with pytest.raises(RuntimeError, match="inference tensor"):
            call(torch.cat([X, X], 1) if call is nl.glu else X + 1, out=out)
    assert torch.equal(out, X**2)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_memory_limit_of_zero_gives_ordinary_tensors(requires_grad):
    x = torch.ones(2**23 // (1 + 7 * requires_grad), requires_grad=requires_grad).view(1024, -1)
    calls = [nl.relu, nl.softmax, nl.glu, lambda x: nl.sequence_softmax(x, [0, 1024])]
    for _ in range(3):
        assert not nl.relu(x).untyped_storage().resizable()
    nl.set_memory_limit(0)
    try:
        assert all(call(x).untyped_storage().resizable() for call in calls)
    finally:
        nl.set_memory_limit(512 * 2**20)


@pytest.mark.parametrize("name", ["relu", "silu", "softmax", "swiglu"])
def test_a_repeated_call_under_autograd_keeps_every_rule(name):
    function, count = nl.get(name), 1 + (name == "swiglu")
    found = []
    for _ in range(4):
        leaves = [(X + i).requires_grad_() for i in range(count)]
        slopes = torch.autograd.grad(function(*leaves), leaves, X, create_graph=True)
        found.append((slopes, torch.autograd.grad((slopes[0] * leaves[0]).sum(), leaves)))
    assert_close(found[-1], found[0])
    y = function(*(hidden := [x * 1 for x in leaves]))
    (y if name in ("relu", "softmax") else hidden[0]).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("call", [nl.softmax, nl.logsumexp, lambda x: nl.leaky_relu(x, 0.5)])
def test_shapes_never_seen_get_the_same_answers_as_arrays(call):
    rows = [torch.randn(n) for n in range(40, 45)] + [torch.randn(3, n) for n in range(45, 51)]
    others = [
        torch.randn(51, 3).T,
        torch.randn(3, 52).double(),
        torch.ones(3, 53, dtype=torch.long),
    ]
    for x in (*rows, *others, torch.randn(0, 54), torch.randn(3, 55)._neg_view()):
        assert torch.equal(call(x), torch.as_tensor(call(x.resolve_neg().numpy())))
    assert call(torch.randn(3, 56, requires_grad=True)).requires_grad
    assert call(torch.empty(3, 57, device="meta")).is_meta
    x = torch.randn(3, 58)
    assert_close(torch.vmap(call)(x[None])[0], call(x))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.randn(3, 59), torch.ones(3, 59))
        assert forward_ad.unpack_dual(call(dual)).tangent is not None


@needs_private_names
def test_a_new_shape_skips_validation_and_planning():
    rows = iter([torch.randn(2, 3, n) for n in range(60, 70)])
    assert python_frames(lambda: nl.softmax(next(rows))) < 20


def test_a_repeated_call_under_autograd_keeps_its_own_numbers_and_constants():
    x, weight, bias = X.clone().requires_grad_(), X[0] + 3, X[1].clone().requires_grad_()
    rates = [0.1 * i for i in range(1, 8)]
    for eps, y in zip(rates, [nl.layer_norm(x, weight, bias, eps) for eps in rates], strict=True):
        right = torch.nn.functional.layer_norm(x, (6,), weight, bias, eps)
        assert_close(*(torch.autograd.grad(z, (x, bias), X.T) for z in (y, right)))
