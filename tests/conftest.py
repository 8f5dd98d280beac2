import sys

import pytest


@pytest.fixture(autouse=True)
def seeded_torch():
    """A test draws the same tensors whichever tests ran before it."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
