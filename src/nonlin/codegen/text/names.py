"""Makes a user's text safe to put in source code, as a name, a string or part of a comment."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence


def identifier(text: str) -> str:
    """Keep the ASCII letters and digits, joined by single underscores. The result may be empty."""
    return "_".join(re.findall("[A-Za-z0-9]+", unicodedata.normalize("NFKD", text)))


def distinct_identifiers(texts: Sequence[str]) -> list[str]:
    """Return an identifier for each text. They are numbered if any would be empty or alike."""
    names = list(map(identifier, texts))
    if "" in names or len({name.lower() for name in names}) < len(names):
        return [identifier(f"{i} {name}") for i, name in enumerate(names)]
    return names


def check_prefix(prefix: object) -> None:
    if not isinstance(prefix, str) or prefix != identifier(prefix) or not prefix[:1].isalpha():
        raise ValueError(
            f"prefix must be an ASCII identifier that starts with a letter: {prefix!r}"
        )


def quoted(text: str) -> str:
    """Return a C string literal of the text in UTF-8. It is printable ASCII, with no trigraph."""
    data = text.encode(errors="backslashreplace")
    escaped = re.sub(rb'[^ -~]|["\\]|(?<=\?)\?', lambda match: b"\\%03o" % match[0][0], data)
    return f'"{escaped.decode()}"'
