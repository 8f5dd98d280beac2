"""The GPT example's hand-chained backward pass is right, and the model learns."""

import numpy as np

import nonlin as nl
from examples import gpt


def test_every_gradient_matches_differences():
    rng = np.random.default_rng(0)
    weights = {key: x.astype(np.float64) for key, x in gpt.initial_weights(rng, 5).items()}
    tokens, labels = rng.integers(5, size=(2, 2, gpt.CONTEXT))
    logits, backward = gpt.model(weights, tokens)
    gradients = backward(nl.cross_entropy.backward(logits, labels, 1.0))
    assert gradients.keys() == weights.keys()
    for key, gradient in gradients.items():
        step = 1e-7 * rng.standard_normal(gradient.shape)
        up, down = (gpt.model(weights | {key: weights[key] + s}, tokens)[0] for s in (step, -step))
        rise = (nl.cross_entropy(up, labels) - nl.cross_entropy(down, labels)).sum()
        np.testing.assert_allclose(rise / 2, (gradient * step).sum(), 1e-4, err_msg=str(key))


def test_it_learns_to_continue_a_cycle():
    rng = np.random.default_rng(0)
    weights = gpt.initial_weights(rng, 7)
    *_, loss = gpt.train(weights, np.arange(500) % 7, 25, rng)
    assert loss < 0.05
    assert gpt.sample(weights, [2, 3], 5) == [2, 3, 4, 5, 6, 0, 1]
