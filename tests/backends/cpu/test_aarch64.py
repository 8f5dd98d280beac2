"""On AArch64, under qemu-user, kernels pass the other tests' checks."""

import os
import shutil
import sys

import pytest

import nonlin as nl
from nonlin.backends.cpu.jit import host_isa
from tests.engine import test_array_layouts as layouts
from tests.functions import test_dropout as dropout
from tests.functions import test_fused as fused
from tests.functions import test_segments as segments
from tests.functions import test_softmax as softmax
from tests.functions import test_stats as stats
from tests.oracle import expectation, inputs
from tests.support.instruction_sets import Worker
from tests.support.processes import ROOT

TOOLS = "qemu-aarch64", "micromamba"

pytestmark = pytest.mark.slow
every_dtype = pytest.mark.parametrize("dtype", inputs.JUDGED_DTYPES, ids=str)


@pytest.fixture(scope="module")
def on_aarch64():
    """The reference values are computed outside the emulator, which is far quicker."""
    if sys.version_info[:2] != (3, 11) or not all(map(shutil.which, TOOLS)):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"needs Python 3.11, {' and '.join(TOOLS)}")
    worker = Worker("baseline", ROOT / ".ci/python/arm64")
    assert worker(host_isa).architecture == "aarch64"
    yield worker
    worker.close()


@every_dtype
@pytest.mark.parametrize("name", nl.names(kind="elementwise"))
def test_the_catalogue_keeps_its_bounds(on_aarch64, name, dtype):
    x = inputs.dense(dtype)
    expectation(name, x).check(on_aarch64(nl.get(name), x))
    x = inputs.differentiable(name, x)
    expectation(name, x, 1).check(on_aarch64(nl.get(name).grad, x))


@every_dtype
def test_layouts_dropout_and_the_fused_block(on_aarch64, dtype):
    on_aarch64(layouts.check_random_layouts, dtype, 0, 15)
    on_aarch64(layouts.check_random_gradients, dtype.num, 5)
    on_aarch64(dropout.check_random_layouts, dtype, 10)
    on_aarch64(fused.check_against_the_parts, dtype, (3, 11, 37))


@pytest.mark.parametrize("schedule", softmax.SCHEDULES)
def test_softmax(on_aarch64, schedule):
    for dtype, options in zip(inputs.JUDGED_DTYPES[::-1], softmax.OPTIONS, strict=False):
        on_aarch64(softmax.check_family, *softmax.SCHEDULES[schedule], dtype, *options)


@segments.every_form
def test_segments(on_aarch64, form):
    for dtype, columns in zip(inputs.JUDGED_DTYPES[::-1], segments.COLUMNS, strict=False):
        on_aarch64(segments.check_segments, form, columns, dtype, scrambled=False)


def test_stats(on_aarch64):
    x = stats.DATA["1e9 ± 0.001"][:9000]
    stats.assert_summarises(on_aarch64(nl.stats, x), x)
