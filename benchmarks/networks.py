"""A training step beside PyTorch's, and MLPClassifier.fit beside scikit-learn's."""

import sys
import time
import warnings
from statistics import median

import numpy as np
import torch
from sklearn import datasets, neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import nonlin as nl
import nonlin.sklearn
from benchmarks.results import record
from benchmarks.suite import normal, show, verdict
from benchmarks.timing import wait_until_idle
from nonlin import net

P, THREADS = 0.2, sorted({1, nl.get_num_threads()})
STEPS = {"small": (128, 32, 100, 3), "large": (512, 256, 12, 1.7)}  # width, batch, steps, target


def perceptron(width, inputs=784, depth=2):
    graph = net.Graph()
    x = graph.data("x", size=inputs)
    for i in range(depth):
        x = graph.fc(f"hidden{i}", x, size=width, activation="gelu", drop_rate=P)
    probs = graph.fc("probs", x, size=10, activation="softmax")
    graph.multi_class_cross_entropy("cost", probs, graph.data("y", size=10, ids=True))
    return net.Network(graph)


def torch_epoch(width, batch, x, y, threads):
    """Its batches are cut in advance, while ours are shuffled and gathered inside the timing."""
    nn = torch.nn
    hidden = [(nn.Linear(n, width), nn.GELU(), nn.Dropout(P)) for n in (784, width)]
    model = nn.Sequential(*hidden[0], *hidden[1], nn.Linear(width, 10))
    adam = torch.optim.Adam(model.parameters(), fused=True)
    batches = list(zip(*(torch.from_numpy(a).split(batch) for a in (x, y)), strict=True))

    def epoch():
        torch.set_num_threads(threads)
        for rows, labels in batches:
            adam.zero_grad()
            nn.functional.cross_entropy(model(rows), labels).backward()
            adam.step()

    return epoch


def in_turns(calls, rounds):
    times = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            wait_until_idle()
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: median(samples[1:]) for name, samples in times.items()}


def step(width, batch, steps, target):
    x, y = normal((batch * steps, 784)), np.random.default_rng(0).integers(10, size=batch * steps)
    model = perceptron(width)
    calls = {"nonlin": lambda: model.fit({"x": x, "y": y}, 1, batch)}
    calls |= {f"PyTorch/{n}": torch_epoch(width, batch, x, y, n) for n in THREADS}
    times = in_turns(calls, 9)
    title = f"Adam step, 784-{width}-{width}-10 at batch {batch}"
    show(title, ["who", "µs"], [(name, f"{t / steps * 1e6:.0f}") for name, t in times.items()])
    times = {name: t / steps for name, t in times.items()}
    tags = [f"784-{width}-{width}-10", batch]
    ratio = record("An Adam step with gelu and dropout", tags, times.pop("nonlin"), times).speed_up
    return verdict(title, f"{ratio:.2f}×, target {target}×", ratio >= target)


def digits():
    x, y = datasets.load_digits(return_X_y=True)
    return x / 16, y


def wide():
    return datasets.make_classification(4000, 300, n_informative=30, n_classes=5, random_state=0)


FITS = {
    "digits, defaults": (digits, {}),
    "digits, 64-64, batch 32": (digits, {"hidden_layer_sizes": (64, 64), "batch_size": 32}),
    "digits, lbfgs": (digits, {"solver": "lbfgs"}),
    "300 features, 256-128": (wide, {"hidden_layer_sizes": (256, 128), "max_iter": 6}),
}


def fit(name, dtype):
    """Both sides start from the same weights, and stop by the same rule."""
    load, settings = FITS[name]
    x, y = load()
    x_train, x_test, y_train, y_test = train_test_split(x.astype(dtype), y, random_state=0)
    models = {}

    def fitting(who, module, threads=None):
        def call():
            model = module.MLPClassifier(**settings, random_state=len(models.setdefault(who, [])))
            with threadpool_limits(threads) if threads else warnings.catch_warnings():
                models[who].append(model.fit(x_train, y_train))

        return who, call

    calls = [fitting("nonlin", nonlin.sklearn)]
    calls += [fitting(f"scikit-learn/{n}", neural_network, n) for n in THREADS]
    times = in_turns(dict(calls), 3)
    accuracy = {who: np.mean([m.score(x_test, y_test) for m in ms]) for who, ms in models.items()}
    epochs = {who: np.mean([m.n_iter_ for m in ms]) for who, ms in models.items()}
    title = f"MLPClassifier.fit, {name}, {dtype}"
    rows = [
        (who, f"{t * 1e3:.0f}", f"{epochs[who]:.0f}", f"{accuracy[who]:.1%}")
        for who, t in times.items()
    ]
    show(title, ["who", "ms", "iterations", "held-out accuracy"], rows)
    ratio = record("MLPClassifier.fit", [name, dtype], times.pop("nonlin"), times).speed_up
    target = 6 if not settings else 2
    as_good = accuracy["nonlin"] > max(accuracy.values()) - 0.01
    met = ratio >= target and as_good
    return verdict(title, f"{ratio:.2f}×, target {target}× as accurately", met)


def main(words):
    warnings.simplefilter("ignore", ConvergenceWarning)
    jobs = {f"step {name}": (step, settings) for name, settings in STEPS.items()}
    jobs |= {f"fit {n} {d}": (fit, (n, d)) for n in FITS for d in ("float64", "float32")}
    met = [
        job(*given)
        for label, (job, given) in jobs.items()
        if set(words) <= set(label.replace(",", "").split())
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
