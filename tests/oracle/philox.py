"""Philox4x32-10 in NumPy, from the paper, and the dropout mask that the documented rule gives."""

import math

import numpy as np

LOW = 0xFFFFFFFF


def philox(counter, key):
    words = list(np.broadcast_arrays(*(np.asarray(word, np.uint64) for word in counter)))
    for turn in range(10):
        keys = [
            (k + turn * step) & LOW for k, step in zip(key, (0x9E3779B9, 0xBB67AE85), strict=True)
        ]
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [
            (second >> 32) ^ words[1] ^ keys[0],
            second & LOW,
            (first >> 32) ^ words[3] ^ keys[1],
            first & LOW,
        ]
    return np.stack(words)


def kept(index, p, seed):
    """Element i takes word i mod 4 of counter i div 4, and stays if its top 24 bits reach p."""
    index = np.asarray(index, np.uint64)
    words = philox([(index >> 2) & LOW, index >> 34, 0, 0], [seed & LOW, seed >> 32])
    return (np.choose((index & 3).astype(int), words) >> 8) / 2**24 >= p


def mask(shape, p, seed):
    return kept(np.arange(math.prod(shape)), p, seed).reshape(shape)
