"""What a cell means."""

from datetime import datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nonlin.net.data.values import date_readings, meaning, number_readings, spellings


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [
        ("12", 12, 12),
        ("-1.5e2", -150, None),
        ("1,5", None, 1.5),
        ("0.250", 0.25, None),
        ("1234.567", 1234.567, None),
        ("71.250", 71.25, 71250),
        ("71,250", 71250, 71.25),
        ("1,234.5", 1234.5, None),
        ("1.234.567", None, 1234567),
        ("1\u202f234,5", None, 1234.5),
        ("1’234.5", 1234.5, None),
        ("12,34,567", 1234567, None),
        ("$1,200.00", 1200, None),
        ("-$3", -3, -3),
        ("3,50 €", None, 3.5),
        ("(12.5)", -12.5, None),
        ("12-", -12, -12),
        ("12.5%", 0.125, None),
        ("TRUE", 1, 1),
        *((text, None, None) for text in ["1_2", "1 2", "1,2,3", "--1", "(1", ".", "1-2", "2²"]),
    ],
)
def test_numbers(text, point, comma):
    readings = {mark: float(number) for mark, number in number_readings(text).items()}
    assert (readings.get("."), readings.get(",")) == (point, comma)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.floats(allow_nan=False))
def test_every_float_reads_back(x):
    assert float(number_readings(repr(x))["."]) == x
    assert float(number_readings(repr(x).replace(".", ","))[","]) == x


@pytest.mark.parametrize(
    "text",
    [
        *["2024-01-31", "2024/1/31", "31.01.2024", "31/01/2024", "1/31/24", "31 Jan 2024"],
        *["January 31, 2024", "31-Jan-24", "2024-01-31 00:00:00", "2024-01-31T02:00+02:00"],
        *["1/31/2024 12:00 AM", "2024-01-31T00:00:00.000Z"],
    ],
)
def test_dates(text):
    assert meaning(text) == datetime(2024, 1, 31)


def test_what_is_not_one_date():
    assert len(set(date_readings("03/02/2024").values())) == 2
    assert meaning("03/02/2024") == "03/02/2024"
    assert meaning("03/02/2024", order="day-first") == datetime(2024, 2, 3)
    assert not any(map(date_readings, ["1.2.10", "2024-02-30", "1-2-3", "abc 1 2024"]))


@pytest.mark.parametrize("value", [Decimal(1), Decimal("-2.5"), datetime(2024, 1, 31, 9, 30)])
def test_each_usual_spelling_means_its_value(value):
    meant = {meaning(text, ",") if "," in text else meaning(text) for text in spellings(value)}
    assert meant - {datetime(2024, 1, 31)} == {value}
