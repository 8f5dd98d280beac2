"""Shows, as skipped tests, the checks that other tests leave out on this machine."""

import numpy as np
import pytest

from nonlin.backends.cpu.jit import host_isa
from tests.oracle.inputs import JUDGED_DTYPES
from tests.support.instruction_sets import ISAS, worker


@pytest.mark.parametrize("isa", ISAS)
def test_each_worker_runs_its_own_instruction_set(isa):
    assert worker(isa)(host_isa).name == isa


@pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="float64's bounds need a wider longdouble"
)
def test_float64_is_held_to_its_bounds():
    assert np.dtype(np.float64) in JUDGED_DTYPES
