import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import nonlin as nl
from tests.interop.cases import (
    CALLS,
    DY,
    IDS,
    LABELS,
    MASK,
    OFFSETS,
    SPECIAL,
    W,
    X,
    assert_like_numpy,
    clipping,
    snake,
    summaries,
)


def close(got, expected, tolerance=2e-5):
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance / 10)


@pytest.mark.parametrize("name", CALLS)
def test_every_kind_of_call(name):
    assert_like_numpy(name, CALLS[name](jnp.asarray), rtol=2e-4)


def test_values_and_slopes_of_the_registry_under_jit_grad_and_vmap():
    x, functions = SPECIAL.astype(np.float32), list(map(nl.get, nl.names("elementwise")))
    found = jax.jit(lambda x: [jax.vmap(jax.value_and_grad(f))(x) for f in functions])(x)
    for function, (y, slope) in zip(functions, found, strict=True):
        np.testing.assert_allclose(y, function(x), rtol=3e-5, atol=1e-37, err_msg=function.name)
        np.testing.assert_allclose(
            slope, function.grad(x), rtol=3e-5, atol=1e-37, err_msg=function.name
        )


def test_mixed_derivatives_of_the_fourth_order():
    def textbook(x, alpha):
        return x + jnp.sin(alpha * x) ** 2 / alpha

    def fourth(f):
        return jax.jit(jax.grad(jax.grad(jax.jacfwd(jax.grad(f))), 1))(0.7, 1.3)

    close(fourth(snake), fourth(textbook))


def test_a_traced_parameter_gets_its_gradient_in_its_own_dtype():
    x = jnp.asarray(X, jnp.bfloat16)
    got = jax.jit(jax.grad(lambda beta: nl.softplus(x, beta).sum(dtype=jnp.float32)))(W.astype("f"))
    assert nl.softplus(x, W).dtype == nl.gelu.backward(x, 1.0).dtype == jnp.bfloat16
    assert got.dtype == jnp.float32
    close(got, nl.softplus.backward(np.asarray(x, float), 1.0, beta=W, wrt="beta"))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_row_gradients_are_ours_even_for_empty_rows_and_ties(name):
    x, function = X.copy(), nl.get(name)
    x[0], x[1] = -np.inf, 3
    dy = DY[:, 0] if name == "logsumexp" else DY
    got = jax.vjp(lambda x: function(x, where=MASK, scale=0.5), x)[1](jnp.asarray(dy))[0]
    close(got, function.backward(x, dy, where=MASK, scale=0.5))
    textbook, row = getattr(jax.nn, name), jnp.array([1.0, 1.0, -2.0])
    close(jax.jit(jax.hessian(function))(row), jax.jit(jax.hessian(textbook))(row))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("length", [4, 4096])  # XLA fuses long rows in another way
def test_unmasked_rows_keep_their_edge_cases(name, length):
    x, function = np.zeros((4, length), np.float32), nl.get(name)
    x[0], x[1, 1:], x[2, :2], x[3, 1] = -np.inf, -np.inf, np.inf, np.nan
    x = np.tile(x, (16, 1))
    y, pull = jax.vjp(function, x)
    dy = np.resize(DY, y.shape).astype(np.float32)
    close(np.clip(y, -1e30, None), np.clip(function(x), -1e30, None))
    close(pull(dy)[0], function.backward(x, dy), 1e-4)


def test_traced_segments():
    for function, segments in ((nl.segment_softmax, IDS), (nl.sequence_softmax, OFFSETS)):
        loss = jax.grad(lambda x, segments, f=function: (f(x, segments) * DY).sum())
        close(jax.jit(loss)(X, segments), function.backward(X, DY, segments))


def test_dropout_takes_a_traced_seed_or_a_key():
    drop = jax.jit(lambda seed: nl.dropout(jnp.asarray(X), 0.5, seed=seed))
    close(drop(9), nl.dropout(X, 0.5, seed=9))
    assert np.array_equal(drop(jax.random.key(1)), drop(jax.random.PRNGKey(1)))
    assert not np.array_equal(drop(jax.random.key(1)), drop(jax.random.key(2)))


