"""Train a small character-level GPT on Python's own help text, with NumPy and nonlin alone.

NumPy does the matrix products and moves data. All other arithmetic is a nonlin kernel, both ways:
the norms with their residual additions, causal attention, SwiGLU, the loss and the optimiser.

    python examples/gpt.py [steps]
"""

import sys
import time
from pydoc_data.topics import topics

import numpy as np

import nonlin as nl

WIDTH, HEADS, LAYERS, CONTEXT, BATCH = 64, 4, 2, 64, 16
SCALE = (WIDTH // HEADS) ** -0.5


@nl.activation
def add_and_norm(x, update, gain=1.0):
    """Add a block's update to the residual stream, and normalise the sum for the next block."""
    return x + update, nl.rms_norm(x + update, gain)


@nl.activation
def adam(weight, gradient, mean, square, rate=1e-3, step=1.0):
    """Return the new weight and the two new moments."""
    mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
    change = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
    return weight - rate * change, mean, square


def linear(x, weight):
    """Return x @ weight, and a function that turns dy into the gradients of x and the weight."""

    def backward(dy):
        return dy @ weight.T, x.reshape(-1, x.shape[-1]).T @ dy.reshape(-1, dy.shape[-1])

    return x @ weight, backward


def heads(x):
    """View (batch, time, n * WIDTH) as n arrays of (batch, head, time, features)."""
    return x.reshape(*x.shape[:2], -1, HEADS, WIDTH // HEADS).transpose(2, 0, 3, 1, 4)


def joined(*parts):
    """Undo `heads`."""
    x = np.stack(parts).transpose(1, 3, 0, 2, 4)
    return x.reshape(*x.shape[:2], -1)


def attention(x):
    q, k, v = heads(x)
    p = nl.softmax(q @ k.mT, scale=SCALE, causal=True)

    def backward(dy):
        (dy,) = heads(dy)
        scores = nl.softmax.backward_from_output(p, dy @ v.mT, scale=SCALE, causal=True)
        return joined(scores @ k, scores.mT @ q, p.mT @ dy)

    return joined(p @ v), backward


def feed_forward(x):
    halves = np.split(x, 2, axis=-1)

    def backward(dy):
        dx = np.empty_like(x)
        nl.swiglu.backward(*halves, dy, out=tuple(np.split(dx, 2, axis=-1)))
        return dx

    return nl.swiglu(*halves), backward


# Each block is a norm, a product, one of these, and another product. The sizes are in WIDTHs.
BLOCKS = [(attention, 3, 1), (feed_forward, 4, 2)] * LAYERS


def initial_weights(rng, vocabulary):
    shapes = {
        "token": (vocabulary, WIDTH),
        "position": (CONTEXT, WIDTH),
        "head": (WIDTH, vocabulary),
    }
    for i, (_, inner, outer) in enumerate(BLOCKS):
        shapes |= {("in", i): (WIDTH, inner * WIDTH), ("out", i): (outer * WIDTH, WIDTH)}
    weights = {key: rng.normal(0, 0.05, shape).astype(np.float32) for key, shape in shapes.items()}
    return weights | {("gain", i): np.ones(WIDTH, np.float32) for i in range(len(BLOCKS) + 1)}


def model(w, tokens):
    """Return the logits, and a function that turns their gradient into every weight's."""
    stream, update, tape = w["token"][tokens], w["position"][: tokens.shape[1]], []
    for i, block in enumerate([*BLOCKS, None]):
        inputs = stream, update
        stream, x = add_and_norm(*inputs, gain=w["gain", i])
        update, into = linear(x, w["in", i] if block else w["head"])
        inner = out = None
        if block:
            x, inner = block[0](update)
            update, out = linear(x, w["out", i])
        tape.append((inputs, into, inner, out))

    def backward(dy):
        grads, dstream = {}, None
        for i, (inputs, into, inner, out) in reversed(list(enumerate(tape))):
            if inner:
                dy, grads["out", i] = out(dy)
                dy = inner(dy)
            dy, grads[("in", i) if inner else "head"] = into(dy)
            dstream, dy, grads["gain", i] = add_and_norm.backward(
                *inputs, (dstream, dy), gain=w["gain", i], wrt=("x", "update", "gain")
            )
        one_hot = np.eye(len(w["token"]), dtype=np.float32)[tokens.ravel()]
        return grads | {"position": dy, "token": one_hot.T @ dstream.reshape(-1, WIDTH)}

    return update, backward


def train(w, text, steps, rng):
    """Yield the loss of each step, in nats for each character."""
    moments = {key: (np.zeros_like(x), np.zeros_like(x)) for key, x in w.items()}
    for step in range(1, steps + 1):
        batch = text[rng.integers(len(text) - CONTEXT, size=(BATCH, 1)) + np.arange(CONTEXT + 1)]
        logits, backward = model(w, batch[:, :-1])
        labels = batch[:, 1:]
        yield nl.stats(nl.cross_entropy(logits, labels)).mean
        grads = backward(nl.cross_entropy.backward(logits, labels, 1 / labels.size, out=logits))
        rate = 6e-3 * min(step / 20, 1.05 - step / steps)
        for key, weight in w.items():
            adam(weight, grads[key], *moments[key], rate, float(step), out=(weight, *moments[key]))


def sample(w, tokens, count):
    for seed in range(count):
        logits, _ = model(w, np.array([tokens[-CONTEXT:]]))
        tokens = [*tokens, nl.gumbel_softmax(logits[0, -1] / 0.6, hard=True, seed=seed).argmax()]
    return tokens


def main(steps=1000):
    words = " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")
    alphabet, text = np.unique(np.frombuffer(words, np.uint8), return_inverse=True)
    rng, start = np.random.default_rng(0), time.perf_counter()
    w = initial_weights(rng, len(alphabet))
    for step, loss in enumerate(train(w, text, steps, rng)):
        if step % 100 == 0 or step == steps - 1:
            print(f"step {step:4}  loss {loss:.3f}  {time.perf_counter() - start:.1f} s")
    print(alphabet[sample(w, list(text[:12]), min(steps, 200))].tobytes().decode())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
