"""The layer types. Importing a module registers those that it defines."""

from nonlin.net.layers import costs, data, dense, sequence, validation

__all__ = ["costs", "data", "dense", "sequence", "validation"]
