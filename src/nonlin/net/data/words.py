"""Cuts text into words."""

import re
import unicodedata
from functools import cache

from nonlin.net.data.values import folded

_ASCII_WORD = re.compile(r"\w+(?:'\w+)*")


def words(text: str) -> list[str]:
    """Return the folded runs of letters and digits, which may have apostrophes inside."""
    text = folded(text)
    return (_ASCII_WORD if text.isascii() else _word()).findall(text)


@cache
def script_marks() -> str:
    """Return the vowel signs of scripts such as Devanagari and Thai, which `\\w` lacks."""
    marks = (c for c in map(chr, range(0x20000)) if unicodedata.category(c) in ("Mn", "Mc"))
    return "".join(
        c for c in marks if not unicodedata.name(c).startswith(("COMBINING", "VARIATION"))
    )


@cache
def _word() -> re.Pattern[str]:
    return re.compile(_ASCII_WORD.pattern.replace(r"\w", rf"[\w{script_marks()}]"))
