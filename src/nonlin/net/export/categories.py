"""Strings to their places in a vocabulary, whatever their letter case and the spaces around."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import reduce

import numpy as np

from nonlin.net.data.cells import folded
from nonlin.net.export.graph import Graph, Value

_NONE = -1
_OTHER_SPACES = "\t\r\n\N{NO-BREAK SPACE}"


def category_ids(
    g: Graph, texts: Value, vocabulary: Sequence[str], missing: Collection[str]
) -> Value:
    """-1 for an unknown one. An entry as it is written wins over one in another spelling."""
    exact = {
        spelling: i for i, entry in enumerate(vocabulary) for spelling in _same_cell(entry)
    } | dict.fromkeys(["", *missing], _NONE)
    alike = Counter(map(folded, vocabulary))
    loose = {"": _NONE}
    for i, entry in enumerate(vocabulary):
        if alike[folded(entry)] == 1:
            loose |= dict.fromkeys(_lookalikes(entry), i)
    texts = g.Concat(texts, np.array(["."], object), axis=0)  # StringNormalizer needs a row
    tidy = _single_spaced(g, texts, max(len(spelling.split()) for spelling in [*loose, *exact]))
    lower = g.StringNormalizer(tidy, case_change_action="LOWER", is_case_sensitive=1, locale="C")
    ids = g.looked_up(lower, loose, _NONE)
    for spelling in (tidy, texts):
        found = g.looked_up(spelling, exact, _NONE - 1)
        ids = g.Where(g.Less(found, _NONE), ids, found)
    return g.Slice(ids, [0], [-1])


def _same_cell(entry: str) -> Iterator[str]:
    yield from (entry, unicodedata.normalize("NFD", entry))
    if entry.removeprefix("-").isdecimal():
        yield f"{entry}.0"


def _lookalikes(entry: str) -> set[str]:
    """Only the locale "C" is on every machine, and it lowers only ASCII. So list the rest."""
    key = folded(entry)
    cases = {entry, entry.lower(), entry.upper(), key, key.upper(), key.title(), key.capitalize()}
    cases |= {case.replace("'", "’") for case in cases}
    cases |= {unicodedata.normalize("NFD", case) for case in cases}
    return {" ".join(c.split()).encode().lower().decode() for c in cases if folded(c) == key}


def _single_spaced(g: Graph, texts: Value, most: int) -> Value:
    """A text with more than `most` words keeps enough of them to match no entry."""
    empty, space = (g.constant(np.array(text, object)) for text in ("", " "))
    for other in _OTHER_SPACES:  # ONNX Runtime counts only " " as white space
        pieces, _ = _split(g, texts, most + 1, delimiter=other)
        texts = reduce(lambda a, b: g.StringConcat(g.StringConcat(a, space), b), pieces)
    (joined, *others), counts = _split(g, texts, most)
    for i, piece in enumerate(others, 1):
        gap = g.Where(g.Greater(counts, i), space, empty)
        joined = g.StringConcat(g.StringConcat(joined, gap), piece)
    return joined


def _split(g: Graph, texts: Value, cuts: int, **how: str) -> tuple[list[Value], Value]:
    """Always `cuts` + 1 pieces of each text, and how many of them it really has."""
    pieces, counts = g.nodes("StringSplit", 2, texts, maxsplit=cuts, **how)
    padding = g.filled(g.Concat(g.length(texts), [cuts + 1], axis=0), np.array("", object))
    pieces = g.Concat(pieces, padding, axis=1)
    return [g.Gather(pieces, i, axis=1) for i in range(cuts + 1)], counts
