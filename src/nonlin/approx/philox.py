"""Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (SC 2011).

The element at index i, in C order, takes word i mod 4 of counter (low and high halves of i div 4,
0, 0). The key is the low and high halves of the seed.
"""

from collections.abc import Sequence

from nonlin.approx.floats import high_product
from nonlin.expr.graph import Expr, lift
from nonlin.expr.ops import where

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10


def philox(counter: Sequence[Expr], key: Sequence[Expr]) -> tuple[Expr, ...]:
    """Four random words from a counter of four and a key of two.

    A word is a "u32", or the low half of a "u64" whose high half means nothing.
    """
    a, b, c, d = counter
    for _ in range(_ROUNDS):
        (a_high, a_low), (c_high, c_low) = map(_product, (a, c), _MULTIPLIERS)
        a, b, c, d = c_high ^ b ^ key[0], c_low, a_high ^ d ^ key[1], a_low
        key = [half + step for half, step in zip(key, _KEY_STEPS, strict=True)]
    return a, b, c, d


def _product(word: Expr, multiplier: int) -> tuple[Expr, Expr]:
    """Return the high word and the low word of the product."""
    if word.type == "u32":
        return high_product(word, multiplier), word * multiplier
    whole = (word & 0xFFFFFFFF) * multiplier
    return whole >> 32, whole


def block_words(block: Sequence[Expr], seed: Sequence[Expr]) -> tuple[Expr, ...]:
    """The words of elements 4·block to 4·block + 3. Both numbers come as low and high halves."""
    zero = lift(0, block[0].type)
    return philox([*block, zero, zero], seed)


def element_word(index: Sequence[Expr], seed: Sequence[Expr]) -> Expr:
    low, high = index
    a, b, c, d = block_words([(low >> 2) | (high << 30), high >> 2], seed)
    even = (low & 1) == 0
    return where((low & 2) == 0, where(even, a, b), where(even, c, d))
