"""What a cell means: a gap, a truth value, a number, a date or a category.

Every reader, every encoding and the ONNX export take these rules from here.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Hashable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

GAP_WORDS = frozenset(
    ["na", "n/a", "#n/a", "#na", "<na>", "nan", "nat", "null", "none", r"\n", "?"]
)
"""In any letter case, these are gaps among numbers and dates. Among categories they are text."""

TRUTH = {"true": "1", "false": "0"}
EPOCH = datetime(1970, 1, 1)

_SIGNS = str.maketrans("−–’\u00a0\u2009\u202f", "--'   ")
_SIGNS |= {0xFEE0 + code: code for code in range(0x21, 0x7F)}  # the full-width forms of ASCII
_DECORATED = re.compile(
    r"(?P<open>\()?(?P<sign>[-+]?)(?:[$€£¥₹] ?)?(?P<inner>-?)(?P<digits>[\d.,' ]*[\d.,])"
    r"(?P<exponent>e[-+]?\d{1,6})?(?: ?[$€£¥₹]|(?P<percent> ?%))?(?P<minus>-)?(?(open)\))"
)
_DIGITS = {
    mark: re.compile(
        rf"(?=.*\d)(?P<whole>\d*|(?!0)\d{{1,3}}(?P<group>[{other}' ])"
        rf"(?:\d{{3}}(?P=group))*\d{{3}}{lakh})(?:[{mark}](?P<fraction>\d*))?"
    )
    for mark, other, lakh in [(".", ",", r"|(?!0)\d\d?(?:,\d\d)+,\d{3}"), (",", ".", "")]
}

_MONTHS = "january february march april may june july august september october november december"
_MONTH = {m[:n]: i for i, m in enumerate(_MONTHS.split(), 1) for n in (3, 4, len(m))}
_DATE = re.compile(
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?P<cut>[-/. ]) ?(?P<b>\d\d?|[a-z]{3,9})(?:(?P=cut) ?|, )"
    r"(?P<c>\d{1,4})(?:(?:t|,? )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r" ?(?P<half>[ap]m)? ?(?P<zone>z|utc|[-+]\d\d(?::?\d\d)?)?)?"
)


def folded(text: str) -> str:
    """Remove the differences that a reader overlooks: letter case, width and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def spelled(text: str) -> str:
    """Return the spelling of a category that a vocabulary stores."""
    text = unicodedata.normalize("NFC", text.strip())
    if text.endswith(".0") and text[:-2].removeprefix("-").isdecimal():
        return text[:-2]  # A column of whole numbers turns to floats when one is missing.
    return text


def as_text(cell: Any) -> str:
    """Spell a cell of any type as a CSV file would. A gap is the empty string."""
    if isinstance(cell, str):
        return spelled(cell)
    if cell is None or (isinstance(cell, float | np.floating | Decimal) and cell != cell):
        return ""
    if isinstance(cell, datetime):
        return "" if cell != cell else str(in_utc(cell)).removesuffix(" 00:00:00")
    return spelled(cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell))


def in_utc(moment: datetime) -> datetime:
    """Drop a time zone, after converting to UTC. A time with no zone stays as it is."""
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def is_gap(text: str) -> bool:
    """Whether this text, in a column of numbers or dates, says that there is no value."""
    text = text.strip().lower()
    return not text or text in GAP_WORDS


def number_readings(text: str) -> dict[str, str]:
    """Map each decimal mark under which `text` is a number to that number, as Python spells it.

    "1.5" has one reading, "1.500" has two that differ, and "1_5" has none.
    """
    text = text.translate(_SIGNS).strip().lower()
    text = TRUTH.get(text, text)
    if text.isdecimal() or text.lstrip("+-") in ("inf", "infinity", "nan"):
        return dict.fromkeys(".,", text)
    if not (parts := _DECORATED.fullmatch(text)):
        return {}
    signs = "".join(filter(None, parts.group("open", "sign", "inner", "minus")))
    if len(signs) > 1:
        return {}
    sign = "-" * (signs not in ("", "+"))
    exponent = int((parts["exponent"] or "e0")[1:]) - 2 * bool(parts["percent"])
    return {
        mark: f"{sign}{re.sub('[^0-9]', '', _ascii(found['whole']))}"
        f".{found['fraction'] or 0}e{exponent}"
        for mark, pattern in _DIGITS.items()
        if (found := pattern.fullmatch(parts["digits"]))
    }


