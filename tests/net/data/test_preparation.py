"""What is learned from the training data, and what is said about later data."""

import pickle
import weakref

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from nonlin import net
from nonlin.net.data import learning, text
from nonlin.net.data.pairs import partners
from tests.net.data import houses
from tests.net.graphs import assert_all_close, normal, values

HOUSES = pd.DataFrame(houses.houses(200))


def test_a_standardised_target_comes_back_in_its_units():
    model = net.Network(houses.graph())
    model.fit(HOUSES, 10, 16, net.Adam(0.03))
    predicted = model.predict(HOUSES)
    assert np.abs(predicted.ravel() - HOUSES.price).mean() < 20_000
    raw = model.forward(HOUSES, "test")["y"]
    np.testing.assert_allclose(
        predicted, raw * HOUSES.price.std(ddof=0) + HOUSES.price.mean(), 1e-5
    )
    lazy = model.predict(dd.from_pandas(HOUSES, 3)).compute()
    np.testing.assert_allclose(lazy, predicted, 1e-6)


def test_plain_arrays_get_the_units_and_the_gaps_at_every_call():
    graph = net.Graph()
    graph.fc("y", graph.data("x", size=1))
    graph.square_error("cost", "y", graph.data("t", size=1, standardize=True))
    model, feed = net.Network(graph), {"x": np.zeros((1, 1), np.float32)}
    assert model.predict(feed) == model.predict(feed) == 0
    model.prepare({"x": [0, 0], "t": [10, 30]})
    assert model.predict(feed) == model.predict(feed) == 20


def learned(cells, encoding="categories", size=9, **keys):
    graph = net.Graph()
    graph.data("c", size=size, encoding=encoding, **keys)
    model = net.Network(graph)
    model.prepare({"c": cells})
    return model, model.preparation.learned["c"].vocabulary


def test_an_exact_spelling_wins_over_a_looser_match():
    model, vocabulary = learned(["007", "7", "1.10", "1.1", "a", "A", "02"])
    found = model.predict({"c": [*vocabulary, "07", 2]}).tolist()
    assert found == [1, 2, 3, 4, 5, 6, 7, 0, 1 + vocabulary.index("02")]


def test_the_spellings_of_a_date_or_a_truth_value_are_one_category():
    _, vocabulary = learned(["2020-01-31", "31.01.2020", "2020-01-31", "TRUE", "True", "True"])
    assert vocabulary == ["True", "2020-01-31"]


def test_dates_keep_the_order_of_the_training_data():
    model, _ = learned(["25/03/2024", "03/04/2024", "04/03/2024"])
    found = model.predict({"c": ["3/4/2024", "2024-04-03", "03/04/2024", "04/03/2024"]})
    assert found[0] == found[1] == found[2] != found[3]


def test_labels_lose_their_case_only_where_they_must():
    cells = ["Yes", "yes", "yes", "no"]
    assert learned(cells, "labels", 3)[1] == ["no", "Yes", "yes"]
    for size in (2, None):
        model, vocabulary = learned(cells, "labels", size)
        assert (vocabulary, model.predict({"c": cells}).tolist()) == (["no", "yes"], [1, 1, 1, 0])
    assert learned(["AA", "Aa", "aa"], "labels", None)[1] == ["AA", "Aa", "aa"]


@pytest.mark.parametrize("encoding", ["categories", "words"])
def test_many_unknown_values_give_one_warning(caplog, encoding):
    model, _ = learned(["a", "b"] * 50, encoding)
    model.predict({"c": ["a"] * 49 + [""] * 50 + ["new"]})
    assert not caplog.messages
    model.predict({"c": ["a"] * 50 + ["new"] * 10 + [f"new{i}" for i in range(40)]})
    (message,) = caplog.messages
    assert f"c: 50 of 100 {encoding} are unknown, such as 'new'" in message


def test_as_many_unknown_values_as_in_training_give_none(caplog):
    cells = [f"c{i}" for i in range(20)] * 5
    model, _ = learned(cells)
    model.predict({"c": cells})
    assert not caplog.messages


def test_a_vocabulary_from_a_trial_is_pointed_out(caplog):
    graph, random = net.Graph(), np.random.default_rng(0)
    graph.embedding("y", graph.data("c", size=99, encoding="categories"), size=1)
    graph.square_error("cost", "y", graph.data("t", size=1))
    frame = pd.DataFrame({"c": random.integers(60, size=500), "t": 1.0})
    model = net.Network(graph)
    model.fit(frame[:32])
    assert not caplog.messages
    model.fit(frame)
    assert "are unknown" in caplog.text
    assert "to learn them anew, fit a new Network" in caplog.text


def test_a_category_that_pandas_turned_into_a_gap_is_pointed_out(caplog):
    model, _ = learned(["NA", "DE"])
    model.predict(pd.DataFrame({"c": ["DE", None]}))
    assert "keep_default_na=False" in caplog.text


@pytest.mark.parametrize("wrap", [lambda frame: frame, lambda frame: dd.from_pandas(frame, 2)])
def test_a_frame_for_one_layer_is_read_by_name_or_refused(wrap):
    graph = net.Graph()
    graph.addto("y", graph.data("numbers", columns=["age", "income"]))
    model, frame = net.Network(graph), pd.DataFrame({"Income": [9, 8], "x": 0, "Age": [1, 2]})
    assert np.asarray(model.predict({"numbers": wrap(frame)})).tolist() == [[1, 9], [2, 8]]
    with pytest.raises(net.DataError, match="no column 'age'"):
        model.predict({"numbers": wrap(frame[["Income", "x"]])})


