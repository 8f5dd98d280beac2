"""Pickles of earlier releases load, and new ones name nothing that could move."""

import io
import pickle
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

import nonlin as nl
from nonlin import pickling
from tests.stored.things import X, made, result_of

STORED = Path(__file__).parent / "stored/unversioned.pickle"
STABLE = {"nonlin.pickling:v1", "nonlin:dropout", "nonlin:stats"}


class Watching(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("nonlin") or f"{module}:{name}" in STABLE
        return super().find_class(module, name)


def copied(thing):
    return Watching(io.BytesIO(pickle.dumps(thing))).load()


def test_unversioned_pickles_give_what_they_gave_and_can_be_pickled_anew():
    things, gave = pickle.loads(STORED.read_bytes())
    assert things.keys() == made().keys()
    for name, thing in things.items():
        for each in thing, copied(thing):
            np.testing.assert_allclose(result_of(name, each), gave[name], 1e-14, err_msg=name)
    assert nl.log_softmax.defaults == {"axis": -1, "scale": 1.0}


@pytest.mark.parametrize("name", nl.names())
def test_a_built_in_comes_back_as_itself(name):
    assert copied(nl.get(name)) is nl.get(name)


def test_a_row_formula_that_calls_built_ins_keeps_its_gradients():
    function = nl.activation(lambda x, axis=0: (nl.softmax(x) * x, nl.logsumexp(x)))
    dys = X, X[0]
    np.testing.assert_array_equal(copied(function).backward(X, dys), function.backward(X, dys))


@pytest.mark.parametrize("static", [(), ("power",)])
def test_each_task_of_a_worker_gets_the_same_kernels(static):
    function = nl.activation(lambda x, power=2: nl.gelu(x) ** power, static=static)
    assert copied(function).formula is copied(function).formula


def test_every_entry_point_and_moved_name_exists():
    for path in [*pickling.ENTRY_POINTS.values(), *pickling.MOVED, *pickling.MOVED.values()]:
        if "torch" in path:
            pytest.importorskip("torch")
        assert resolve_name(path)


def test_a_kind_from_a_later_release_is_named():
    with pytest.raises(ValueError, match="newer release"):
        pickling.v1("hologram")
