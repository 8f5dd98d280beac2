"""Products and formulas on the rows of tensors, as one network kernel forward and one backward."""

from nonlin.torch.network.kernels import DTYPES, NetworkKernels, is_narrow
from nonlin.torch.network.reference import run_by_steps
from nonlin.torch.network.steps import Network

__all__ = ["DTYPES", "Network", "NetworkKernels", "is_narrow", "run_by_steps"]
