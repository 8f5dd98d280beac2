import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """Tests run side by side, where BLAS workers would only spin on each other's cores."""
    with threadpool_limits(1, "blas"):
        yield
