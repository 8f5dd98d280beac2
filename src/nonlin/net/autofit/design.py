"""Writes the config of a network for an inferred table.

The settings were tuned on 22 public tables. `benchmarks.tables` tests them on six others.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from nonlin.net.autofit.kinds import Inferred
from nonlin.net.builder import Graph
from nonlin.net.data.table import name_key
from nonlin.net.layers.data import NUMBERS_OF_A_DATE

_DEPTH, _WIDTH = 3, 128
_MOST_BINS, _LEAST_BINS, _BINS_IN_ALL = 16, 3, 512
_LARGE = 200_000  # rows, from which an epoch is worth several


def designed(table: Inferred) -> dict[str, Any]:
    """Return a config whose output layer has the target's name."""
    graph, target, training = Graph(), table.target.name, _training(table.rows)
    taken = {name_key(each.name) for each in (table.target, *table.features)}
    taken |= {name_key(table.query or "")}

    def add(kind: str, name: str, *inputs: str, **keys: Any) -> str:
        return graph.add(kind, _free(name, taken), *inputs, **keys)

    numbers, dates, inputs = table.names("numbers"), table.names("dates"), []
    bins = min(_BINS_IN_ALL // max(len(numbers) + NUMBERS_OF_A_DATE * len(dates), 1), _MOST_BINS)
    numeric = {
        "standardize": True,
        "fill": "median",
        **({"bins": bins} if bins >= _LEAST_BINS else {}),
    }
    if numbers:
        inputs.append(add("data", "numbers", columns=numbers, **numeric))
    if dates:
        inputs.append(add("data", "dates", columns=dates, encoding="dates", **numeric))
    with_gaps = {each.name for each in table.features if each.has_gaps}
    if gaps := [name for name in (*numbers, *dates) if name in with_gaps]:
        inputs.append(add("data", "gaps", columns=gaps, encoding="gaps"))
    if categories := table.names("categories"):
        least = 1 if table.rows < 200 else 3  # Rare categories teach the network the unknown one.
        ids = add("data", "categories", columns=categories, encoding="categories", min_count=least)
        inputs.append(add("embedding", "vectors", ids))
    for i, name in enumerate(table.names("text"), 1):
        ids = add("data", f"words{i}", columns=[name], encoding="words", min_count=2)
        vectors = add("embedding", f"word_vectors{i}", ids, size=32, drop_rate=0.3)
        inputs.append(add("pool", f"text{i}", vectors, pooling="average"))
    # A learned scale and shrinkage mute useless features. Regression does better without them.
    selects = table.task == "classification"
    scaled = {"activation": {"name": "linear", "learnable": ["a"]}} if selects else {}
    hidden = [add("concat", "features", *inputs, **scaled)]
    for i in range(1, _DEPTH + 1):
        keys = {"size": _WIDTH, "activation": "silu", "drop_rate": 0.1}
        hidden.append(add("fc", f"hidden{i}", hidden[-1], **keys))

    if table.task == "classification":
        graph.add("fc", target, hidden[-1], activation="softmax")
        missing = {"missing": table.missing} if table.missing else {}
        label = add("data", "target", columns=[target], encoding="labels", **missing)
        add("multi-class-cross-entropy", "cost", target, label)
        training["monitor"] = add("brier-score", "brier", target, label)
    elif table.task == "regression":
        graph.add("fc", target, hidden[-1])
        label = add("data", "target", columns=[target], standardize=True)
        add("square_error", "cost", target, label)
    else:
        graph.add("fc", target, hidden[-1], bias=False)
        grade = add("data", "target", columns=[target])
        query = add("data", "queries", columns=[table.query], encoding="groups")
        add("rank-cost", "cost", target, grade, query)
    shrunk = {"shrinkage": 0.3} if selects else {}
    graph.parameter(f"{hidden[1]}.w0", initial_std=0.01, **shrunk)  # A small start overfits less.
    graph.parameter(f"{target}.w0", initial_std=0.0)
    layers = [{key: value for key, value in each.items() if value != []} for each in graph["layer"]]
    return {"train": training, "layer": layers, "parameter": graph["parameter"]}


def _training(rows: int) -> dict[str, Any]:
    large = rows >= _LARGE
    return {
        "epochs": 50 if large else 300,
        "batch_size": min(max(2 ** round(math.log2(rows / 32)), 16), 512 if large else 256),
        "learning_rate": 0.003,
        "weight_decay": 0.05,
        "validation": 0.05 if large else 0.15,
        "patience": 5 if large else 20,
        "average": 0.3 if large else 0.1,
    }


def _free(name: str, taken: Collection[str]) -> str:
    """A layer with a column's name would take that column from a dict, and so gets another."""
    while name_key(name) in taken:
        name += "_"
    return name
