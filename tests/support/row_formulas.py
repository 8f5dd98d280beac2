"""Seeded random row formulas, and the check of a formula against its own NumPy source."""

import inspect
import random

import numpy as np

import nonlin as nl

KEPT = {"axis": -1, "keepdims": True}
UNARY = [np.tanh, np.sin, nl.sigmoid, nl.softmax, nl.rms_norm, lambda u: np.sqrt(1 + u * u)]
BINARY = [np.add, np.subtract, np.multiply, lambda u, v: u / (1 + v * v)]
REDUCING = [np.mean, np.var, np.std, np.max, np.min, nl.logsumexp]
REDUCING += [lambda u, **kept: np.sum(u, **kept) / np.sqrt(u.shape[-1])]


def random_formula(seed):
    """Return a function of x and two parameters, with one to three results of mixed kinds."""

    def function(x, a=1.0, b=1.0):
        rng, whole, others = random.Random(seed), [x, x * a], [a, b]
        for _ in range(rng.randint(1, 3)):
            shared = rng.choice(REDUCING)(
                rng.choice(BINARY)(x, rng.choice(whole)) + 0.3 * x, **KEPT
            )
            others.append(rng.choice(BINARY)(shared, rng.choice(others)))
            whole.append(rng.choice(BINARY)(rng.choice(UNARY)(whole[-1]), others[-1]))
        more = rng.sample([others[-1], np.mean(whole[-1], axis=-1), whole[-2]], rng.randint(0, 2))
        return (whole[-1], *more) if more else whole[-1]

    return function


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def along(function, axis, ndim):
    """Return `function`, which works along the last axis, for rows along `axis`."""
    axes = sorted(int(i) for i in np.atleast_1d(axis) % ndim)
    if axes == [ndim - 1]:
        return function
    last = range(-len(axes), 0)

    def moved(x, **parameters):
        def flat(value):
            value = np.asarray(value)[(None,) * (ndim - np.ndim(value))]
            varies = any(value.shape[i] > 1 for i in axes)
            value = np.moveaxis(np.broadcast_to(value, x.shape) if varies else value, axes, last)
            return value.reshape(*value.shape[: -len(axes)], -1)

        def back(y):
            if y.ndim == ndim - len(axes):
                return y
            sizes = [x.shape[i] if y.shape[-1] > 1 else 1 for i in axes]
            return np.moveaxis(y.reshape(*y.shape[:-1], *sizes), last, axes)

        results = function(flat(x), **{name: flat(value) for name, value in parameters.items()})
        return tuple(map(back, as_tuple(results)))

    return moved


def assert_agrees(source, inputs, parameters, axis=-1):
    """Check the values, and each gradient along one random direction, in float64."""
    function, rng = nl.activation(source), np.random.default_rng(0)
    reference = along(source, axis, np.ndim(inputs[0]))
    options = {**parameters, "axis": axis} if function.kind == "axis" else parameters
    got, expected = function(*inputs, **options), as_tuple(reference(*inputs, **parameters))
    for ours, theirs in zip(as_tuple(got), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-10, 1e-12, strict=True)
    dys = tuple(rng.standard_normal(np.shape(y)) for y in expected)
    names = [*list(inspect.signature(source).parameters)[: len(inputs)], *parameters]
    values = [*inputs, *parameters.values()]
    dy = dys if isinstance(got, tuple) else dys[0]
    gradients = function.backward(*inputs, dy, **options, wrt=tuple(names))
    for i, gradient in enumerate(gradients):
        direction = rng.standard_normal(np.shape(values[i]))

        def total(step, i=i, direction=direction):
            moved = [x + step * direction if j == i else x for j, x in enumerate(values)]
            named = dict(zip(parameters, moved[len(inputs) :], strict=True))
            results = as_tuple(reference(*moved[: len(inputs)], **named))
            return sum(np.sum(y * dy) for y, dy in zip(results, dys, strict=True))

        assert np.shape(gradient) == np.shape(values[i])
        difference, terms = (total(1e-6) - total(-1e-6)) / 2e-6, gradient * direction
        assert abs(np.sum(terms) - difference) < 1e-6 * (1 + np.sum(abs(terms))), names[i]
