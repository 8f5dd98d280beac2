"""A table of made-up house prices, and a network for it.

The files `version-1-interrupted.*` hold this network as commit e91e34b saved and pickled it, after
3 epochs of a fit with early stopping. So neither function may change.
"""

import numpy as np

from nonlin import net


def houses(rows=60, seed=0):
    random = np.random.default_rng(seed)
    area, city = random.uniform(30, 200, rows).round(1), random.integers(3, size=rows)
    garden = random.integers(2, size=rows)
    price = 2000 * area + 50_000 * city + 30_000 * garden + random.normal(0, 5000, rows)
    return {
        "area": area,
        "city": np.array(["Köln", "Lima", "Oslo"], object)[city],
        "note": np.array(["a dark flat", "with a garden"], object)[garden],
        "price": price.round(),
    }


def graph():
    graph = net.Graph()
    graph.data("area", size=1, standardize=True, fill="median")
    graph.embedding("place", graph.data("city", size=5, encoding="categories"), size=2)
    graph.embedding("vectors", graph.data("note", size=9, encoding="words"), size=2)
    graph.pool("text", "vectors", pooling="average")
    graph.fc("y", graph.fc("hidden", "area", "place", "text", size=4, activation="tanh"), size=1)
    graph.square_error("cost", "y", graph.data("price", size=1, standardize=True))
    return graph
