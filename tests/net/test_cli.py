"""nonlin train, evaluate and predict."""

import csv
import io
import json
import re
import signal

import numpy as np
import pandas as pd
import pytest

from nonlin import net
from nonlin.net.data import text
from tests.net.data.houses import houses
from tests.net.graphs import assert_all_close, classes, classifier, values
from tests.support.commands import nonlin as nonlin
from tests.support.commands import saved_figures as saved_figures
from tests.support.commands import start

LABELS = np.array(["=1+1", "b, c", "-2"])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph, (x, y) = classifier(drop_rate=0.1), classes(200).values()
    graph["layer"][0].update(columns="x*", standardize=True)
    graph["layer"][1].update(encoding="labels")
    (tmp_path / "net.json").write_text(json.dumps(graph))
    with (tmp_path / "data.csv").open("w", newline="") as file:
        header = [*(f"x{i}" for i in range(5)), "label"]
        csv.writer(file).writerows([header, *zip(*(x.T * 100), LABELS[y], strict=True)])


def test_train_evaluate_and_predict(nonlin):
    log = nonlin("train net.json data.csv -o model --learning-rate 0.03 --validation data.csv")
    assert log.splitlines()[-1].startswith("epoch 20: cost ")
    error = json.loads(nonlin("evaluate model data.csv --json"))["error"]
    assert error < 0.05
    assert "saturated" in nonlin("evaluate model data.csv --units")
    header, *rows = csv.reader(nonlin("predict model data.csv").splitlines())
    assert header == ["prediction", "probs.-2", "probs.=1+1", "probs.b, c"]
    as_text = np.array(["'=1+1", "b, c", "-2"])[classes(200)["label"]]
    assert np.mean([row[0] for row in rows] != as_text) == error
    nonlin("predict model data.csv -o out.npy")
    assert (np.load("out.npy") == np.array([row[1:] for row in rows], np.float32)).all()


def test_a_table_option(nonlin, tmp_path):
    nonlin("train net.json data.csv -o model --epochs 1")
    (tmp_path / "titled.csv").write_text("Sales\n" + (tmp_path / "data.csv").read_text())
    assert nonlin("evaluate model titled.csv --table skip=1") == nonlin("evaluate model data.csv")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train net.json data.csv -o data.csv", "would overwrite"),
        ("train net.json absent.csv -o model", "absent.csv"),
        ("train net.json data.csv -o absent/model", "no folder"),
        ("train data.csv net.json -o model", "not valid TOML"),
        ("train net.json data.csv -o model --learning-rate -1", "learning_rate"),
        ("train net.json data.csv -o model --plot curves.txt", ".png, .svg or .pdf"),
        ("train net.json data.csv -o model.png --plot model.png", "would overwrite"),
        ("evaluate data.csv data.csv", "not a checkpoint"),
    ],
)
def test_errors(nonlin, tmp_path, line, message):
    assert message in nonlin(line, 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "net.json"]


def test_ctrl_c_keeps_the_last_finished_epoch_and_resume_goes_on_from_it(nonlin):
    line = "train net.json data.csv -o model --epochs 1000000"
    with start(line) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        printed = 1 + len(process.stdout.readlines())
    assert process.returncode == 130
    finished = len(net.load("model").history)
    assert finished in (printed, printed + 1)
    nonlin(f"train net.json data.csv -o model --epochs {finished + 2} --resume")
    nonlin(f"train net.json data.csv -o whole --epochs {finished + 2}")
    assert_all_close(values(net.load("model")), values(net.load("whole")), 0)


def test_the_device_option_overrides_the_config_and_the_checkpoint(nonlin, tmp_path):
    nonlin("train net.json data.csv -o plain --epochs 2")
    graph = json.loads((tmp_path / "net.json").read_text())
    graph["layer"][2]["device"] = "cuda:999"
    (tmp_path / "net.json").write_text(json.dumps(graph))
    assert "--device cpu" in nonlin("train net.json data.csv -o model", 1)
    nonlin("train net.json data.csv -o model --epochs 1 --device cpu:1")
    assert net.load("model").layers["hidden"].device.name == "cpu:1"
    nonlin("train net.json data.csv -o model --epochs 2 --device cpu --resume")
    model = net.load("model")
    model.config["device"] = "cuda:999"
    model.save("model")
    for command in ("evaluate", "predict"):
        assert "cuda:999" in nonlin(f"{command} model data.csv", 1)
        expected = nonlin(f"{command} plain data.csv")
        assert nonlin(f"{command} model data.csv --device cpu") == expected
    nonlin("export model -o model.onnx")
    assert (tmp_path / "model.onnx").exists()


def test_resume_keeps_the_optimiser_and_refuses_another_config(nonlin, tmp_path):
    line, settings = "train net.json data.csv", "--optimizer sgd --momentum 0.5 --weight-decay 0.1"
    nonlin(f"{line} -o whole --epochs 2 {settings}")
    nonlin(f"{line} -o model --epochs 1 {settings}")
    nonlin(f"{line} -o model --epochs 2 --resume")
    assert_all_close(values(net.load("model")), values(net.load("whole")), 0)
    nonlin(f"{line} -o model --epochs 3 --resume --learning-rate 0.2")
    assert net.load("model").trainer.state.optimizer.optimizer == net.SGD(0.2, 0.5, False, 0.1)
    (tmp_path / "net.json").write_text((tmp_path / "net.json").read_text().replace("0.1", "0.2"))
    assert "another config" in nonlin(f"{line} -o model --resume", 1)


