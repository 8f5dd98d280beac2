"""NumPy in CuPy's place. It checks what the CUDA device computes, and nothing of CuPy or a card."""

import sys
import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from tests.backends.gpu import cuda_on_host

_current = threading.local()


class OnCard(np.ndarray):
    def get(self):
        return np.array(self)


@contextmanager
def _card(ordinal):
    before, _current.card = getattr(_current, "card", None), ordinal
    try:
        yield
    finally:
        _current.card = before


def _with_a_card(function):
    def checked(*args, **kwargs):
        assert _current.card is not None
        return function(*args, **kwargs).view(OnCard)

    return checked


CUPY = SimpleNamespace(
    zeros=_with_a_card(np.zeros),
    asarray=_with_a_card(np.array),
    matmul=_with_a_card(np.matmul),
    cuda=SimpleNamespace(
        Device=_card,
        Stream=SimpleNamespace(null=nullcontext()),
        runtime=SimpleNamespace(getDeviceCount=lambda: 2, is_hip=False),
    ),
)


@contextmanager
def emulated(native):
    """With `native`, nonlin's CUDA kernels are compiled for the host and run there."""
    with (
        pytest.MonkeyPatch.context() as patch,
        cuda_on_host.emulated() if native else nullcontext(),
    ):
        patch.setenv("NONLIN_CUDA", "native" if native else "library")
        modules = {"cupy": CUPY, "cupyx.scipy.sparse": sparse}
        patch.setattr("nonlin.net.devices.cuda.import_module", modules.get)
        if native:
            backend = sys.modules["nonlin.interop.cupy"].CupyDevice
            patch.setattr(backend, "address_of", staticmethod(cuda_on_host.address_of))
            patch.setattr(backend, "view_of", backend.view)
        yield
