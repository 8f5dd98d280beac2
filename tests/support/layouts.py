"""Arrays in seeded random layouts, inside memory that shows any access beyond them."""

import ctypes
import mmap

import numpy as np

from nonlin import system

PAGE = mmap.PAGESIZE
FILLER = 0xA5


def _forbid(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(PAGE)
    if system.WINDOWS:
        no_access, before = 1, ctypes.c_ulong()
        assert ctypes.windll.kernel32.VirtualProtect(*page, no_access, ctypes.byref(before))
    else:
        assert ctypes.CDLL(None).mprotect(*page, 0) == 0


def fenced_bytes(count, at_end=True):
    """Bytes that end, or start, at a page which kills the process that touches it."""
    room = -(-count // PAGE) * PAGE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)
    for fence in (0, PAGE + room):
        _forbid(pages.ctypes.data + fence)
    start = PAGE + room - count if at_end else PAGE
    return pages[start : start + count]


def fenced(values, at_end=True):
    """A contiguous copy that touches an unreadable page."""
    copy = fenced_bytes(values.nbytes, at_end).view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


class Placed:
    """`array` holds `values` with shuffled, reversed, spaced or unaligned axes, between fences."""

    def __init__(self, values, rng):
        shape, size = values.shape, values.itemsize
        strides, unit = [0] * values.ndim, size
        for axis in rng.permutation(values.ndim):
            unit = unit * rng.choice([1, 1, 1, 2, 3]) + (rng.random() < 0.1)
            strides[axis] = int(unit * rng.choice([1, 1, -1]))
            unit *= max(shape[axis], 1)
        reaches = [stride * max(n - 1, 0) for stride, n in zip(strides, shape, strict=True)]
        offset, margin = -sum(min(reach, 0) for reach in reaches), int(rng.choice([0, 0, 1, 64]))
        span = sum(map(abs, reaches)) + size
        self._memory = fenced_bytes(span + 2 * margin, at_end=rng.random() < 0.7)
        self._memory[:] = FILLER
        self.array = np.ndarray(shape, values.dtype, self._memory, offset + margin, strides)
        self.array[...] = values

    def spilled(self):
        """Whether any byte around or between the elements was written. Wipes the elements."""
        self.array.view(f"u{self.array.itemsize}")[...] = (
            2 ** (8 * self.array.itemsize) // 255 * FILLER
        )
        return bool((self._memory != FILLER).any())


def random_shape(rng, most=3000):
    """Lengths around every vector width, and some of 0 and 1."""
    lengths = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 130, 257]
    while True:
        shape = [int(n) for n in rng.choice(lengths, rng.integers(0, 5))]
        if shape and rng.random() < 0.05:
            shape[rng.integers(len(shape))] = 0
        if np.prod(shape) <= most:
            return tuple(shape)


def normal(shape, dtype=np.float32, seed=0, scale=3.0):
    return np.asarray(scale * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def assert_same_bits(got, expected, note=""):
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), note
    bits = f"u{got.itemsize}"
    np.testing.assert_array_equal(got.view(bits), expected.view(bits), err_msg=str(note))
