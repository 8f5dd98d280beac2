import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import nonlin as nl
from tests.backends.gpu.tools import webgpu
from tests.interop.cases import CALLS, DY, IDS, W, X, assert_like_numpy, snake

FRAME = pd.DataFrame(X, index=list("uvwxyz"), columns=list("abcd"))
CUBE = xr.DataArray(X, {"t": np.arange(6) * 10, "c": list("abcd")}, name="h", attrs={"unit": "V"})


def in_pandas(x):
    return pd.DataFrame(x) if x.ndim == 2 else pd.Series(x)


def in_xarray(x):
    return xr.DataArray(x, dims=("t", "c") if x.ndim == 2 else "c" if len(x) == 4 else "t")


@pytest.mark.parametrize("wrap", [in_pandas, in_xarray])
@pytest.mark.parametrize("name", CALLS)
def test_every_kind_of_call(name, wrap):
    assert_like_numpy(name, CALLS[name](wrap))


def test_pandas_keeps_its_labels():
    pd.testing.assert_frame_equal(nl.tanh(FRAME), np.tanh(FRAME))
    pd.testing.assert_series_equal(nl.tanh(FRAME.a), np.tanh(FRAME.a))
    pd.testing.assert_index_equal(
        nl.relu(pd.Index([-1.0, 2], name="i")), pd.Index([0.0, 2], name="i")
    )
    pd.testing.assert_series_equal(nl.logsumexp(FRAME), np.log(np.exp(FRAME).sum(axis=1)))
    assert list(nl.glu(FRAME).columns) == ["a", "b"]


def test_pandas_matches_by_label_not_position():
    alpha = pd.Series(W, FRAME.columns)[::-1]
    dy = pd.DataFrame(DY, *FRAME.axes)[::-1]
    dx, d_alpha = snake.backward(FRAME, dy, alpha=alpha, wrt=("x", "alpha"))
    expected = snake.backward(X, DY, alpha=W, wrt=("x", "alpha"))
    pd.testing.assert_frame_equal(dx, pd.DataFrame(expected[0], *FRAME.axes))
    pd.testing.assert_series_equal(d_alpha, pd.Series(expected[1], FRAME.columns)[::-1])
    with pytest.raises(ValueError, match="up has other labels"):
        nl.swiglu(FRAME, pd.DataFrame(X))


def test_each_column_keeps_its_kind_of_float_and_its_missing_values():
    frame = pd.DataFrame({"f": [-1, 2], "i": [-1, 2], "n": [None, 2], "a": [None, 2]})
    got = nl.relu(frame.astype({"f": "float32", "n": "Int64", "a": "float32[pyarrow]"}))
    dtypes = {"f": "float32", "i": "float64", "n": "Float64", "a": "float32[pyarrow]"}
    pd.testing.assert_frame_equal(got, frame.clip(lower=0).astype(dtypes))
    with pytest.raises(TypeError, match="in column 'name'"):
        nl.relu(frame.assign(name=["1", "2"]))


@pytest.mark.parametrize("labelled", [FRAME, FRAME.a, CUBE])
def test_out(labelled):
    x = labelled.copy()
    assert nl.relu(x, out=x) is x
    assert np.array_equal(x, np.maximum(np.asarray(labelled), 0))
    assert np.asarray(labelled).min() < 0


def test_xarray_keeps_coordinates_name_and_attributes():
    xr.testing.assert_identical(nl.relu(CUBE), CUBE.copy(data=nl.relu(X)))
    expected = CUBE.isel(c=0, drop=True).copy(data=nl.logsumexp(X))
    xr.testing.assert_identical(nl.logsumexp(CUBE), expected)
    xr.testing.assert_identical(nl.glu(CUBE), CUBE[:, :2].copy(data=nl.glu(X)))
    xr.testing.assert_identical(nl.relu(CUBE.to_dataset()), nl.relu(CUBE).to_dataset())


