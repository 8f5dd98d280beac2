"""The layer types. Importing a module registers those that it defines."""

from nonlin.net.layers import costs, cross_entropy, data, dense, sequence, validation

__all__ = ["costs", "cross_entropy", "data", "dense", "sequence", "validation"]
