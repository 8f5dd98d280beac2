import logging

import pytest
from threadpoolctl import threadpool_limits

from nonlin.net.run.tracer import Tracer
from nonlin.netkernel import UntraceableError


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """Tests run side by side, where BLAS workers would only spin on each other's cores."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(autouse=True)
def only_warnings(caplog):
    """A command that ran earlier in this process leaves the log more talkative."""
    caplog.set_level(logging.WARNING, "nonlin.net")


@pytest.fixture
def layer_by_layer(monkeypatch):
    """Turns the network kernel off, whose sums have another order and so other last bits."""

    def refuse(*_):
        raise UntraceableError

    monkeypatch.setattr(Tracer, "__init__", refuse)
