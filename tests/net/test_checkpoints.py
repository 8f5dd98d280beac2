"""Saving, loading and resuming."""

import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import nonlin as nl
from nonlin import net
from tests.net.data.houses import houses
from tests.net.graphs import assert_all_close, classes, classifier, ids, values

VERSION_1 = Path(__file__).parent / "data" / "version-1.safetensors"


@pytest.fixture
def path(tmp_path):
    net.Network(classifier()).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("optimizer", [net.Adam(0.01, weight_decay=0.1), net.SGD(0.1, 0.9)])
def test_a_resumed_run_equals_an_uninterrupted_one(path, optimizer):
    graph = classifier(drop_rate=0.3, activation=nl.get("elu", alpha=0.5))
    whole, part = net.Network(graph, seed=3), net.Network(graph, seed=3)
    whole.fit(classes(), 5, 8, optimizer)
    part.fit(classes(), 2, 8, optimizer, checkpoint=path)
    for resumed in (net.load(path), pickle.loads(pickle.dumps(part))):
        resumed.fit(classes(), 3, 8)
        assert_all_close(values(resumed), values(whole), 0)
        assert resumed.history == whole.history


def test_early_stopping_resumes_too(path):
    def interrupt(epoch):
        if epoch.number == len(whole.history) - 2:
            raise KeyboardInterrupt

    noisy = {**classes(30), "label": ids(30, 3)}
    options = {"optimizer": net.Adam(0.01), "validation": classes(seed=1), "patience": 4}
    whole = net.Network(classifier())
    whole.fit(noisy, 99, **options)
    with pytest.raises(KeyboardInterrupt):
        net.Network(classifier()).fit(noisy, 99, checkpoint=path, on_epoch=interrupt, **options)
    resumed = net.load(path)
    assert len(resumed.fit(noisy, 99, checkpoint=path, **options)) == 2
    assert_all_close(values(net.load(path)), values(whole), 0)


def test_a_version_1_file():
    model, table = net.load(VERSION_1), {"size": [1.5, None], "colour": ["red", "mauve"]}
    assert model.labels() == ["no", "yes"]
    assert model.predict(table).ravel() == pytest.approx([0.667002, 0.48804], 1e-5)
    model.fit({**table, "answer": ["yes", "no"]})
    assert len(model.history) == 4
    assert model.predict(table).ravel() == pytest.approx([0.6775852, 0.4820875], 1e-5)


@pytest.mark.parametrize("kind", ["safetensors", "pickle"])
def test_an_interrupted_version_1_run_goes_on_as_it_would_have_and_in_units(path, kind):
    def standardised(model):
        return (model.predict(houses(2, 2)).ravel() - 304971.783) / 105394.688

    stored = VERSION_1.with_name(f"version-1-interrupted.{kind}")
    model = net.load(stored) if kind == "safetensors" else pickle.loads(stored.read_bytes())
    assert standardised(model) == pytest.approx([-0.4630347, -0.1317896], 1e-5)
    model.save(path)
    with safe_open(path, "numpy") as file:
        assert file.metadata()["version"] == "2"
    for each in (model, net.load(path)):
        each.fit(houses(), 3, 8, validation=houses(20, 1), patience=5)
        assert standardised(each) == pytest.approx([-1.0237159, -0.4455036], 1e-4)


@pytest.mark.parametrize("version", [1, 2])
def test_no_change_to_a_tensors_name_passes(path, version):
    stored = VERSION_1.with_name("version-1-interrupted.safetensors")
    net.load(stored).save(path)
    content = (stored if version == 1 else path).read_bytes()
    for name in load_file(stored):
        for changed in (name[:-1] + "x", name[:3] + "x" + name[4:]):
            path.write_bytes(content.replace(f'"{name}"'.encode(), f'"{changed}"'.encode()))
            with pytest.raises(net.CheckpointError):
                net.load(path)


def test_a_moving_average_is_what_is_kept_and_it_resumes(path):
    def interrupt(epoch):
        if epoch.number == 3:
            raise KeyboardInterrupt

    plain, whole, ends = net.Network(classifier()), net.Network(classifier()), []
    plain.fit(
        classes(), 5, on_epoch=lambda _: ends.append(plain.parameters["hidden.w0"].snapshot())
    )
    whole.fit(classes(), 5, average=0.1)
    expected = np.average(ends, 0, weights=[1, 2, 3, 4, 5])
    np.testing.assert_allclose(whole.parameters["hidden.w0"].value, expected, 1e-5, 1e-7)
    with pytest.raises(KeyboardInterrupt):
        net.Network(classifier()).fit(
            classes(), 5, average=0.1, checkpoint=path, on_epoch=interrupt
        )
    resumed = net.load(path)
    resumed.fit(classes(), 2, average=0.1)
    assert_all_close(values(resumed), values(whole), 0)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "truncated"),
        (lambda content: content[:100], "truncated"),
        (lambda content: content[:-1], "truncated"),
        (lambda content: pickle.dumps({"a": 1}), "not a checkpoint"),
        (lambda content: content[:-1] + b"\x55", "checksum"),
    ],
)
def test_a_damaged_file(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(net.CheckpointError, match=message):
        net.load(path)


def test_a_foreign_or_newer_file(path):
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    save_file(load_file(path), path, {**metadata, "version": "3"})
    with pytest.raises(net.CheckpointError, match="format version 3"):
        net.load(path)
    save_file({"w": np.ones(2)}, path)
    with pytest.raises(net.CheckpointError, match="not a nonlin checkpoint"):
        net.load(path)


def test_a_kill_in_the_middle_of_a_save_leaves_the_previous_file(path):
    script = f"""
import resource, signal
from nonlin import net
model = net.load({str(path)!r})
model.parameters["hidden.w0"].value = 7
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
model.save({str(path)!r})
"""
    before = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before


def test_what_cannot_be_saved_is_refused_before_training(path):
    model = net.Network(classifier(activation=nl.activation(lambda x: x * x)))
    with pytest.raises(net.ConfigError, match=r"nonlin\.register"):
        model.fit(classes(), checkpoint=path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        model.fit(classes(), checkpoint=path.parent / "absent" / "model")
    assert not model.history
    assert list(path.parent.iterdir()) == [path]


def test_a_diverged_epoch_does_not_replace_the_checkpoint(path):
    before = path.read_bytes()
    with pytest.raises(net.DivergedError):
        net.load(path).fit(classes(8), optimizer=net.SGD(1e300), checkpoint=path)
    assert path.read_bytes() == before
