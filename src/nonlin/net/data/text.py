"""Turns a text file, which may be compressed, into blocks of whole lines in UTF-8."""

from __future__ import annotations

import codecs
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from nonlin.net.data.notation import how_to_set
from nonlin.net.errors import DataError

BLOCK_BYTES = 2**23

_GZIP = b"\x1f\x8b"
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]


def line_blocks(path: Path, encoding: str | None) -> Iterator[bytes]:
    """Yield the file's lines, each ending in a line feed, about `BLOCK_BYTES` at a time."""
    rest = b""
    try:
        for chunk in _in_utf8(_chunks(path), encoding):
            chunk = rest + chunk  # This copies nothing if `rest` is empty, as it usually is.
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
            rest = chunk[end:]
            if end:
                yield _with_line_feeds(chunk[:end])
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"it is not a whole gzip file: {error}") from None
    except UnicodeError as error:
        raise DataError(f"{error}; {how_to_set('encoding', 'NAME')}") from None
    if rest:
        yield _with_line_feeds(rest + b"\n")


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
        while chunk := file.read(BLOCK_BYTES):
            yield chunk + file.readline(BLOCK_BYTES)


def _in_utf8(chunks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """The first chunk that is not plain ASCII decides the encoding."""
    decoder = None
    for number, chunk in enumerate(chunks):
        if decoder is None and (encoding or not chunk.isascii()):
            decoder = codecs.getincrementaldecoder(encoding or _encoding_of(chunk))()
        if decoder is not None:
            chunk = decoder.decode(chunk).encode()
        yield chunk if number else chunk.removeprefix(codecs.BOM_UTF8)
    if decoder is not None:
        yield decoder.decode(b"", final=True).encode()


def _encoding_of(chunk: bytes) -> str:
    from charset_normalizer import from_bytes

    whole = chunk + b"\0" * (len(chunk) % 2)  # A chunk may end halfway through a UTF-16 line feed.
    matches = from_bytes(whole, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    fitting = {name for match in matches for name in match.could_be_from_charset}
    return next((name for name in _ENCODINGS if name in fitting), "utf_8")


def _with_line_feeds(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
