"""Tables as people save them give the right values, or a message that says where and why."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nonlin import net

CLEAN = 'age,income,city,bought\n30,1.5,Oslo,yes\n40,,"Lima, Peru",no\n50,2.5,Oslo,no\n'
FRAME = {
    "age": [30, 40, 50],
    "income": [1.5, None, 2.5],
    "city": ["Oslo", "Lima, Peru", "Oslo"],
    "bought": ["yes", "no", "no"],
}
EXPECTED = {"numbers": [[30, 1.5], [40, 2], [50, 2.5]], "city": [1, 2, 1], "bought": [1, 0, 0]}


def network(table=None, **numbers):
    graph = net.Graph(table=table or {})
    graph.data("numbers", **{"columns": ["age", "income"], "fill": "mean", **numbers})
    graph.data("city", size=4, encoding="categories")
    graph.data("bought", size=2, encoding="labels")
    return net.Network(graph, dtype="float64")


def read(model, feed):
    model.prepare(feed)
    return {name: array.tolist() for name, array in model.forward(feed, "test").items()}


def saved(tmp_path, text):
    path = tmp_path / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def delimited(delimiter):
    return CLEAN.replace(",", delimiter).replace(f"{delimiter} ", ", ")


@pytest.mark.parametrize(
    ("text", "table"),
    [
        (CLEAN, {}),
        (CLEAN.rstrip(), {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r\n", 2), {}),
        (CLEAN.replace("\n", "\r"), {}),
        ("\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"), {}),
        (CLEAN.replace("\n", ",,\n"), {}),
        (CLEAN.replace(",", ", ").replace(",  ", ", "), {}),
        (CLEAN.replace("age,income", "AGE ,Income"), {}),
        (delimited(";"), {}),
        (delimited("\t"), {}),
        ("sep=;\n" + delimited(";"), {}),
        (delimited(";").replace(".", ","), {"decimal": ","}),
        ("Customers\n" + CLEAN, {"skip": 1}),
        (CLEAN.replace(",,", ",NA,"), {"missing": "NA"}),
        (CLEAN.partition("\n")[2], {"header": list(FRAME)}),
    ],
)
def test_csv_as_saved(tmp_path, text, table):
    assert read(network(table), saved(tmp_path, text)) == EXPECTED


def test_frames_parquet_and_npz(tmp_path):
    frame = pd.DataFrame(FRAME)
    frame.to_parquet(tmp_path / "a[1].parquet")
    frame[::-1].to_parquet(tmp_path / "a1.parquet")
    numbers = frame[["age", "income"]].to_numpy()
    np.savez(tmp_path / "a.npz", numbers=numbers, city=FRAME["city"], bought=FRAME["bought"])
    frames = [frame, frame.convert_dtypes(), frame.astype({"city": "category"}).iloc[:, ::-1]]
    for feed in (FRAME, *frames, tmp_path / "a[1].parquet", tmp_path / "a.npz"):
        assert read(network(), feed) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("40", "forty"), r"column 'age', row 2 \(line 3\): 'forty' is not a number"),
        (CLEAN.replace("40", "4_0"), "'4_0' is not a number; save plain numbers"),
        (CLEAN.replace("40", "inf"), "column 'age', row 2.*not a finite"),
        (CLEAN.replace("2.5,", ""), r"row 3 \(line 4\) has 3 cells.*before column 'bought'"),
        (CLEAN.replace("2.5", "2,5"), r"row 3 \(line 4\) has 5 cells.*after column 'bought'"),
        (CLEAN.replace("income", "incom"), "no column 'income'; did you mean 'incom'"),
        (CLEAN.replace("city", "age"), "more than one column is called 'age'"),
        (CLEAN.replace("yes", ""), "column 'bought', row 1.*an empty cell"),
        (CLEAN + "1,1,Oslo,maybe\n1,1,Oslo,yes\n", "row 4.*'maybe' is the rarest of 3 labels"),
        (CLEAN + '1,1,Oslo,"no\n1,1,Oslo,no\n', "line 5 is not valid CSV"),
        (CLEAN.partition("\n")[0], "no rows"),
        ("", "empty"),
    ],
)
def test_a_bad_table(tmp_path, text, message):
    model = network()
    with pytest.raises(net.DataError, match=message):
        model.prepare(saved(tmp_path, text))
    assert read(model, FRAME) == EXPECTED


def numbers(cells, **table):
    graph = net.Graph(table=table)
    graph.data("x", size=1)
    return net.Network(graph, dtype="float64").predict({"x": cells}).ravel().tolist()


@pytest.mark.parametrize("table", [{}, {"missing": "NA"}])
@pytest.mark.parametrize("cell", ["1_2", "1e1_0", b"1_2", "0x10", "1 2", np.complex64(1j)])
def test_no_cell_is_bent_into_a_number(cell, table):
    for cells in (np.array([cell]), np.array([1.5, "2", cell], object)):
        with pytest.raises(net.DataError, match=r"is not a (real )?number"):
            numbers(cells, **table)


def test_every_plain_spelling_of_a_number():
    cells = ["+12", " 12. ", "1.2E1", "１２．０", "١٢", b"12", Decimal(12), np.float16(12), 12]
    assert numbers(cells[:5]) == [12] * 5
    assert numbers(cells, missing="1_2") == [12] * 9


def test_codes_with_underscores_are_sorted_as_text():
    assert learned({"c": ["1_2", "3"]}, "labels") == ["1_2", "3"]


@pytest.mark.parametrize("objective", ["square_error", "auc-validation"])
def test_a_negative_row_weight_is_refused(objective):
    graph = net.Graph()
    graph.add(objective, "j", *(graph.data(name, size=1) for name in "xyw"))
    model, feed = net.Network(graph), {"x": [0, 1, 1], "y": [0, 1, 1], "w": [1, 0, 2]}
    assert model.evaluate(feed) == {"j": objective == "auc-validation"}
    with pytest.raises(net.DataError, match="row 1: -1 is a weight for 'j', so must be at least 0"):
        model.evaluate({**feed, "w": [1, -1, 2]})


def test_late_rows_are_neither_rounded_nor_dropped(tmp_path):
    text = "age,income,city,bought\n" + "1,2,a,no\n" * 40_000 + "1.7,2,a,no\n"
    numbers = read(network(), saved(tmp_path, text))["numbers"]
    assert (len(numbers), numbers[-1]) == (40_001, [1.7, 2])


def test_later_data_gets_the_preparation_of_the_training_data():
    model = network(standardize=True, columns="*e", size=2)
    with pytest.raises(net.DataError, match="call fit or prepare first"):
        model.forward(FRAME)
    model.prepare(FRAME)
    later = {"income": [None] * 3, "AGE": [40, 60, 40], "city": ["oslo", "Rome", None], "page": "x"}
    got = read(model, {**later, "bought": ["no"] * 3})
    assert got["numbers"][1] == pytest.approx([20 / np.std([30, 40, 50]), 0])
    assert got["city"] == [1, 0, 0]
    with pytest.raises(net.DataError, match="'never' is not one of the labels"):
        model.forward({**later, "bought": ["no", "never", "no"]})


def test_empty_cells_and_ids_out_of_range_are_named():
    with pytest.raises(net.DataError, match=r"column 'income', row 1.*an empty cell needs a value"):
        network(fill=None).prepare(pd.DataFrame(FRAME))
    graph = net.Graph()
    graph.data("age", size=50, ids=True)
    with pytest.raises(net.DataError, match=r"column 'age', row 2.*50 is not an id from 0 to 49"):
        net.Network(graph).prepare(pd.DataFrame(FRAME))


def test_a_category_has_one_spelling_in_every_format(tmp_path):
    graph = net.Graph()
    graph.data("code", size=3, encoding="categories")
    model = net.Network(graph)
    model.prepare(pd.DataFrame({"code": [7, None, 10, 10, 3, 7]}))
    assert model.predict(saved(tmp_path, "code\n7\n\n10.0\n3\n\n")).tolist() == [2, 0, 1, 0]


def test_unicode_forms_are_one_category_and_other_lookalikes_are_pointed_out(caplog):
    feed = {**FRAME, "age": ["−1", "2", "3"], "city": ["Zürich", "Zu\u0308rich", "ZÜRICH"]}
    got = read(network(), feed)
    assert (got["city"], got["numbers"][0][0]) == ([1, 1, 2], -1)
    assert "'Zürich' and 'ZÜRICH' look alike" in caplog.text


def test_a_column_that_is_spelled_otherwise_throughout_is_pointed_out(caplog):
    graph = net.Graph()
    graph.data("day", encoding="categories", vocabulary=["2020-01-31", "2020-02-01"])
    model = net.Network(graph)
    assert model.predict({"day": ["2020-01-31", "2021-01-01", ""]}).tolist() == [1, 0, 0]
    assert not caplog.text
    model.predict({"day": [43861, 43862, 43863]})
    assert "day: 3 of 3 categories are unknown" in caplog.text


def test_words():
    graph = net.Graph()
    graph.data("text", encoding="words", vocabulary=["good", "isn't"])
    words = net.Network(graph).predict({"text": ["It ISN’T good.", "", "Good, good"]})
    assert [ids.tolist() for ids in words] == [[0, 2, 1], [], [1, 1]]


@pytest.mark.parametrize("name", ["a.parquet", "a.npz", "a.xlsx"])
def test_a_file_that_is_not_what_it_says(tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(net.DataError, match=name):
        network().prepare(tmp_path / name)


def test_a_number_that_stands_for_an_empty_cell_does_so_in_every_format(tmp_path):
    frame = pd.DataFrame(FRAME).fillna(-999).assign(city=[5.0, -999, 5])
    frame.to_parquet(tmp_path / "a.parquet")
    for feed in (frame, tmp_path / "a.parquet", saved(tmp_path, frame.to_csv())):
        assert read(network({"missing": "-999"}), feed) == {**EXPECTED, "city": [1, 0, 1]}
    assert frame.income[1] == -999


def test_a_given_vocabulary_is_spelled_as_cells_are():
    graph = net.Graph()
    graph.data("litres", encoding="categories", vocabulary=["1.5", "2.0"])
    assert net.Network(graph).predict({"litres": [1.5, 2.0, "2.0", 2]}).tolist() == [1, 2, 2, 2]


@pytest.mark.parametrize("columns", [None, ["age", "income"]])
def test_a_frame_that_is_fed_to_one_layer_is_read_by_name(columns):
    model, frame = network(columns=columns, size=2), pd.DataFrame(FRAME)
    numbers = frame[["age", "income"]]
    for given in (numbers, numbers.iloc[:, ::-1], pd.DataFrame(numbers.to_numpy())):
        assert read(model, {**FRAME, "numbers": given}) == EXPECTED


def test_a_vocabulary_is_indexed_once(monkeypatch):
    model = network()
    read(model, FRAME)
    monkeypatch.setattr("nonlin.net.data.vocabulary.spelled", None)
    assert read(model, FRAME) == EXPECTED


def learned(feed, encoding="categories"):
    graph = net.Graph()
    graph.data("c", size=9, encoding=encoding)
    model = net.Network(graph)
    model.prepare(feed)
    return model.preparation.learned["c"].vocabulary


def test_vowel_signs_stay_in_their_words():
    assert learned({"c": ["दिन दान। สวัสดี ❤️"]}, "words") == ["दान", "दिन", "สวัสดี"]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.array([2**60 + 1, 2**60 + 2, None], "Int64"), [str(2**60 + 1), str(2**60 + 2)]),
        (np.float32([0.1, 2, np.nan]), ["0.1", "2"]),
        (pd.to_datetime(["2020-01-31", None]), ["2020-01-31"]),
        (pd.to_datetime(["2020-01-31 12:30", None]), ["2020-01-31 12:30:00"]),
    ],
)
def test_typed_columns_give_the_categories_of_their_csv(tmp_path, column, expected):
    frame = pd.DataFrame({"c": column})
    frame.to_parquet(tmp_path / "a.parquet")
    files = saved(tmp_path, frame.to_csv()), tmp_path / "a.parquet"
    for feed in (frame, {"c": frame.c}, pa.Table.from_pandas(frame), *files):
        assert learned(feed) == expected


def test_no_empty_row_is_dropped_silently(tmp_path, caplog):
    graph = net.Graph()
    graph.data("c", size=1, fill=9.0)
    model = net.Network(graph)
    assert model.predict(saved(tmp_path, 'c\n1\n""\n \n\n')).tolist() == [[1], [9]]
    assert model.predict(saved(tmp_path, "c,d\n1,1\n\n2,2\n,\n")).tolist() == [[1], [2]]
    assert not caplog.text
    assert model.predict(saved(tmp_path, "c,d\n1,1\n,\n2,2\n")).tolist() == [[1], [2]]
    assert "skipped 1 row of empty cells, the first on line 3" in caplog.text


def test_a_layer_that_only_validation_reads_learns_from_the_training_data():
    graph = net.Graph()
    graph.square_error("cost", graph.fc("y", graph.data("x", size=1), size=1), "x")
    graph.auc_validation("auc", "y", graph.data("z", size=1), graph.data("w", size=1, fill="mean"))
    model, feed = net.Network(graph), {"x": [1, 2], "z": [0, 1], "w": [1, 2]}
    with pytest.raises(net.DataError, match="the validation data has no rows"):
        model.fit(feed, validation={"x": [], "z": [], "w": []})
    model.fit(feed, validation={**feed, "w": [10, 20]})
    assert (model.preparation.learned["w"].fill, len(model.history)) == ([1.5], 1)
    net.Network(graph).fit({"x": [1, 2]})
