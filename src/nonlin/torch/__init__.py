"""PyTorch modules, and `accelerate`, which speeds up the ones that a model already has."""

from nonlin.torch.modules import Activation, Dropout
from nonlin.torch.swapping import Change, accelerate, restore

__all__ = ["Activation", "Change", "Dropout", "accelerate", "restore"]