def test_the_plot_shows_the_run_and_leaves_it_as_it_was(nonlin, saved_figures, tmp_path):
    line = "train net.json data.csv --epochs 3 --validation data.csv"
    assert nonlin(f"{line} -o model --plot run.png") == nonlin(f"{line} -o plain")
    model = net.load("model")
    assert_all_close(values(model), values(net.load("plain")), 0)
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")
    cost, error, mean, std, dead, _ = (
        [line.get_ydata() for line in axes.lines] for axes in saved_figures[0].axes
    )
    assert cost[0] == pytest.approx([epoch.train["cost"] for epoch in model.history])
    assert error[0] == pytest.approx([epoch.validation["error"] for epoch in model.history])
    hidden = model.predict("data.csv", "hidden")
    assert len(mean[0]) == 4  # one from before the first epoch
    assert (mean[0][-1], std[0][-1]) == pytest.approx((hidden.mean(), hidden.std()), abs=1e-5)
    assert dead[0][-1] == model.report("data.csv")["hidden"].dead


def test_a_run_that_diverges_is_drawn_as_far_as_it_got(nonlin, saved_figures):
    line = "train net.json data.csv -o model --optimizer sgd --weight-decay 1"
    nonlin(f"{line} --epochs 2")
    assert "epoch 3" in nonlin(f"{line} --resume --learning-rate 1e30 --plot run.svg", 1)
    assert list(saved_figures[0].axes[0].lines[0].get_xdata()) == [1, 2]


def sales(tmp_path):
    frame = pd.DataFrame(houses(200)).drop(columns="note")
    frame.insert(0, "id", [f"{i:05}" for i in range(200)])
    frame.to_csv(tmp_path / "sales.csv", index=False)
    return frame


def test_from_a_table_to_predictions_that_can_be_joined(nonlin, tmp_path, monkeypatch):
    frame = sales(tmp_path)
    log = nonlin("train sales.csv --target price --write-config net.toml")
    assert re.search(r"(?s)city +categories.*--column.*Kept the best epoch.*RMSE", log)
    assert json.loads(nonlin("evaluate model.safetensors sales.csv --json"))["r2"] > 0.9
    monkeypatch.setattr(text, "BLOCK_BYTES", 1000)
    for name in ("out.csv", "out.parquet"):
        nonlin(f"predict model.safetensors sales.csv --keep id,price -o {name}")
    written = pd.read_csv("out.csv", dtype={"id": str, "price.given": str, "price": "f4"})
    pd.testing.assert_frame_equal(written, pd.read_parquet("out.parquet"))
    assert (list(written), list(written.id)) == (["id", "price.given", "price"], list(frame.id))
    nonlin("predict model.safetensors sales.csv -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy")[:, 0], written.price)
    nonlin("train net.toml sales.csv -o again")
    assert_all_close(values(net.load("again")), values(net.load("model.safetensors")), 0)


def test_a_class_is_predicted_under_the_targets_name_from_standard_input(
    nonlin, tmp_path, monkeypatch
):
    sales(tmp_path)
    nonlin("train sales.csv --target city --column area=ignore --epochs 1 -o model")
    assert "true \\ predicted" in nonlin("evaluate model sales.csv")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"price\n5\n")))
    assert nonlin("predict model -").splitlines()[0] == "city,city.Köln,city.Lima,city.Oslo"


@pytest.mark.parametrize("setting", ["-999", '["-999"]', "[-999]", "NA,-999"])
def test_words_for_a_gap_belong_to_the_model(nonlin, tmp_path, setting):
    sales(tmp_path)
    nonlin(f"train sales.csv --target price --epochs 1 -o model --table missing={setting}")
    (tmp_path / "new.csv").write_text("area,city\n-999,Oslo\n,Oslo\n0,Oslo\n")
    _, marked, empty, zero = nonlin("predict model new.csv").splitlines()
    assert marked == empty != zero


def test_train_loses_no_earlier_file(nonlin, tmp_path):
    nonlin("train net.json data.csv -o m.safetensors --epochs 1")
    first = (tmp_path / "m.safetensors").read_bytes()
    assert "absent.csv" in nonlin("train net.json absent.csv -o m.safetensors", 1)
    for epochs in (2, 3):
        nonlin(f"train net.json data.csv -o m.safetensors --epochs {epochs}")
    assert (tmp_path / "m.1.safetensors").read_bytes() == first
    assert [len(net.load(path).history) for path in sorted(tmp_path.glob("m.*"))] == [1, 2, 3]
    (tmp_path / "other.csv").write_text("precious")
    assert "not a nonlin model" in nonlin("train net.json data.csv -o other.csv", 1)
    assert (tmp_path / "other.csv").read_text() == "precious"


def test_resume_keeps_the_batch_size_and_says_when_nothing_is_left(nonlin, monkeypatch):
    nonlin("train net.json data.csv -o whole --epochs 2 --batch-size 7 --validation 0.2")
    nonlin("train net.json data.csv -o model --epochs 1 --batch-size 7 --validation 0.2")
    nonlin("train net.json data.csv -o model --epochs 2 --resume")
    assert_all_close(values(net.load("model")), values(net.load("whole")), 0)
    monkeypatch.setattr("sys.stderr", said := io.StringIO())
    nonlin("train net.json data.csv -o model --epochs 2 --resume")
    assert "nothing to do: model has had 2 epochs" in said.getvalue()


@pytest.mark.parametrize("again", ["", "--validation data.csv"])
def test_resume_after_early_stopping_keeps_the_best(nonlin, again):
    nonlin("train net.json data.csv -o model --epochs 2 --validation data.csv --patience 2")
    best = values(net.load("model"))
    nonlin(f"train net.json data.csv -o model --epochs 9 --resume --learning-rate 100 {again}")
    assert_all_close(values(net.load("model")), best, 0)
