import sys

import pytest

from tests.support.instruction_sets import AVAILABLE, ISAS


def pytest_collection_modifyitems(items):
    """Skip a case that is named after an instruction set which this processor lacks."""
    for item in items:
        isa = item.callspec.params.get("isa") if hasattr(item, "callspec") else None
        if isa in ISAS and isa not in AVAILABLE:
            item.add_marker(pytest.mark.skip(f"this processor cannot run {isa}"))


@pytest.fixture(autouse=True)
def seeded_torch():
    """A test draws the same tensors whichever tests ran before it."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
