"""CuPy's default path, with NumPy and SciPy in the place of CuPy, which mirrors them."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import nonlin as nl
from nonlin.interop import array_api
from tests.backends.gpu import cuda_on_host
from tests.backends.gpu.promises import assert_close, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # CuPy gives none


class OnCard(np.ndarray):
    __module__ = "cupy"


@pytest.fixture
def evaluated(monkeypatch):
    """List the programs that go node by node."""
    names, apply = [], array_api.apply

    def noted(operation, arguments, outs, special):
        names.append(operation.program.name)
        return apply(operation, arguments, outs, special)

    with cuda_on_host.libraries(), pytest.MonkeyPatch.context() as patch:
        adapter = sys.modules["nonlin.interop.cupy"]
        own = {"cuda": adapter.cupy.cuda, "random": np.random.default_rng(0)}
        patch.setattr(adapter, "cupy", SimpleNamespace(**vars(np) | own))
        patch.setattr(array_api, "apply", noted)
        patch.delenv("NONLIN_CUDA")
        yield names


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("name", ["relu", "gelu", "silu", "softmax"])
def test_a_built_in_takes_the_librarys_operators_and_keeps_its_limits(evaluated, name, dtype):
    x, inf = normal((9, 3), dtype), np.inf
    x[:4] = [[-inf] * 3, [0, np.nan, 1], [inf, 5, inf], [0, -inf, 2]]
    given = x.copy().view(OnCard)
    assert_close(nl.get(name)(given), nl.get(name)(x))
    np.testing.assert_array_equal(given, x)
    assert nl.get(name)(given, out=given) is given
    assert_close(given, nl.get(name)(x))
    assert not evaluated


def test_other_parameters_and_seeds_go_node_by_node(evaluated):
    x = normal((9, 3))
    assert_close(nl.silu(x.view(OnCard), beta=2.0), nl.silu(x, beta=2.0))
    assert_close(nl.softmax(x.view(OnCard), 0, scale=2.0), nl.softmax(x, 0, scale=2.0))
    np.testing.assert_array_equal(nl.dropout(x.view(OnCard), seed=1), nl.dropout(x, seed=1))
    assert evaluated == ["silu", "softmax", "dropout"]


def test_dropout_without_a_seed_takes_the_librarys_generator(evaluated):
    y = nl.dropout(np.ones(10_000, np.float32).view(OnCard), 0.75)
    assert set(y.tolist()) == {0, 4}
    assert abs(y.mean() - 1) < 0.1
    assert not evaluated
