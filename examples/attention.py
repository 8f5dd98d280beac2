"""Learns which words of a sentence to attend to, and from them whether it is positive.

python examples/attention.py FILE, where each line is a sentence, a tab, and 1 or 0.
"""

import sys
from pathlib import Path

import numpy as np

from nonlin import net


def attention_pooling():
    graph = net.Graph()
    words = graph.data("sentence", size=10_000, encoding="words")
    label = graph.data("label", size=1)
    vectors = graph.embedding("vectors", words, size=64, drop_rate=0.5)
    attention = graph.fc("attention", vectors, size=1, activation="sequence_softmax", bias=False)
    pooled = graph.pool("pooled", graph.scaling("weighted", attention, vectors), pooling="sum")
    positive = graph.fc("positive", pooled, size=1, activation="sigmoid")
    graph.binary_cross_entropy("cost", positive, label)
    graph.auc_validation("auc", positive, label)
    return graph


def main(path, seed=0):
    lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
    rows = np.array([line.rpartition("\t")[::2] for line in lines if line.strip()], object)
    np.random.default_rng(seed).shuffle(rows)
    parts = np.split(rows, [len(rows) // 5, 3 * len(rows) // 10])
    test, validation, train = ({"sentence": part[:, 0], "label": part[:, 1]} for part in parts)

    model = net.Network(attention_pooling(), seed=seed)
    model.fit(train, 30, 32, net.Adam(3e-3), validation=validation, patience=3, on_epoch=print)
    auc = model.evaluate(test)["auc"]
    print(f"held-out AUC: {auc:.3f}")
    return auc


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
