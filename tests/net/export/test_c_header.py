"""A network's C header gives what `predict` gives."""

import ctypes
import re

import numpy as np
import pytest

import nonlin as nl
from nonlin import net
from tests.backends.gpu.tools import run_tool
from tests.exporting.test_c import SANITISERS, SELFTEST, build, check_on_a_cortex_m4
from tests.net.export import networks
from tests.net.graphs import classifier, normal, shaken


def header(folder, model, *outputs, **options):
    model.export(folder / "net.h", list(outputs) or None, **options)
    return (folder / "net.h").read_text("ascii")


def predicted(folder, source, inputs, widths):
    """Call nonlin_predict. It is static, so an exported variable points to it."""
    source += "void (*predict)(void) = (void (*)(void))nonlin_predict;"
    library = ctypes.CDLL(build(folder, source, "-shared", "-fPIC"))
    predict = ctypes.CFUNCTYPE(None).in_dll(library, "predict")
    arrays = [*map(np.ascontiguousarray, inputs)]
    arrays += [np.empty((len(inputs[0]), width), np.float32) for width in widths]
    predict(*(ctypes.c_void_p(x.ctypes.data) for x in arrays), ctypes.c_size_t(len(inputs[0])))
    return arrays[len(inputs) :]


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, 3e-6, 3e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_layer_type(tmp_path, dtype):
    model, x, names = networks.branching(dtype), normal(20, 5).astype("f4"), ["probs", "both", "a"]
    results = predicted(tmp_path, header(tmp_path, model, *names), [x], [3, 16, 16])
    for name, got in zip(names, results, strict=True):
        assert_close(got, model.predict({"x": x}, name))


def test_the_interface_is_as_promised(tmp_path):
    source = header(tmp_path, networks.branching())
    assert "static inline void nonlin_predict(const float *x, float *y, size_t rows) {" in source
    assert "#define NONLIN_X_SIZE 5\n#define NONLIN_Y_SIZE 3\n" in source
    assert source.count("[80] = {") == 1  # the shared weight
    other = header(tmp_path, shaken(classifier()), prefix="other", selftest=False)
    assert "selftest" not in other
    both = source + other + nl.export("gelu", to="c", prefix="f") + SELFTEST
    run_tool(build(tmp_path, both, *SANITISERS, compiler=("g++", "-std=c++11", "-xc++")))


def test_the_selftest_notices_a_fault(tmp_path):
    source = header(tmp_path, networks.branching()).replace(" = 0.0f;", " = 1e-3f;")
    with pytest.raises(AssertionError, match="built failed"):
        run_tool(build(tmp_path, source + SELFTEST))


def test_the_selftest_passes_on_a_cortex_m4(tmp_path):
    check_on_a_cortex_m4(tmp_path, header(tmp_path, networks.branching()))


def test_the_preparation_of_a_table_is_inside(tmp_path):
    model, frame = networks.tabular()
    frame.loc[5, "city"] = "unknown"
    ids, source = model.predict(frame, "city").astype(np.int32), header(tmp_path, model)
    ids[-2:] = -1, 8
    (got,) = predicted(tmp_path, source, [frame[["year", "in\ncome"]].to_numpy("f4"), ids], [2])
    assert_close(got[:-2], model.predict(frame)[:-2])
    assert np.isnan(got[-2:]).all()
    main = f"""int main(void) {{
        return nonlin_x_city_id("Zürich") != {ids[0]} || nonlin_x_city_id("x\\ny") != {ids[3]} ||
            nonlin_x_city_id("?") || strcmp(nonlin_y_label(1), "sí") || nonlin_y_label(2) ||
            nonlin_selftest();
    }}"""
    run_tool(build(tmp_path, source + main, *SANITISERS))


def test_row_formulas_and_learned_parameters(tmp_path):
    model, x = networks.along_rows(), normal(20, 5).astype("f4")
    assert_close(*predicted(tmp_path, header(tmp_path, model), [x], [6]), model.predict({"x": x}))


def test_a_network_that_fit_table_designed(tmp_path):
    model, frame = networks.from_a_table()
    source = header(tmp_path, model)
    days = (frame[["sold"]] - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    given = {"numbers": frame[["area"]], "gaps": np.c_[frame["area"], days], "dates": days}
    inputs = [
        np.float32(given[name]) if name in given else np.int32(model.predict(frame, name))
        for name in re.findall(r'x_\w+, layer "(.*)"', source)
    ]
    assert len(inputs) == 4
    assert_close(*predicted(tmp_path, source, inputs, [1]), model.predict(frame))
    check_on_a_cortex_m4(tmp_path, source)


def test_predictions_are_in_the_targets_units(tmp_path):
    model, feed = networks.regression()
    (got,) = predicted(tmp_path, header(tmp_path, model), [feed["x"]], [2])
    assert_close(got, model.predict(feed))
    assert got[:, 0].min() > 1e5


def test_a_long_row_and_a_layer_of_ones_own(tmp_path, monkeypatch):
    graph = net.Graph()
    graph.fc("y", graph.data("x", size=6), size=301, activation="log_softmax")
    x = normal(3, 6).astype("f4")
    for model in shaken(graph, "float32"), networks.with_own_layer(monkeypatch, networks.Halves):
        expected, folder = model.predict({"x": x}), tmp_path / model.output_layer().name
        folder.mkdir()
        assert_close(*predicted(folder, header(folder, model), [x], expected.shape[1:]), expected)


def test_arrays_are_reused(tmp_path):
    graph = net.Graph()
    x = graph.data("x", size=100)
    for depth in range(6):
        x = graph.fc(f"h{depth}", x, size=100, activation="relu")
    assert "its arrays 800 bytes" in header(tmp_path, net.Network(graph)).replace("\n//", "")
