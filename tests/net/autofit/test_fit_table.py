"""From a table and a target to a trained network."""

import dask.dataframe as dd
import numpy as np
import onnxruntime
import pandas as pd
import pytest

from nonlin import net
from nonlin.net.autofit.api import config_for
from tests.net.graphs import assert_all_close, values


def shop(rows=400, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "order_id": random.permutation(rows) + 5000,
            "size": random.lognormal(0, 1, rows).round(2),
            "age": np.where(random.random(rows) < 0.2, np.nan, random.integers(18, 80, rows)),
            "zip": random.choice(["01234", "90210", "00501"], rows),
            "country": random.choice(["NA", "DE", "FR"], rows),
            "day": np.datetime64("2024-01-01") + random.integers(300, size=rows),
        }
    )
    steps = 40 * (frame["size"] > 1) + 30 * frame.age.isna() + 20 * (frame.country == "NA")
    return frame.assign(
        price=1000 + steps + 25 * (frame.day.dt.day_of_week > 4) + random.normal(size=rows)
    )


def found(frame, target="price", task=None, query=None, **columns):
    return config_for(frame, target, task, query, columns, {})[1]


def test_the_kind_of_each_column_is_inferred_and_can_be_overruled():
    frame = shop().assign(same=1, empty=None, code=[f"k{i}" for i in range(400)], row=range(400))
    frame["note"] = [f"a note about order {i}" for i in range(400)]
    kinds = {column.name: column.kind for column in found(frame).features}
    assert kinds == {
        **dict.fromkeys(["order_id", "same", "empty", "code", "row"], "ignore"),
        "size": "numbers",
        "age": "numbers",
        "zip": "categories",
        "country": "categories",
        "day": "dates",
        "note": "text",
    }
    overruled = found(frame, AGE="categories", **{"c*": "ignore"})
    assert overruled.names("categories") == ["age", "zip"]
    assert f"{frame.day.min().date()} to {frame.day.max().date()}" in str(overruled)


@pytest.mark.parametrize(
    ("cells", "task", "gaps"),
    [
        ([0.5, 1.5, 2.5, 3.5], "regression", []),
        ([0, 1, 2, 1], "classification", []),
        (["0", "1", "NA", "1"], "classification", ["NA"]),
        (["yes", "no", "NA", "None"], "classification", ["NA"]),
        (["DE", "FR", "NA", "US"], "classification", []),
    ],
)
def test_the_task_is_inferred(cells, task, gaps):
    table = found(shop().assign(y=cells * 100), "y")
    assert (table.task, table.missing) == (task, gaps)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (shop(), {"target": "prize"}, "did you mean 'price'"),
        (shop(), {"size": "number"}, "did you mean 'numbers'"),
        (shop(), {"country": "numbers"}, "column 'country', row"),
        (shop(), {"task": "ranking"}, "needs a query"),
        (shop(), {"target": "country", "task": "regression"}, "is not a number"),
        (shop().assign(price=1), {}, "at least two different values"),
        (shop().assign(price=[f"p{i}" for i in range(400)]), {}, "too many different values"),
        (shop()[["order_id", "price"]], {}, "no column to predict 'price' from"),
        (shop().assign(size=[*range(399), "big"]), {}, "row 399.*'big'.*--column size=categories"),
        (shop().assign(day=["01/02/2024", "02/02/2024"] * 200), {}, "ambiguous date"),
    ],
)
def test_what_cannot_be_inferred_is_explained(frame, options, message):
    with pytest.raises(net.NetworkError, match=message):
        found(frame, **options)


def test_a_regression_from_a_frame_to_onnx(tmp_path, capsys):
    model, test = net.fit_table(shop(), target="price"), shop(seed=1)
    assert "Kept the best epoch" in capsys.readouterr().out
    assert model.score(test)["r2"] > 0.85
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(net.load(tmp_path / "model").predict(test), model.predict(test))
    model.export(tmp_path / "model.onnx")
    inputs = {"numbers": test[["age", "size"]], "gaps": test[["age"]].astype("f4")}
    inputs["dates"] = (test[["day"]] - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    inputs |= {"categories.zip": test.zip.str.lstrip("0"), "categories.country": test.country}
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (got,) = session.run(["price"], {name: x.to_numpy() for name, x in inputs.items()})
    np.testing.assert_allclose(got, model.predict(test), 1e-5)


def test_a_resaved_table_and_the_written_config_give_the_same_model(tmp_path):
    frame, options = shop(), {"epochs": 2, "verbose": False}
    model = net.fit_table(frame, "price", write_config=tmp_path / "net.toml", **options)
    other = frame.iloc[:, ::-1].rename(columns=str.upper)
    other.to_csv(tmp_path / "a.csv", sep=";", decimal=",", date_format="%d/%m/%Y", index=False)
    resaved = net.fit_table(tmp_path / "a.csv", "price", **options)
    np.testing.assert_array_equal(resaved.predict(frame), model.predict(frame))
    repeated = net.fit_table(frame, config=tmp_path / "net.toml", verbose=False)
    assert_all_close(values(repeated), values(model), 0)
    assert len((tmp_path / "net.toml").read_text().splitlines()) < 100


def test_text_is_classified_from_a_dask_frame():
    random = np.random.default_rng(0)
    good = random.integers(2, size=300)
    filler = [" ".join(random.choice([*"abcdefgh"], 3)) for _ in good]
    frame = pd.DataFrame({"text": np.array(["poor ", "great "], object)[good] + filler, "y": good})
    model = net.fit_table(dd.from_pandas(frame, 2), "y", epochs=8, verbose=False)
    assert (model.labels(), model.score(frame)["accuracy"]) == (["0", "1"], 1)


def test_a_ranker_from_queries_grades_and_features():
    def searches(seed):
        frame = shop(seed=seed).assign(query=np.arange(400) // 10)
        return frame.assign(grade=(frame.pop("price") - 990) // 30)

    model = net.fit_table(searches(0), "grade", query="query", epochs=30, verbose=False)
    scores = model.score(searches(1))
    assert scores["ndcg"] > 0.95 > 0.8 > scores.constant["ndcg"]
    assert model.predict(shop()).shape == (400, 1)
