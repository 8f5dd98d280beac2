"""Train a small NumPy network on handwritten digits, then compare nonlin with NumPy one-liners."""

import time
import timeit

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from scipy import special
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nonlin as nl

HIDDEN, EPOCHS, BATCH, RATE, MOMENTUM = 128, 40, 32, 0.05, 0.9

ONE_LINERS = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": lambda x: np.tanh(x),
    "gelu": lambda x: 0.5 * x * (1 + special.erf(x / 2**0.5)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "softplus": lambda x: np.log(1 + np.exp(x)),
    "elu": lambda x: np.where(x > 0, x, np.exp(x) - 1),
    "mish": lambda x: x * np.tanh(np.log(1 + np.exp(x))),
}

# The same functions in forms that do not cancel. In float64 they are the truth for float32.
TRUTH = ONE_LINERS | {
    "gelu": lambda x: x * special.ndtr(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}


class Network:
    """pixels → gelu → dropout → softmax. NumPy does the matmuls and nonlin the rest."""

    def __init__(self, rng, pixels, classes):
        self.block = nl.fused("gelu", dropout=0.1)
        self.weights = [
            rng.standard_normal((pixels, HIDDEN), np.float32) / pixels**0.5,
            np.zeros(HIDDEN, np.float32),
            rng.standard_normal((HIDDEN, classes), np.float32) / HIDDEN**0.5,
            np.zeros(classes, np.float32),
        ]

    def predict(self, x):
        w1, b1, w2, b2 = self.weights
        return (nl.gelu(x @ w1 + b1) @ w2 + b2).argmax(axis=1)

    def gradients(self, x, one_hot, seed):
        """Of the mean cross-entropy. The seed stands in for a stored dropout mask."""
        w1, b1, w2, b2 = self.weights
        z = x @ w1
        hidden = self.block(z, bias=b1, seed=seed)
        d_scores = (nl.softmax(hidden @ w2 + b2) - one_hot) / len(x)
        dz, db1 = self.block.backward(z, d_scores @ w2.T, bias=b1, seed=seed)
        return x.T @ dz, db1, hidden.T @ d_scores, d_scores.sum(axis=0)


def train(x, labels):
    rng = np.random.default_rng(0)
    one_hot = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    network = Network(rng, x.shape[1], one_hot.shape[1])
    velocities = [np.zeros_like(weight) for weight in network.weights]
    for _ in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(x)), len(x) // BATCH):
            gradients = network.gradients(x[batch], one_hot[batch], int(rng.integers(2**63)))
            for weight, velocity, gradient in zip(
                network.weights, velocities, gradients, strict=True
            ):
                velocity[...] = MOMENTUM * velocity - RATE * gradient
                weight += velocity
    return network


def learn_digits():
    pixels, labels = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(np.float32(pixels / 16), labels, random_state=0)
    start = time.perf_counter()
    network = train(x, y)
    seconds, accuracy = time.perf_counter() - start, np.mean(network.predict(x_test) == y_test)
    print(f"Trained on {len(x)} digits for {EPOCHS} epochs in {seconds:.2f} s, compiling included.")
    print(f"Accuracy on {len(x_test)} unseen digits: {accuracy:.1%}")


def nanoseconds_per_element(functions, x):
    """Median times, with the functions taking turns."""
    turns = [[timeit.timeit(lambda f=f: f(x), number=10) for f in functions] for _ in range(15)]
    return np.median(turns, axis=0) / 10 / x.size * 1e9


def worst_ulps(function, truth, x):
    expected = truth(x.astype(np.float64))
    return np.max(abs(function(x) - expected) / np.spacing(abs(expected).astype(np.float32)))


def compare_with_one_liners():
    typical = np.random.default_rng(0).standard_normal(2**16, np.float32)
    tails_too = np.linspace(-12, 12, 2**20, dtype=np.float32)
    table = Table(
        "",
        *["nonlin ns", "NumPy ns", "speed-up", "nonlin ULP", "NumPy ULP"],
        title="float32: time per element, and worst error on [-12, 12]",
        box=box.SIMPLE_HEAD,
    )
    for name, one_liner in ONE_LINERS.items():
        pair = nl.get(name), one_liner
        errors = [f"{worst_ulps(function, TRUTH[name], tails_too):,.1f}" for function in pair]
        ours, theirs = nanoseconds_per_element(pair, typical)
        table.add_row(name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}×", *errors)
    Console().print("", table)


if __name__ == "__main__":
    learn_digits()
    compare_with_one_liners()