def test_xarray_broadcasts_by_name():
    alpha = xr.DataArray(W, {"c": CUBE.c})
    xr.testing.assert_allclose(snake(CUBE.T, alpha), CUBE.copy(data=snake(X, W)).T)
    gradient = snake.backward(CUBE.T, CUBE, alpha=alpha, wrt="alpha")
    xr.testing.assert_allclose(
        gradient, alpha.copy(data=snake.backward(X, X, alpha=W, wrt="alpha"))
    )
    with pytest.raises(ValueError, match="align"):
        nl.swiglu(CUBE, CUBE[::-1])


def test_xarray_over_dask_stays_lazy():
    y = nl.softmax(CUBE.chunk(t=2), axis=0)
    assert isinstance(y.data, da.Array)
    xr.testing.assert_allclose(y, nl.softmax(CUBE, axis=0))


@pytest.mark.parametrize("function", [nl.glu, nl.logsumexp])
def test_a_smaller_dy_is_matched_by_label(function):
    expected = function.backward(X, function(X))
    assert np.array_equal(function.backward(FRAME, function(FRAME)[::-1]), expected)
    assert np.array_equal(function.backward(CUBE, function(CUBE).T), expected)
    with pytest.raises(ValueError, match="dy has other labels"):
        function.backward(FRAME, function(FRAME).reset_index(drop=True))
    with pytest.raises(ValueError, match="align"):
        function.backward(CUBE, function(CUBE)[::-1])


def test_segment_ids_belong_to_their_rows():
    ids = pd.Series(IDS, FRAME.index)[::-1]
    assert np.array_equal(nl.segment_softmax(FRAME, ids), nl.segment_softmax(X, IDS))
    with pytest.raises(ValueError, match="align"):
        nl.segment_softmax(CUBE, xr.DataArray(IDS, {"t": CUBE.t})[::-1])


def test_large_unsigned_integers_keep_their_sign():
    frame = pd.DataFrame({"u": np.uint64([2**63]), "i": [1]})
    assert nl.relu(frame).u[0] == nl.relu(frame.u.astype("UInt64"))[0] == 2.0**63


def test_a_bad_out_is_left_as_it_was():
    frame = pd.DataFrame({"f": [0.5, 1], "i": [1, -2]})
    with pytest.raises(TypeError, match="out must have the result's dtype float64, not int64"):
        nl.sigmoid(frame, out=frame)
    assert list(frame.f) == [0.5, 1]
    with pytest.raises(ValueError, match="align"):
        nl.relu(CUBE, out=CUBE[::-1].copy())


@pytest.mark.parametrize("function", [nl.relu, nl.glu])
@pytest.mark.parametrize("stray", [FRAME.groupby("a"), pd.NA, xr.DataTree()])
def test_what_is_not_an_array_is_named(function, stray):
    with pytest.raises(TypeError, match=type(stray).__name__):
        function(stray)


def test_a_series_holds_numbers_whatever_the_other_argument():
    x = FRAME.a.astype(np.float32)
    up = nl.to_device(x, webgpu("vulkan").name)
    pd.testing.assert_series_equal(nl.swiglu(x, up), nl.swiglu(x, x))


@pytest.mark.parametrize("function", [nl.relu, nl.sigmoid, nl.softmax], ids=lambda f: f.name)
@pytest.mark.parametrize(("dtype", "fill"), [("float32", 0), ("float64", np.nan), ("int64", 0)])
def test_sparse_columns_stay_sparse(function, dtype, fill):
    dense = pd.DataFrame({"a": [fill, 2, fill, -1], "b": [1, 3, fill, 2]}, dtype=dtype)
    sparse = dense.astype(pd.SparseDtype(dtype, fill))
    for pick in (lambda x: x, lambda x: x.a):
        expected = function(pick(dense))
        got = function(pick(sparse))
        assert got.sparse.to_dense().equals(expected)
    assert nl.relu(sparse.a).sparse.npoints <= 2
    assert isinstance(function(sparse.a.array), pd.arrays.SparseArray)
    assert function(sparse.assign(b=dense.b)).dtypes.map(type).a is pd.SparseDtype
    with pytest.raises(TypeError, match="out"):
        function(sparse, out=sparse)
