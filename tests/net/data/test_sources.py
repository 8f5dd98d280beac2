"""Every form of a file gives the same values, or a message that says what is ambiguous."""

import gzip
import io
import json
import multiprocessing
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nonlin import net
from nonlin.net.data import delimited, sources, text

CLEAN = """pay,town,day,zip,member
41000,Évry,2023-05-04,01234,True
9500.5,"Lima, Peru",2023-04-05,00501,False
63750,Köln,2023-05-04,90210,True
"""
FRAME = pd.read_csv(io.StringIO(CLEAN), dtype={"zip": str})
TYPED = pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"])
SEMICOLONS = FRAME.to_csv(sep=";", index=False).replace(".0;", ";")


@pytest.fixture
def read(tmp_path):
    """Gives what a model that was trained on the clean file makes of a feed, or of some bytes."""
    graph = net.Graph()
    graph.data("pay", size=1, fill=-1.0)
    for name in ("town", "day", "zip", "member"):
        graph.data(name, size=9, encoding="categories")
    model = net.Network(graph, dtype="float64")

    def read(feed, name="table.csv", **keys):
        if isinstance(feed, str | bytes):
            (tmp_path / name).write_bytes(feed if isinstance(feed, bytes) else feed.encode())
            feed = tmp_path / name
        model.read_tables(**keys)
        model.prepare(feed)
        return {name: x.ravel().tolist() for name, x in model.forward(feed, "test").items()}

    read.clean = read(CLEAN)
    assert read.clean["pay"] == [41000, 9500.5, 63750]
    return read


FORMS = {
    "cp1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
    "a title": "Staff, May 2023\n\n" + CLEAN,
    "a padded title": "Staff,,,,\nmade by,pay,,,\n" + CLEAN,
    "decimal commas": SEMICOLONS.replace("9500.5", "9500,5"),
    "grouped by points": SEMICOLONS.replace("9500.5", "9.500,5").replace("41000", "41.000"),
    "grouped by commas": CLEAN.replace("9500.5", '"9,500.5"').replace("41000", '"41,000"'),
    "lost zeros": CLEAN.replace("01234", "1234").replace("00501", "501.0"),
    "other dates": CLEAN.replace("2023-05-04", "4 May 2023").replace("2023-04-05", "2023/04/05"),
    "other truth values": CLEAN.replace("True", "1").replace("False", "FALSE"),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "JSON Lines": FRAME.to_json(orient="records", lines=True),
}


@pytest.mark.parametrize("block", [2**23, 40])
@pytest.mark.parametrize("form", FORMS)
def test_a_text_file_as_saved(read, monkeypatch, form, block):
    if not form.startswith("grouped"):  # whose first row is ambiguous by itself
        monkeypatch.setattr(text, "BLOCK_BYTES", block)
    assert read(FORMS[form], "table") == read.clean


@pytest.mark.parametrize("frame", [FRAME, TYPED])
def test_typed_files_and_frames(read, tmp_path, frame, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CELLS", 10)
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    frame.to_feather(tmp_path / "a.feather")
    frame.to_json(tmp_path / "a.json", orient="records", date_format="iso")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/_SUCCESS").touch()
    for row, number in enumerate([1, 2, 10]):
        frame[row : row + 1].to_parquet(tmp_path / f"parts/part.{number}.parquet")
    files = [tmp_path / name for name in ("a.xlsx", "a.feather", "a.json", "parts")]
    coded = pa.Table.from_pandas(frame.astype({"town": "category"}))
    for feed in [frame, pl.from_pandas(frame), pl.from_pandas(frame).lazy(), coded, *files]:
        assert read(feed) == read.clean, feed


def test_the_sheet_with_the_columns_is_found(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about")
        FRAME.to_excel(book, sheet_name="2023")
        FRAME[::-1].to_excel(book, sheet_name="2024")
    assert read(tmp_path / "a.xlsx") == read.clean
    assert read(tmp_path / "a.xlsx", sheet=2024)["pay"] == read.clean["pay"][::-1]


def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path):
    index = pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["x", "y"])
    pd.DataFrame({"z": 0}, index).to_excel(tmp_path / "a.xlsx")
    assert texts(tmp_path / "a.xlsx") == ["a", "a", "b", "b"]


def test_an_encoding_that_must_be_named(read):
    assert read(CLEAN.encode("cp850"), encoding="cp850") == read.clean
    with pytest.raises(net.DataError, match="encoding=NAME"):
        read(CLEAN.encode("cp1252"), encoding="utf-8")
    with pytest.raises(net.ConfigError, match="text encoding"):
        read(CLEAN, encoding="utf-9")


@pytest.mark.parametrize(
    ("content", "key", "value"),
    [
        (SEMICOLONS.replace("9500.5", "9.500").replace("41000", "41.000"), "decimal", ","),
        (CLEAN.replace("9500.5", '"9,500"').replace("41000", '"41,000"'), "decimal", "."),
        (CLEAN.replace("2023-05-04", "04/05/2023").replace("9500.5", "9500"), "dates", "day-first"),
    ],
)
def test_what_is_ambiguous_names_the_key_that_settles_it(read, content, key, value):
    with pytest.raises(net.DataError, match=rf"row 1 \(line 2\).*ambiguous.*{key}={value}"):
        read(content)
    assert read(content, **{key: value}) == {**read.clean, "pay": [41000, 9500, 63750]}


def one_layer(**keys):
    graph = net.Graph()
    graph.data("x", **keys)
    return net.Network(graph, dtype="float64")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_text(content, "utf-8")
        return tmp_path / name

    return save


