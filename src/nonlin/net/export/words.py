"""Exports the step from sentences to the ids of their words.

ONNX's string operators can neither fold case nor split at a class of characters. So the text
comes as code points, and is folded, cut and looked up with integer operators.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from nonlin.net.data.values import folded
from nonlin.net.data.vocabulary import UNKNOWN, Vocabulary
from nonlin.net.data.words import script_marks
from nonlin.net.export.graph import Graph, Value
from nonlin.net.export.segments import END, Segments, positions, running_total
from nonlin.net.sequences import offsets_of

_CODES = 0x34000  # no later character is a letter or a digit, or has another form
_PAIR = 2**21  # above every code point
_MOST_MARKS = 3  # that compose into one character
_PRIME = 2**31 - 1


def word_ids(g: Graph, text: Value, vocabulary: Sequence[str]) -> tuple[Value, Segments]:
    """`text` has a sentence in each row, padded with zeros."""
    codes, offsets = _unpadded(g, text)
    for _ in range(_MOST_MARKS):
        codes, offsets = _composed(g, codes, offsets)
    codes, offsets = _folded(g, codes, offsets)
    inside = _in_a_word(g, codes)
    first = g.And(inside, g.Not(_before(g, inside)))
    _, sentences = _kept(g, first, codes, offsets)
    bounds = g.Concat(g.Compress(positions(g, codes), first), g.length(codes), axis=0)
    letters, words = _kept(g, inside, codes, bounds)
    ids = _looked_up(g, letters, Segments(g, lambda: words), vocabulary)
    return ids, Segments(g, lambda: sentences, inner=True)


def _kept(g: Graph, keep: Value, codes: Value, offsets: Value) -> tuple[Value, Value]:
    return g.Compress(codes, keep), g.Gather(running_total(g, g.cast(keep, np.int64)), offsets)


def _before(g: Graph, values: Value, edge: Any = False) -> Value:
    return g.Slice(g.Concat([edge], values, axis=0), [0], [-1])


def _after(g: Graph, values: Value, edge: Any = False) -> Value:
    return g.Slice(g.Concat(values, [edge], axis=0), [1], [END])


def _unpadded(g: Graph, text: Value) -> tuple[Value, Value]:
    """Put the rows end to end. One zero stays after each, so that no word spans two."""
    ends = g.filled(g.Concat(g.length(text), [1], axis=0), np.array(0, np.int32))
    text = g.Concat(text, ends, axis=1)
    codes = g.Reshape(text, [-1])
    used = g.cast(codes, bool)
    bounds = g.Mul(
        positions(g, g.Concat(ends, np.zeros((1, 1), np.int32), axis=0)), g.Shape(text, start=1)
    )
    codes, offsets = _kept(g, g.Or(used, _before(g, used)), codes, bounds)
    return g.cast(codes, np.int64), offsets


def _composed(g: Graph, codes: Value, offsets: Value) -> tuple[Value, Value]:
    """Join each letter with a mark that follows it."""
    pairs = g.Add(g.Mul(codes, _PAIR), _after(g, codes, 0))
    whole = g.looked_up(pairs, _compositions(), 0)
    joins = g.Greater(whole, 0)
    return _kept(g, g.Not(_before(g, joins)), g.Where(joins, whole, codes), offsets)


def _folded(g: Graph, codes: Value, offsets: Value) -> tuple[Value, Value]:
    """Fold the case. One character may become several; unchanged ones follow the table."""
    forms = _other_forms()
    table = np.array([ord(c) for form in forms.values() for c in form], np.int64)
    sizes = np.array([1, *map(len, forms.values())], np.int64)
    entry = g.looked_up(codes, {code: i for i, code in enumerate(forms, 1)}, 0)
    own_place = g.Add(positions(g, codes), len(table))
    starts = g.Where(g.Equal(entry, 0), own_place, g.Gather(offsets_of(sizes) - 1, entry))
    grown = Segments.of_lengths(g, g.Gather(sizes, entry))
    sources = g.Add(grown.spread(starts), grown.places)
    return g.Gather(g.Concat(table, codes, axis=0), sources), g.Gather(grown.offsets, offsets)


def _in_a_word(g: Graph, codes: Value) -> Value:
    letter = g.Gather(_letters(), g.Min(codes, _CODES))
    between = g.And(_before(g, letter), _after(g, letter))
    return g.Or(letter, g.And(g.Equal(codes, ord("'")), between))


def _looked_up(g: Graph, letters: Value, words: Segments, vocabulary: Sequence[str]) -> Value:
    """Look words up by a hash, two weighted sums of their letters. Two collide once in 2⁶²."""
    known = Vocabulary(vocabulary).word_ids
    longest = max(map(len, known), default=0)
    factors = np.random.default_rng(0).integers(1, _PRIME, (longest + 1, 2))
    keys = {0: UNKNOWN}
    for word, i in known.items():
        products = (
            np.array([[ord(c)] for c in word], np.int64).reshape(-1, 1) * factors[: len(word)]
        )
        high, low = (products % _PRIME).sum(axis=0) % _PRIME
        keys[int(high) * _PRIME + int(low)] = i
    terms = g.Mul(g.Unsqueeze(letters, [1]), g.Gather(factors, g.Min(words.places, longest)))
    sums = g.Mod(words.sum(g.Mod(terms, _PRIME), 0), _PRIME)
    high, low = (g.Gather(sums, i, axis=1) for i in (0, 1))
    return g.looked_up(g.Add(g.Mul(high, _PRIME), low), keys, UNKNOWN)


@cache
def _letters() -> np.ndarray[Any, Any]:
    """Say for each code point whether words are made of it."""
    others = {"_", *script_marks()}
    return np.array([c.isalnum() or c in others for c in map(chr, range(_CODES + 1))])


@cache
def _other_forms() -> dict[int, str]:
    """`folded` drops the spaces at the ends of a text, so each character stands between digits."""
    forms = {code: folded(f"0{chr(code)}0")[1:-1] for code in range(_CODES)}
    return {code: form for code, form in forms.items() if form != chr(code)}


@cache
def _compositions() -> dict[int, int]:
    pairs = {}
    for whole in map(chr, range(_CODES)):
        parts = unicodedata.normalize("NFD", whole)
        if len(parts) > 1 and unicodedata.normalize("NFC", parts) == whole:
            base = unicodedata.normalize("NFC", parts[:-1])
            pairs[ord(base[0]) * _PAIR + ord(parts[-1])] = ord(whole)
    return pairs
