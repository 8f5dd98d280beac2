"""Every function, both ways, takes empty, 0-d and length-1 axes in every array library."""

import numpy as np
import pytest

import nonlin as nl

SHAPES = [(), (0,), (1,), (0, 3), (3, 0), (1, 1), (3, 1), (2, 0, 3)]
BLOCK = nl.fused("elu", 0.25, 2.0)


def converters(library):
    """Return the functions that make the library's array, and NumPy's from it."""
    module = pytest.importorskip(library)
    if library == "torch":  # A slice of an empty tensor has a null pointer with an offset.
        return lambda x: module.tensor(np.stack([x, x], -1))[..., 1], lambda y: y.detach().numpy()
    makers = {
        "numpy.ma": "array",
        "dask.array": "from_array",
        "xarray": "Variable",
        "array_api_strict": "asarray",
        "jax.numpy": "asarray",
    }
    make = getattr(module, makers[library])
    if library == "xarray":
        return lambda x: make(list("abc")[: x.ndim], x), np.asarray
    return make, np.from_dlpack if library == "array_api_strict" else np.asarray


def calls(name, shape):
    """Yield the function's forward call, then its backward one. Each takes a converter."""
    x = np.asarray(np.random.default_rng(0).uniform(0.1, 0.9, shape), np.float32)
    function = {"dropout": nl.dropout, "fused": BLOCK}.get(name) or nl.get(name)
    arrays, rest = [x], []
    options = {"seed": 3} if name in ("dropout", "fused", "rrelu", "alpha_dropout") else {}
    if name == "gumbel_softmax":
        options = {"seed": 3}
    elif name == "cross_entropy":
        arrays.append(np.full(shape[:-1], 0 if x.size else -100, np.int32))
    elif name.startswith(("segment", "sequence")):
        if not shape:
            return
        rest = [[0] * shape[0] if name == "segment_softmax" else [0, shape[0]]]
    elif name in ("glu", "maxout"):
        arrays = [np.concatenate([np.atleast_1d(x)] * 2, -1)]
    elif isinstance(function, nl.Activation):
        arrays *= len(function.formula.signature.inputs)
    yield lambda a: function(*map(a, arrays), *rest, **options)
    if hasattr(function, "backward"):
        dy = np.ones_like(np.asarray(function(*arrays, *rest, **options)))
        yield lambda a: function.backward(*map(a, [*arrays, dy]), *rest, **options)


@pytest.mark.parametrize("library", ["torch", "dask.array", "array_api_strict", "jax.numpy"])
def test_segments_take_any_trailing_shape(library):
    (put, get), ids = converters(library), [1, 0, 1, 1]
    x = np.random.default_rng(0).standard_normal((4, 2, 1, 3), np.float32)
    expected = nl.segment_softmax(x.reshape(4, 6), ids).reshape(x.shape)
    np.testing.assert_allclose(get(nl.segment_softmax(put(x), ids)), expected, 1e-5)


def check(library, name):
    put, get = converters(library)
    for shape in SHAPES:
        for call in calls(name, shape):
            ours, expected = (
                y if isinstance(y, tuple) else (y,) for y in (call(put), call(np.copy))
            )
            for y, wanted in zip(ours, expected, strict=True):
                np.testing.assert_allclose(
                    get(y), wanted, 1e-4, 1e-5, err_msg=str(shape), strict=True
                )


LIBRARIES = ["numpy.ma", "torch", "dask.array", "xarray", "array_api_strict", "jax.numpy"]
NAMES = [*nl.names(), "dropout", "fused"]
SAMPLE = ["gelu", "layer_norm", "cross_entropy", "logsumexp", "segment_softmax", "fused"]


@pytest.mark.parametrize("name", SAMPLE)
@pytest.mark.parametrize("library", LIBRARIES[:-1])
def test_one_function_of_each_kind(library, name):
    check(library, name)


@pytest.mark.slow
@pytest.mark.parametrize("library", LIBRARIES)
def test_every_function(library):
    """JAX compiles anew for each shape, so it takes only one of the elementwise functions."""
    skipped = set(nl.names("elementwise")) - {"gelu"} if library == "jax.numpy" else set(SAMPLE)
    for name in NAMES:
        if name not in skipped:
            check(library, name)


@pytest.mark.parametrize("name", [*SAMPLE[:2], "softmax", "logsumexp", "sigmoid"])
@pytest.mark.parametrize("shape", SHAPES)
def test_autograd_gives_zeros_where_nothing_was_selected(name, shape):
    torch = pytest.importorskip("torch")
    x = torch.ones(9, requires_grad=True)
    nl.get(name)(x[: int(np.prod(shape))].reshape(shape)).sum().backward()
    assert x.grad.isfinite().all()
    assert not x.grad[int(np.prod(shape)) :].any()