def test_a_fused_block_clips_and_masks_its_gradient():
    pull = jax.vjp(lambda x, bias: clipping(x, bias, seed=3), X, W)[1]
    for got, expected in zip(
        pull(jnp.asarray(DY)), clipping.backward(X, DY, W, seed=3), strict=True
    ):
        close(got, expected)


def test_float64():
    with jax.enable_x64():
        close(nl.gelu(jnp.asarray(X)), nl.gelu(X), 1e-13)
        close(nl.dropout(jnp.asarray(X), seed=jnp.asarray(2**40)), nl.dropout(X, seed=2**40), 1e-13)


def test_what_jax_cannot_do_is_refused():
    x = jnp.ones(3)
    with pytest.raises(TypeError, match="needs a seed"):
        nl.dropout(x)
    with pytest.raises(TypeError, match="seed must be one integer or key"):
        nl.dropout(x, seed=x)
    with pytest.raises(TypeError, match="immutable"):
        nl.relu(x, out=x)
    with pytest.raises(TypeError, match="stats needs the values"):
        jax.jit(nl.stats)(x)


def test_a_python_number_keeps_the_dtype_under_jit_too():
    x = jnp.ones(3, jnp.bfloat16)
    assert jax.jit(nl.swiglu)(x, 2.0).dtype == nl.swiglu(x, 2.0).dtype == jnp.bfloat16
    assert jax.grad(lambda up: nl.swiglu(x, up)[0])(2.0) == nl.silu(x)[0]


def test_log_softmax_keeps_the_small_value_of_its_top_entry():
    np.testing.assert_allclose(nl.log_softmax(jnp.array([0.0, -20]))[0], -np.exp(-20.0), 1e-6)


@pytest.mark.parametrize("count", [2, None])
def test_a_traced_id_that_is_out_of_range_gets_no_weight(count):
    ids = jnp.array([0, -1, 0, 1, 7 if count else -2])
    y = jax.jit(lambda x, ids: nl.segment_softmax(x, ids, count))(jnp.zeros(5), ids)
    np.testing.assert_array_equal(y, [0.5, 0, 0.5, 1, 0])


def test_rows_outside_traced_offsets_get_no_weight():
    y = jax.jit(nl.sequence_softmax)(jnp.zeros(5), jnp.array([1, 3, 4]))
    np.testing.assert_array_equal(y, [0, 0.5, 0.5, 1, 0])


def test_an_entry_at_minus_infinity_ignores_an_infinite_cotangent():
    _, pull = jax.vjp(nl.softmax, jnp.array([0, -jnp.inf, 0]))
    np.testing.assert_array_equal(pull(jnp.array([1, jnp.inf, 0]))[0], [0.25, 0, -0.25])


def test_a_traced_label_that_is_no_class_gives_nan():
    loss = jax.jit(nl.cross_entropy)(jnp.zeros((3, 2)), jnp.array([1, 2, -100]))
    np.testing.assert_allclose(loss, [np.log(2), np.nan, 0], 1e-6)


ROW_FUNCTIONS = {
    "layer_norm": lambda x, w: nl.layer_norm(x, w, w * w),
    "cross_entropy": lambda x, w: nl.cross_entropy(x * w, LABELS, label_smoothing=0.1),
    "attention": lambda x, w: nl.softmax(x, bias=w, causal=True),
    "own": lambda x, w: summaries(x, x[:, 0] * w[0], w[1]),
}


@pytest.mark.parametrize("name", ROW_FUNCTIONS)
def test_row_formulas_have_derivatives_of_second_order(name):
    with jax.enable_x64(True):
        check_grads(ROW_FUNCTIONS[name], (jnp.asarray(X), jnp.asarray(W)), order=2)