def date_readings(text: str) -> dict[str, datetime]:
    """Map each order, "day-first" or "month-first", under which `text` is a date to that date.

    Both agree on a date that starts with its year, names its month, or is written with points.
    """
    if not (parts := _DATE.fullmatch(folded(text[:50]))):
        return {}
    a, b, c = parts.group("a", "b", "c")
    if len(a) == 4 and a.isdecimal():
        orders = [(a, b, c)] * 2
    elif len(c) not in (2, 4) or (parts["cut"] in ". " and len(c) == 2):
        return {}
    elif a.isalpha():
        orders = [(c, a, b)] * 2
    else:
        orders = [(c, b, a), (c, b, a) if b.isalpha() or parts["cut"] == "." else (c, a, b)]
    readings = {}
    for order, (year, month, day) in zip(("day-first", "month-first"), orders, strict=True):
        with suppress(ValueError, OverflowError):
            readings[order] = _moment(year, month, day, parts)
    return readings


def days(moment: datetime) -> float:
    """Count the days since 1970-01-01, with the time of day as a fraction."""
    return (moment - EPOCH) / timedelta(days=1)


def meaning(text: str, mark: str | None = None, order: str | None = None) -> Hashable:
    """Return what the spellings of one value share: a `Decimal`, a `datetime` or the folded text.

    The decimal `mark` and the date `order` choose between readings. A date that needs an order and
    has none stays text.
    """
    if numbers := number_readings(text):
        number = Decimal(numbers.get(mark or ".") or next(iter(numbers.values())))
        return number if number.is_finite() else folded(text)
    dates = date_readings(text)
    if len(set(dates.values())) == 1:
        return next(iter(dates.values()))
    return dates.get(order or "") or folded(text)


def spellings(value: Hashable) -> Iterator[str]:
    """Yield the usual spellings of a `meaning`, for a runtime that can only look texts up."""
    if isinstance(value, Decimal) and abs(value.adjusted()) < 30:
        whole, _, fraction = f"{value:f}".partition(".")
        fraction = fraction.rstrip("0")
        for places in range(max(len(fraction), 1), len(fraction) + 3):
            yield from (f"{whole}{mark}{fraction:0<{places}}" for mark in ".,")
        if not fraction:
            yield from (whole.zfill(width) for width in range(len(whole), max(len(whole), 10) + 1))
            yield from (word for word, number in TRUTH.items() if number == whole)
    elif isinstance(value, datetime):
        month = _MONTHS.split()[value.month - 1][:3]
        forms = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y"]
        dates = [*map(value.strftime, forms), f"{value.day} {month} {value.year}"]
        times = ["", f" {value:%H:%M}", f" {value.time()}", f"T{value.time()}"]
        yield from (date + time for date in dates for time in times)


def _ascii(digits: str) -> str:
    return digits if digits.isascii() else "".join(str(unicodedata.digit(c, c)) for c in digits)


def _moment(year: str, month: str, day: str, parts: re.Match[str]) -> datetime:
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # POSIX's rule
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    date = f"{century + int(year):04}-{_MONTH.get(month) or int(month):02}-{int(day):02}"
    zone = "Z" if parts["zone"] in ("z", "utc") else parts["zone"] or ""
    return in_utc(datetime.fromisoformat(f"{date}T{hour:02}{parts['rest'] or ''}{zone}"))