def test_rows_with_no_target_are_left_out_and_counted(caplog):
    gappy = HOUSES.assign(price=HOUSES.price.mask(HOUSES.index % 4 == 0))
    model, expected = net.Network(houses.graph()), net.Network(houses.graph())
    model.fit(gappy)
    assert caplog.messages == ["left out 50 rows with no target"]
    expected.fit(gappy.dropna())
    assert_all_close(values(model), values(expected), 0)
    assert model.evaluate(gappy) == model.evaluate(gappy.dropna())
    assert len(model.predict(gappy)) == 200
    with pytest.raises(net.DataError, match="'area', row 5 "):
        model.fit(gappy.assign(area=gappy.area.mask(gappy.index == 5, np.inf)))


def test_words_for_a_gap_are_saved_and_the_layout_of_a_file_is_not():
    model = net.Network(houses.graph())
    model.read_tables(missing=-999, skip=1)
    options = pickle.loads(pickle.dumps(model)).preparation.options
    assert (options.missing, options.skip) == (["-999"], 0)


def two_towers():
    graph = net.Graph()
    for side in ("left", "right"):
        x = graph.data(side, columns=[f"{side}_x"], standardize=True)
        ids = graph.data(f"{side}_kind", size=9, encoding="categories")
        kind = graph.embedding(f"{side}_v", {"layer": ids, "parameter": "kinds"}, size=1)
        both = {"layer": graph.concat(f"{side}_both", x, kind), "parameter": "w"}
        graph.fc(f"{side}_score", both, size=1, bias=False)
    graph.rank_cost("cost", "left_score", "right_score", graph.data("wins", size=1))
    grade, query = graph.data("grade", size=1), graph.data("query", encoding="groups")
    graph.pnpair_validation("pnpair", "left_score", grade, query)
    return net.Network(graph)


X = normal(400).ravel()
PLAIN = pd.DataFrame(
    {"left_x": X, "left_kind": "a", "grade": X.round(), "query": np.arange(400) % 9}
)


def test_towers_that_share_weights_share_their_preparation():
    pairs = {"left_x": X + 1, "right_x": X, "left_kind": ["a"] * 400, "right_kind": ["b"] * 400}
    model = two_towers()
    model.fit(pd.DataFrame(pairs).assign(wins=1), 5, 16, net.Adam(0.1))
    kept = model.preparation.learned
    assert kept["left"].mean == kept["right"].mean == pytest.approx([X.mean() + 0.5])
    assert kept["left_kind"].vocabulary == kept["right_kind"].vocabulary == ["a", "b"]
    assert model.evaluate(PLAIN)["pnpair"] > 100


def test_a_ranker_trains_from_a_plain_table():
    model = two_towers()
    model.parameters["w"].value = -1
    history = model.fit(PLAIN, 5, 16, net.Adam(0.1), validation=0.3)
    assert history[-1].validation["pnpair"] > 100
    assert model.score(PLAIN)["ndcg"] == pytest.approx(1)
    with pytest.raises(net.DataError, match="nothing to rank"):
        model.fit(PLAIN.assign(grade=1))


def test_a_partner_has_the_same_query_and_another_grade():
    random = np.random.default_rng(0)
    queries, grades = random.integers(40, size=120), random.integers(3, size=120)
    drawn = {(i, j) for _ in range(200) for i, j in enumerate(partners(queries, grades, random))}
    allowed = (queries[:, None] == queries) & (grades[:, None] != grades)
    allowed |= np.diag(~allowed.any(axis=1))
    assert drawn == set(zip(*allowed.nonzero(), strict=True))


def test_partitions_and_blocks_give_what_the_whole_gives(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 500)
    frame = HOUSES.assign(area=HOUSES.area.mask(HOUSES.index < 70))
    frame.to_csv(tmp_path / "a.csv")
    whole = net.Network(houses.graph(), dtype="float64")
    whole.fit(frame, 2, 10, shuffle=False)
    arrays = {key: da.from_array(frame[key].to_numpy(), 50) for key in frame}
    for feed in (dd.from_pandas(frame, chunksize=50), arrays, tmp_path / "a.csv"):
        model = net.Network(houses.graph(), dtype="float64")
        model.fit(feed, 2, 10, shuffle=False)
        assert_all_close(values(model), values(whole), 1e-9)
        assert model.evaluate(feed) == pytest.approx(whole.evaluate(frame))
        assert model.score(feed) == pytest.approx(whole.score(frame))
    vectors = model.predict(tmp_path / "a.csv", "vectors")
    np.testing.assert_array_equal(vectors.offsets, whole.predict(frame, "vectors").offsets)


def test_training_never_holds_two_partitions():
    alive = []

    def made(frame):
        assert sum(each() is not None for each in alive) <= 2
        alive.append(weakref.ref(frame := frame.copy()))
        return frame

    lazy = dd.from_pandas(HOUSES, 8).map_partitions(made, meta=HOUSES[:0])
    history = net.Network(houses.graph()).fit(lazy, 2, validation=0.2, patience=3)
    assert len(alive) > 8 * 4
    assert history[-1].validation["cost"] > 0


def test_the_median_of_more_rows_than_are_kept_is_close(tmp_path, monkeypatch):
    monkeypatch.setattr(learning, "SAMPLED_NUMBERS", 500)
    graph = net.Graph()
    graph.data("x", size=1, fill="median", standardize=True)
    model = net.Network(graph)
    model.prepare(dd.from_pandas(pd.DataFrame({"x": np.arange(10_000.0)}), 7))
    assert model.preparation.learned["x"].fill == pytest.approx([5000], 0.01)
    assert model.preparation.learned["x"].scale == pytest.approx([np.arange(10_000).std()])
