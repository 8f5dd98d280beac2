"""Attention runs as one kernel, with the meaning of PyTorch's."""

import pytest
import torch
from torch.nn import functional

from tests.torch.compiler.support import check, compiled, fused, leaf, results_and_gradients

QUERIES, KEYS = 110, 150
VISIBLE = torch.rand(2, 1, QUERIES, KEYS, generator=torch.Generator().manual_seed(0)) < 0.8
VISIBLE[0, 0, 3] = False
OPTIONS = {
    "causal": {"is_causal": True, "scale": 0.3},
    "mask with an empty row": {"attn_mask": VISIBLE},
    "padding": {"attn_mask": VISIBLE[:, :, :1].double().log()},
}


def heads():
    return [
        leaf(2, n, 4, 6).detach().transpose(1, 2).requires_grad_() for n in (QUERIES, KEYS, KEYS)
    ]


@pytest.mark.parametrize("name", OPTIONS)
def test_pytorchs_attention_is_one_kernel(name):
    def function(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, **OPTIONS[name])

    assert fused(check(function, *heads())) == [("network", "matmul softmax matmul")]


def test_a_learned_bias_and_a_scale_get_their_gradients():
    def function(q, k, v, bias, scale):
        return (q @ k.mT * scale + bias).softmax(-1) @ v

    decisions = check(function, *heads(), leaf(QUERIES, KEYS), leaf(4, 1, 1))
    assert fused(decisions) == [("network", "matmul mul add softmax matmul")]


@pytest.mark.parametrize("queries", [QUERIES, 3])
def test_attention_with_dropout_drops_its_weights(queries):
    def function(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, dropout_p=0.5)

    (fast, decisions), (q, k, v) = compiled(function), heads()
    (y,), _ = results_and_gradients(fast, [q.detach()[:, :, :queries] * 0, k, torch.ones_like(v)])
    assert fused(decisions)
    assert y.mean().item() == pytest.approx(1, abs=0.06)
    assert y.std().item() == pytest.approx(KEYS**-0.5, rel=0.4)
