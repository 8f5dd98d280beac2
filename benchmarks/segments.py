"""Softmax over ragged segments, and over unsorted segment ids as in graph attention."""

import sys
from functools import partial

import jax
import numpy as np
import torch

import nonlin as nl
from benchmarks import rivals
from benchmarks.softmax import in_float32
from benchmarks.suite import DTYPES, SIZES, Cell, Suite, assert_close, normal, run
from benchmarks.timing import Contender

EDGES = {"5000x8": 5_000, "500000x8": 500_000}
HEADS, EDGES_PER_NODE = 8, 10


def by_reduceat(x, starts, lengths):
    weights = np.exp(x - np.maximum.reduceat(x, starts).repeat(lengths))
    return weights / np.add.reduceat(weights, starts).repeat(lengths)


def by_scatter(x, index, count):
    wide, shape = x.float(), (count, *x.shape[1:])
    spread = index if x.ndim == 1 else index[:, None].expand_as(x)
    top = wide.new_full(shape, -torch.inf).scatter_reduce_(0, spread, wide.detach(), "amax")
    weights = (wide - top.index_select(0, index)).exp()
    total = wide.new_zeros(shape).scatter_add_(0, spread, weights)
    return (weights / total.index_select(0, index)).to(x.dtype)


def by_segment_ops(x, index, count):
    wide = x.astype(np.float32)
    top = jax.ops.segment_max(wide, index, count, indices_are_sorted=True)
    weights = jax.numpy.exp(wide - top[index])
    total = jax.ops.segment_sum(weights, index, count, indices_are_sorted=True)
    return (weights / total[index]).astype(x.dtype)


def sequences(_, dtype, size):
    x = normal(SIZES[size], dtype)
    ends = np.random.default_rng(0).integers(1, 65, x.size).cumsum()
    offsets = np.concatenate([[0], ends[ends < x.size], [x.size]])
    lengths = np.diff(offsets)
    index = np.arange(lengths.size).repeat(lengths)
    in_numpy = partial(by_reduceat, starts=offsets[:-1], lengths=lengths)
    expected = in_numpy(x.astype(np.float64))
    return Cell(
        Contender("nonlin", partial(nl.sequence_softmax, x, offsets)),
        [
            *rivals.numpy(in_float32(in_numpy), x),
            *rivals.pytorch(partial(by_scatter, count=lengths.size), x, index),
            *rivals.jitted(partial(by_segment_ops, count=lengths.size), x, index),
        ],
        lambda y: assert_close(y, expected, dtype),
    )


def graph_attention(_, dtype, size):
    edges, nodes = EDGES[size], EDGES[size] // EDGES_PER_NODE
    x, dy = (normal((edges, HEADS), dtype, seed) for seed in (0, 1))
    index = np.random.default_rng(0).integers(nodes, size=edges)

    def both_passes():
        y = nl.segment_softmax(x, index, nodes)
        return y, nl.segment_softmax.backward_from_output(y, dy, index, nodes)

    def summed(values):
        return np.stack([np.bincount(index, column) for column in values.T], axis=1)[index]

    def check(y, dx):
        weights = np.exp(x.astype(np.float64))
        assert_close(y, weights / summed(weights), dtype)
        assert_close(dx, y * (dy - summed(y * dy)), dtype, terms=abs(y * dy))

    in_torch = partial(by_scatter, index=rivals.tensor(index), count=nodes)
    return Cell(Contender("nonlin", both_passes), rivals.with_gradients(in_torch, x, dy=dy), check)


SEQUENCES = "Segments of 1 to 64 values"
GRAPHS = "Unsorted ids, edges × heads, both passes"
SUITES = [
    Suite(title, cell, [[name], list(DTYPES), [size]], every_cell=target)
    for title, cell, name, size, target in [
        (SEQUENCES, sequences, "sequence_softmax", "1M", 5),
        (SEQUENCES, sequences, "sequence_softmax", "16K", 0.95),
        (GRAPHS, graph_attention, "segment_softmax", "500000x8", 4),
        (GRAPHS, graph_attention, "segment_softmax", "5000x8", 0.95),
    ]
]

if __name__ == "__main__":
    sys.exit(not run(*SUITES))