def test_other_columns_and_the_training_file_settle_the_decimal_mark(saved):
    model = one_layer(size=1)
    assert model.predict(saved("x;y\n1.250;0.5\n")).item() == 1.25
    assert model.predict(saved("x;y\n1.250;0,5\n")).item() == 1250
    assert model.predict(saved("x,y\n1.250,5\n")).item() == 1.25
    model.prepare(saved("x;y\n1,5;5\n"))
    assert model.predict(saved("x;y\n1.250;5\n")).item() == 1250
    assert model.predict(saved("x,y\n1.250,5\n")).item() == 1.25


@pytest.mark.parametrize(
    ("cells", "message"),
    [("1.5\n2.5\n2,5", "row 3.*decimal mark '.'"), ("$1\n€2", "row 2.*another currency")],
)
def test_a_column_keeps_to_one_notation(saved, cells, message):
    with pytest.raises(net.DataError, match=message):
        one_layer(size=1).predict(saved("x;y\n" + cells.replace("\n", ";a\n") + ";a\n"))


def test_a_word_for_a_gap_is_a_gap_among_numbers_and_text_among_categories(saved):
    path = saved("x,y\nNA,1\n#N/A,1\nnull,1\n3,1\n")
    assert one_layer(size=1, fill=0.0).predict(path).ravel().tolist() == [0, 0, 0, 3]
    assert one_layer(encoding="categories", vocabulary="NA").predict(path).tolist() == [1, 0, 0, 0]
    lines = saved(json.dumps({"x": np.nan}) + '\n{"y": 1}\n{"x": "3"}', "a.jsonl")
    assert one_layer(size=1, fill=0.0).predict(lines).ravel().tolist() == [0, 0, 3]


def texts(path, **keys):
    model = one_layer(size=99, encoding="categories")
    model.read_tables(**keys)
    ids = model.prepare(path).whole["x"].values
    return [["", *model.preparation.learned["x"].vocabulary][i] for i in ids]


@pytest.mark.parametrize(
    "cells", [['"Bad at first', "fine", 'it is 5"', "poor"], ['"Good" film', 'a "b"', "c"]]
)
def test_quotes_in_a_tsv_without_quoting_are_text(saved, cells):
    assert texts(saved("n\tx\n" + "".join(f"1\t{cell}\n" for cell in cells))) == cells


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_quoted_cell_may_span_lines_and_blocks(saved, monkeypatch, delimiter):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    cells = [*["a"] * 60, "one\n" * 50 + 'two, "2"', '5" wide', "x^2"]
    assert texts(saved(pd.DataFrame({"x": cells}).to_csv(sep=delimiter))) == cells


def test_a_file_without_a_header_is_cut_at_its_tab(saved):
    assert texts(saved("Nice, but slow\t0\n"), header=["x", "y"]) == ["Nice, but slow"]
    assert texts(saved("a,b~0\n"), header=["x", "y"], delimiter="~") == ["a,b"]
    assert texts(saved("x\ty\na,b\t0\n"), delimiter=r"\t") == ["a,b"]


@pytest.mark.parametrize("rows", ["1,2\n3\n", "1,2\n3\n4,5,6\n", '"1,",2\n3\n', '1,2\n"3"4,5\n'])
def test_no_broken_row_passes(saved, rows):
    with pytest.raises(net.DataError, match="line 3"):
        texts(saved("x,y\n" + rows))


def test_a_late_fault_has_its_row_and_line(saved, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 256)
    with pytest.raises(net.DataError, match=r"row 502 \(line 505\): 'no' is not a number"):
        one_layer(size=1).predict(saved('x,y\n1,"a\nb"\n\n' + "1,a\n" * 500 + "no,a\n"))


def test_a_long_cell_is_read_or_the_limit_is_named(saved):
    long = "a\n" * 100_000 + "b"
    assert texts(saved(f'x,y\n"{long}",1\n')) == [long]
    with pytest.raises(net.DataError, match="line 2 has a cell of over 16,777,216 characters"):
        texts(saved(f'x,y\n"\n{"a" * delimited.MAX_CELL}",1\n'))


def test_long_ids_stay_whole(saved, tmp_path):
    ids = [12345678901234567, 12345678901234568]
    decimals = pa.array(map(Decimal, ids), pa.decimal128(20, 0))
    pl.from_arrow(pa.table({"x": decimals})).write_parquet(tmp_path / "a.parquet")
    for path in (tmp_path / "a.parquet", saved("x\n" + "\n".join(map(str, ids)))):
        assert texts(path) == [*map(str, ids)]
        assert one_layer(ids=True).predict(path).tolist() == ids


def test_blank_rows_are_counted_and_totals_pointed_out(saved, caplog):
    assert texts(saved("x,y\na,1\n,\nb,2\n , \nTotal,3\n,\n")) == ["a", "b", "Total"]
    totals, blank = caplog.messages
    assert "row 3 (line 6) says 'Total'" in totals
    assert blank.startswith("skipped 2 rows of empty cells, the first on line 3")
    assert "--keep" in blank


@pytest.mark.parametrize("name", ["a.feather", "a.jsonl", "a.csv.gz", "a.parquet"])
def test_a_cut_off_file_is_named(tmp_path, name):
    content = {"a.jsonl": b'{"x": 1}\n{"x', "a.csv.gz": gzip.compress(CLEAN.encode())[:-9]}
    (tmp_path / name).write_bytes(content.get(name, b"PAR1"))
    with pytest.raises(net.DataError, match=name):
        texts(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_reads_csv_after_its_parent_did(saved):
    assert texts(path := saved("x,y\na,1\n")) == ["a"]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(texts, [path]).get(60) == ["a"]
