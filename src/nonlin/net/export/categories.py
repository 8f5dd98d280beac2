"""Exports the lookup of strings in a vocabulary, by the rules of `data.vocabulary`."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterator, Sequence
from functools import cache, reduce

import numpy as np

from nonlin.net.data.values import spelled, spellings
from nonlin.net.data.vocabulary import Vocabulary
from nonlin.net.export.graph import Graph, Value

_NONE = -1
_OTHER_SPACES = "\t\r\n\N{NO-BREAK SPACE}"


def category_ids(
    g: Graph, texts: Value, vocabulary: Sequence[str], missing: Collection[str]
) -> Value:
    """Return each text's position, or -1. An exact spelling wins over a looser match."""
    known = Vocabulary(vocabulary)
    places = known.exact | dict.fromkeys(["", *map(spelled, missing)], _NONE)
    exact = {spelling: i for entry, i in places.items() for spelling in _same_cell(entry)}
    loose = {text: i for text, i in _other_spellings(known) if i >= 0} | {"": _NONE}
    for key, i in known.loose.items():
        loose |= dict.fromkeys(_lookalikes(key, spelled(vocabulary[i])), i)
    texts = g.Concat(texts, np.array(["."], object), axis=0)  # StringNormalizer needs a row
    tidy = _single_spaced(g, texts, max(len(spelling.split()) for spelling in [*loose, *exact]))
    ids = g.looked_up(_folded(g, tidy, loose), loose, _NONE)
    for spelling in (tidy, texts):
        found = g.looked_up(spelling, exact, _NONE - 1)
        ids = g.Where(g.Less(found, _NONE), ids, found)
    return g.Slice(ids, [0], [-1])


def _other_spellings(known: Vocabulary) -> Iterator[tuple[str, int]]:
    """Yield the usual spellings of the numbers, truth values and dates, placed as `predict` would.

    A date whose day and month could be swapped is left unknown, where `predict` refuses it.
    """
    for value in known.values:
        yield from ((text.lower(), known.place(spelled(text))) for text in spellings(value))


def _same_cell(entry: str) -> Iterator[str]:
    yield from (entry, unicodedata.normalize("NFD", entry))
    if entry.removeprefix("-").isdecimal():
        yield f"{entry}.0"


def _lookalikes(key: str, entry: str) -> list[str]:
    """Return what `_folded` makes of the texts that `folded` turns into `key`."""
    forms = [key, entry, *(unicodedata.normalize("NFD", form) for form in (key, entry))]
    return [" ".join(form.casefold().replace("’", "'").split()) for form in forms]


def _folded(g: Graph, texts: Value, keys: Collection[str]) -> Value:
    """Only the locale "C" is on every machine, and it lowers only ASCII.

    So each other character that could be part of a key is replaced in a step of its own.
    """
    texts = g.StringNormalizer(texts, case_change_action="LOWER", is_case_sensitive=1, locale="C")
    alphabet = set().union(*keys)
    for old, new in _other_cases().items():
        if alphabet.issuperset(new) and (most := max(key.count(new) for key in keys)):
            texts = _joined(g, *_split(g, texts, most, delimiter=old), new)
    return texts


@cache
def _other_cases() -> dict[str, str]:
    beyond_ascii = map(chr, range(0x80, 0x20000))  # no later character has a case
    return {"’": "'"} | {c: c.casefold() for c in beyond_ascii if c.casefold() != c}


def _single_spaced(g: Graph, texts: Value, most: int) -> Value:
    """A text with more than `most` words keeps enough of them to match no entry."""
    space = g.constant(np.array(" ", object))
    for other in _OTHER_SPACES:  # ONNX Runtime counts only " " as white space
        pieces, _ = _split(g, texts, most + 1, delimiter=other)
        texts = reduce(lambda a, b: g.StringConcat(g.StringConcat(a, space), b), pieces)
    return _joined(g, *_split(g, texts, most), " ")


def _joined(g: Graph, pieces: Sequence[Value], counts: Value, between: str) -> Value:
    empty, filler = (g.constant(np.array(text, object)) for text in ("", between))
    joined = pieces[0]
    for i, piece in enumerate(pieces[1:], 1):
        gap = g.Where(g.Greater(counts, i), filler, empty)
        joined = g.StringConcat(g.StringConcat(joined, gap), piece)
    return joined


def _split(g: Graph, texts: Value, cuts: int, **how: str) -> tuple[list[Value], Value]:
    """Always `cuts` + 1 pieces of each text, and how many of them it really has."""
    pieces, counts = g.nodes("StringSplit", 2, texts, maxsplit=cuts, **how)
    padding = g.filled(g.Concat(g.length(texts), [cuts + 1], axis=0), np.array("", object))
    pieces = g.Concat(pieces, padding, axis=1)
    return [g.Gather(pieces, i, axis=1) for i in range(cuts + 1)], counts
