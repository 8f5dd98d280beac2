"""Dense products, cut to the size at which NumPy's BLAS is fastest."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import NamedTuple

from threadpoolctl import threadpool_info

from nonlin.net.devices.interface import HostArray


class Small(NamedTuple):
    """The largest product that OpenBLAS runs on one thread.

    A product a few times this size is faster when it is cut into several small ones. Small products
    wake no worker, leave their result in the cache of the core that reads it next and, with
    AVX-512, need no packed operands.
    """

    multiplications: int = 0
    transposed_result: int = 2**63  # elements; a further limit if b is transposed and sums are long


_SMALL_BY_CORE = {
    **dict.fromkeys(["SkylakeX", "Cooperlake", "SapphireRapids"], Small(10**6, 1200)),
    **dict.fromkeys(["Haswell", "Zen"], Small(2**19 - 1)),
}
_LONG_SUM = 32
_WORTH_THREADS = 4  # times as large
_MAX_PIECES = 8
_MIN_ROWS = 4


def in_pieces(a: HostArray, b: HostArray, out: HostArray) -> tuple[HostArray, ...]:
    """Return views of the operands that make `np.matmul` take `a` in bands of rows."""
    pieces = _pieces(a.shape, b.shape, b.strides)
    if pieces == 1:
        return a, b, out
    return a.reshape(pieces, -1, len(b)), b, out.reshape(pieces, -1, b.shape[1])


@lru_cache(maxsize=1024)
def _pieces(a: tuple[int, int], b: tuple[int, int], b_strides: tuple[int, int]) -> int:
    """Return the number of equal bands of rows to cut `a` into."""
    rows, (depth, columns), small = a[0], b, _small()
    if not 0 < rows * depth * columns <= _WORTH_THREADS * small.multiplications:
        return 1
    most_rows = small.multiplications // (depth * columns)
    if b_strides[0] < b_strides[1] and depth >= _LONG_SUM:
        most_rows = min(most_rows, small.transposed_result // columns)
    even = (n for n in range(1, _MAX_PIECES + 1) if rows % n == 0)
    return next((n for n in even if _MIN_ROWS <= rows // n <= most_rows), 1)


@cache
def _small() -> Small:
    cores = (pool.get("architecture") for pool in threadpool_info())
    return next((_SMALL_BY_CORE[core] for core in cores if core in _SMALL_BY_CORE), Small())
