"""Dense products, cut to the size at which NumPy's BLAS is fastest."""

from __future__ import annotations

from functools import cache, lru_cache

from threadpoolctl import threadpool_info

from nonlin.net.devices.interface import HostArray

# With AVX-512, OpenBLAS has kernels for small products that neither pack their operands nor use
# threads. A product of a few times that size runs faster as several small ones, and its result
# stays in the cache of the core that reads it next.
_CORES_WITH_SMALL_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}
_SMALL = 10**6  # multiplications
_SMALL_RESULT = 1200  # elements; a further limit when b is transposed and the sums are long
_LONG_SUM = 32
_WORTH_THREADS = 4 * _SMALL
_MAX_PIECES = 8
_MIN_ROWS = 4


def in_pieces(a: HostArray, b: HostArray, out: HostArray) -> tuple[HostArray, ...]:
    """Views for `np.matmul`."""
    pieces = _pieces(a.shape, b.shape, b.strides)
    if pieces == 1:
        return a, b, out
    return a.reshape(pieces, -1, len(b)), b, out.reshape(pieces, -1, b.shape[1])


@lru_cache(maxsize=1024)
def _pieces(a: tuple[int, int], b: tuple[int, int], b_strides: tuple[int, int]) -> int:
    """Into how many equal bands of rows to cut `a`."""
    rows, (depth, columns) = a[0], b
    most_rows = _SMALL // (depth * columns or 1)
    if b_strides[0] < b_strides[1] and depth >= _LONG_SUM:
        most_rows = min(most_rows, _SMALL_RESULT // columns)
    if rows <= most_rows or rows * depth * columns > _WORTH_THREADS or not _has_small_kernels():
        return 1
    even = (n for n in range(2, _MAX_PIECES + 1) if rows % n == 0)
    return next((n for n in even if _MIN_ROWS <= rows // n <= most_rows), 1)


@cache
def _has_small_kernels() -> bool:
    return any(pool.get("architecture") in _CORES_WITH_SMALL_KERNELS for pool in threadpool_info())
