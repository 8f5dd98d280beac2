"""PyTorch modules, `accelerate` for a model's own modules, and derivatives by a model's inputs.

The backend for `torch.compile` is in `compiler`, where PyTorch finds it by the name "nonlin".
"""

from nonlin.torch.modules import Activation, Dropout
from nonlin.torch.swapping import Change, accelerate, restore
from nonlin.torch.taylor import derivatives

__all__ = ["Activation", "Change", "Dropout", "accelerate", "derivatives", "restore"]
