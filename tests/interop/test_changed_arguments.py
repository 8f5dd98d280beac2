"""What a call reads later, in a backward pass or a lazy graph, is what it was at the call."""

import numpy as np
import pytest

import nonlin as nl

X = np.random.default_rng(0).standard_normal((6, 4)).astype(np.float32)
BLOCK = nl.fused("gelu", 0.5)

# Each has a call, the array that it reads, and another valid content for that array.
CASES = {
    "seed": (lambda x, a: nl.dropout(x, 0.5, seed=a), np.array(3), 4),
    "a block's seed": (lambda x, a: BLOCK(x, seed=a), np.array(3), 4),
    "mask": (lambda x, a: nl.softmax(x, where=a), np.array([True, False, True, True]), True),
    "bias": (lambda x, a: nl.log_softmax(x, bias=a), np.float32([1, 2, 3, 4]), 0),
    "parameter": (lambda x, a: nl.elu(x, a), np.float32([1, 2, 3, 4]), 9),
    "weight": (lambda x, a: nl.rms_norm(x, a), np.float32([1, 2, 3, 4]), 9),
    "labels": (nl.cross_entropy, np.array([0, 1, 2, 3, 0, 1]), 2),
    "offsets": (nl.sequence_softmax, np.array([0, 2, 6]), [0, 5, 6]),
    "ids": (nl.segment_softmax, np.array([0, 1, 0, 1, 2, 2]), 0),
}


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_backward_pass_uses_the_old_values_or_raises(case, as_tensor):
    torch = pytest.importorskip("torch")
    call, content, other = CASES[case]
    make = torch.tensor if as_tensor else np.array

    def gradient(change):
        x, array = torch.tensor(X, requires_grad=True), make(content)
        y = call(x, array)
        if change:
            array[...] = make(other)
        return torch.autograd.grad(y.square().sum(), x)[0]

    expected = [gradient(change=False) for _ in range(3)][-1]
    if as_tensor and "seed" not in case:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            gradient(change=True)
    else:
        assert torch.equal(gradient(change=True), expected)


@pytest.mark.parametrize("case", CASES)
def test_a_dask_graph_keeps_the_old_values(case):
    da = pytest.importorskip("dask.array")
    call, content, other = CASES[case]
    array = content.copy()
    lazy = call(da.from_array(X, (4, 3)), array)
    array[...] = other
    np.testing.assert_allclose(lazy.compute(), call(X, content), 1e-5)


@pytest.mark.parametrize("case", CASES)
def test_a_repeated_call_reads_the_new_values(case):
    call, content, other = CASES[case]
    array = content.copy()
    for _ in range(4):
        call(X, array)
    array[...] = other
    np.testing.assert_allclose(call(X, array), call(X.astype(np.float64), array), 1e-5, 1e-6)


@pytest.mark.parametrize("make", [np.array, list])
def test_a_parameter_that_float32_cannot_hold_is_refused(make):
    beta = make([1.0] * 4)
    for _ in range(4):
        nl.softplus(X, beta=beta), BLOCK(X, beta, seed=1)
    beta[1] = 1e39
    with pytest.raises(ValueError, match="beta is too large for float32"):
        nl.softplus(X, beta=beta)
    with pytest.raises(ValueError, match="bias is too large for float32"):
        BLOCK(X, beta, seed=1)
    beta[1] = 1e-50
    with pytest.raises(ValueError, match="beta is too small for float32"):
        nl.softplus(X, beta=beta)
    assert np.isfinite(nl.softplus(X.astype(np.float64), beta=beta)).all()
