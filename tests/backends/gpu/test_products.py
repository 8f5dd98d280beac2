"""WebGPU's dense and sparse products against NumPy's and SciPy's."""

import numpy as np
import pytest
from scipy import sparse

import nonlin as nl
from nonlin.backends.webgpu.products import Runs, combine_rows, matmul
from tests.backends.gpu.promises import normal
from tests.backends.gpu.tools import webgpu


@pytest.fixture(params=["vulkan", pytest.param("opengl", marks=pytest.mark.slow)])
def device(request):
    return webgpu(request.param)


def inside_nans(device, x, transposed=False):
    """The whole array, and the view of it that holds `x`."""
    padded = np.pad(x, 1, constant_values=np.nan)
    whole = nl.to_device(np.asarray(padded, order="F" if transposed else "C"), device.name)
    return whole, whole[1:-1, 1:-1]


@pytest.mark.parametrize("transposed", [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (33, 9, 65), (3, 0, 2), (0, 3, 2), (257, 17, 259), (2, 70_001, 3)], ids=str
)
def test_dense(device, shape, transposed):
    a, b = normal(shape[:2]), normal(shape[1:], seed=1)
    views = [inside_nans(device, x, t)[1].view for x, t in zip((a, b), transposed, strict=True)]
    whole, out = inside_nans(device, np.full(shape[::2], np.nan, np.float32))
    matmul(device, *views, out.view)
    error = np.abs(np.asarray(out) - a.astype(float) @ b)
    assert (error <= 2**-21 * (np.abs(a) @ np.abs(b))).all()
    assert np.isnan(np.asarray(whole)).sum() == whole.size - out.size


def test_shapes_that_do_not_fit(device):
    x = nl.to_device(normal((2, 3)), device.name).view
    with pytest.raises(ValueError, match=r"product of \(2, 3\) and \(2, 3\)"):
        matmul(device, x, x, x)


OFFSETS = np.cumsum([0, 0, 1, 3, 0, 257, 70_001, 2, 0])


def combined(device, reduction, runs, rows):
    _, out = inside_nans(device, np.ones((len(runs.offsets) - 1, rows.shape[1]), np.float32))
    combine_rows(device, reduction, runs, inside_nans(device, rows)[1].view, out.view)
    return np.asarray(out)


def test_sparse(device):
    sources = np.random.default_rng(0).integers(50, size=OFFSETS[-1])
    weights, rows, targets = normal(OFFSETS[-1]), normal((50, 3)), np.arange(8)[::-1]
    got = combined(device, "sum", Runs(OFFSETS, sources, weights, targets), rows)[targets]
    exact = sparse.csr_array((weights.astype(float), sources, OFFSETS)) @ rows
    np.testing.assert_allclose(got, exact, 1e-5, 1e-5)


def test_maxima_keep_nan_and_infinity(device):
    rows = normal((OFFSETS[-1], 3)) - 9
    rows[[1, 900], 0], rows[:4, 1] = np.nan, -np.inf
    parts = np.split(rows, OFFSETS[1:-1])
    expected = [part.max(axis=0) if len(part) else np.zeros(3) for part in parts]
    np.testing.assert_array_equal(combined(device, "max", Runs(OFFSETS), rows), expected)
