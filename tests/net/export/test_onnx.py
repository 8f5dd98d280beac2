"""ONNX Runtime gives what `predict` gives."""

import json
import unicodedata

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.datasets import load_diabetes, load_digits

import nonlin as nl
from examples import attention, digits, ranker
from nonlin import net
from nonlin.net.export import graph as onnx_graph
from tests.net.export import networks
from tests.net.graphs import OFFSETS, SUB_OFFSETS, classifier, ids, normal, shaken
from tests.support.row_formulas import as_tuple, random_formula

TOLERANCE = {"float32": 3e-6, "float64": 1e-13}


@pytest.fixture
def exported(tmp_path):
    def export(model, *outputs, **options):
        path = tmp_path / "model.onnx"
        model.export(path, list(outputs) or None, **options)
        onnx.checker.check_model(path, full_check=True)
        assert {each.domain for each in onnx.load(path).opset_import} <= {"", "ai.onnx.ml"}
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        return onnxruntime.InferenceSession(path, settings)

    return export


def assert_same(got, expected):
    expected = getattr(expected, "rows", expected)
    tolerance = TOLERANCE[expected.dtype.name]
    np.testing.assert_allclose(got, expected, tolerance, tolerance, strict=True)


def code_points(sentences):
    return np.array(sentences, str)[:, None].view(np.int32)


def test_the_digits_example(exported):
    x, y = load_digits(return_X_y=True)
    x, model = (x / 16).astype(np.float32), net.Network(digits.__file__.replace(".py", ".toml"))
    model.fit({"pixels": x, "label": y}, 2)
    session = exported(model)
    for rows in (x, x[:1], x[:0]):
        assert_same(*session.run(["probs"], {"pixels": rows}), model.predict({"pixels": rows}))


def test_the_ranker_example(exported):
    x, y = load_diabetes(return_X_y=True)
    x, model = (x / x.std(0)).astype(np.float32), net.Network(ranker.ranker())
    model.fit(ranker.pairs(x, y, np.random.default_rng(0), 2000))
    feed, names = {"left": x, "right": x[:7]}, ["left_score", "right_score"]
    for name, got in zip(names, exported(model, *names).run(names, feed), strict=True):
        assert_same(got, model.predict(feed, name))


SENTENCES = [
    "Good, GOOD good!",
    "It isn’t bad... 'tis the dogs' o'clock''s",
    "",
    "Straße STRASSE ﬁne Ｆｉｎｅ ½ İstanbul ΟΔΟΣ",
    unicodedata.normalize("NFD", "Café Việt 한국어 ᾧ"),
    "café\tviệt\u00a0한국어😀good\nsnake_case 3.5 \U000e0041",
    "?! दिन दान สวัสดี ❤️",
    "\u0301bad " + "long" * 30,
]


def test_the_attention_example_reads_raw_text(exported):
    model = net.Network(attention.attention_pooling())
    model.fit({"sentence": SENTENCES[:-1], "label": np.arange(7) % 2}, 20, 4, net.Adam(0.02))
    session = exported(model, "positive", "attention")
    for texts in (SENTENCES, ["doog dab goo goodd"], [""], []):
        positive, weights, offsets = session.run(None, {"sentence": code_points(texts)})
        assert_same(positive, model.predict({"sentence": texts}))
        assert_same(weights, expected := model.predict({"sentence": texts}, "attention"))
        np.testing.assert_array_equal(offsets, expected.offsets)


def test_random_text_is_cut_into_the_same_words(exported):
    random = np.random.default_rng(0)
    alphabet = [*"aAbé'’ .,-_1ßİǅ㎒\t", *map(chr, random.integers(0xA0, 0xD000, 40))]
    alphabet = [c for c in alphabet if not unicodedata.combining(c)]
    texts = ["".join(random.choice(alphabet, random.integers(12))) for _ in range(2000)]
    graph = net.Graph()
    graph.embedding("vectors", graph.data("text", size=1500, encoding="words"), size=2)
    model = net.Network(graph)
    model.prepare({"text": texts})
    vectors, offsets = exported(model).run(None, {"text": code_points(texts)})
    expected = model.predict({"text": texts})
    np.testing.assert_array_equal(vectors, expected.rows)
    np.testing.assert_array_equal(offsets, expected.offsets)


@nl.activation
def everything(x, k=0.5, series=(1.0, 2.0)):
    smooth = np.arctan(x) + np.arcsinh(x) + np.logaddexp(x, k) + np.cos(x) * np.sin(k * x)
    special_ones = special.erf(x) + special.erfc(x) + np.expm1(-abs(x)) + np.log1p(abs(x) ** 1.5)
    steps = np.floor(x) + np.sign(x) + np.maximum(x, k) + ((x > 1) ^ (x != 2) | ~(x <= -1))
    steps += np.round(x) + np.mod(x, 0.75) + np.copysign(k, x) + np.heaviside(x, 0.5)
    small = np.clip(x, -0.9, 0.9)
    smooth += np.sinh(small) * np.cosh(small) + np.tan(small) + np.arcsin(small) + np.cbrt(x)
    smooth += np.arccos(small) + np.arctanh(small) + np.exp2(small) + np.hypot(x, k) + np.sinc(x)
    return series[0] * smooth + series[1] * special_ones + steps


OWN = [
    everything,
    everything.with_defaults(k=[0.1, 0.2, -3.0], series=(0.5, 3.0)),
    nl.activation(lambda x: 2.0),
    nl.gelu.grad,
    {"name": "leaky_relu", "negative_slope": [0.1, 0.2, 0.3]},
    {"name": "softmax", "scale": -2.5},
]


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_every_activation(exported, dtype):
    graph = net.Graph()
    graph.data("x", size=3)
    specs = [*nl.names("elementwise"), *OWN, "softmax", "log_softmax"]
    names = [graph.addto(f"{i} {spec}", "x", activation=spec) for i, spec in enumerate(specs)]
    x = np.concatenate([3 * normal(300, 3), 1e-9 * normal(9, 3), [[0, 60, -60], [np.nan, 1, 2]]])
    model, feed = net.Network(graph, dtype=dtype), {"x": x.astype(dtype)}
    expected = model.forward(feed, "test")
    for name, got in zip(names, exported(model, *names).run(names, feed), strict=True):
        tolerance = TOLERANCE[dtype]
        np.testing.assert_allclose(got, expected[name], tolerance, tolerance, err_msg=name)


def test_small_probabilities_keep_their_digits(exported):
    graph = net.Graph()
    graph.addto("y", graph.data("x", size=1), activation="sigmoid")
    x = np.linspace(-80, 0, 100, dtype=np.float32)[:, None]
    (got,) = exported(net.Network(graph)).run(None, {"x": x})
    np.testing.assert_allclose(got, nl.sigmoid(x), 1e-6)


def every_layer_type():
    graph = net.Graph()
    words = graph.embedding("vectors", graph.data("words", size=9, ids=True), size=4)
    graph.data("wide", size=30)
    steps = graph.fc("steps", words, "wide", size=4, activation="elu", drop_rate=0.3)
    topic = graph.expand("topic", graph.data("context", size=4), "wide")
    early = {"layer": steps, "output": "pre_activation"}
    mixed = graph.addto("mixed", early, topic, bias=True, drop_rate=0.2, dropout_scaling="test")
    weights = graph.fc("weights", mixed, size=1, activation="sequence_softmax")
    scaled = graph.scaling("scaled", weights, mixed)
    kinds = ("sum", "average", "max", "first", "last")
    graph.concat("all", *[graph.pool(kind, scaled, pooling=kind) for kind in kinds])
    return graph


@pytest.mark.parametrize(("dtype", "nested"), [("float32", ()), ("float64", ["words"])])
def test_every_layer_type(exported, dtype, nested):
    model = shaken(every_layer_type(), dtype)
    session = exported(model, sparse="wide", nested=nested)
    words, context = ids(11, 9), normal(5, 4).astype(dtype)
    wide = sparse.csr_array(np.where(normal(11, 30) > 1.5, normal(11, 30, seed=1), 0), dtype=dtype)
    context[2, 0] = np.nan
    inputs = {"words": words, "words.offsets": OFFSETS, "context": context}
    inputs |= {"wide.data": wide.data, "wide.offsets": OFFSETS}
    inputs |= {f"wide.{part}": getattr(wide, part).astype(int) for part in ("indices", "indptr")}
    inputs |= {"words.sub_offsets": SUB_OFFSETS} if nested else {}
    feed = {"words": net.Sequences(words, OFFSETS, SUB_OFFSETS if nested else None)}
    feed |= {"wide": net.Sequences(wide, OFFSETS), "context": context}
    assert_same(*session.run(None, inputs), model.predict(feed))
    for wrong, complaint in [
        ({"words": words - 9}, "words must be ids from 0 to 8"),
        ({"words.offsets": OFFSETS[[0, 3, 1, 2, 4, 5]]}, "words.offsets must rise from 0"),
        ({"words.offsets": np.minimum(OFFSETS, 10)}, "words.offsets must rise from 0"),
    ]:
        with pytest.raises(Exception, match=complaint):
            session.run(None, inputs | wrong)


def test_sentences_in_paragraphs(exported):
    model = net.Network(attention.attention_pooling())
    model.prepare({"sentence": SENTENCES, "label": np.zeros(8)})
    offsets = np.array([0, 3, 3, 8])
    inputs = {"sentence": code_points(SENTENCES), "sentence.offsets": offsets}
    feed = {"sentence": net.Sequences(np.array(SENTENCES, object), offsets)}
    assert_same(*exported(model, nested=["sentence"]).run(None, inputs), model.predict(feed))


def test_the_preparation_of_a_table_is_inside(exported):
    graph = net.Graph(table={"missing": ["NA"]})
    graph.data("numbers", columns=["time", "income"], standardize=True, fill="median")
    graph.embedding("place", graph.data("city", size=20, encoding="categories"), size=3)
    graph.fc("probs", "numbers", "place", size=2, activation="softmax")
    graph.multi_class_cross_entropy("cost", "probs", graph.data("y", size=2, encoding="labels"))
    seen = ["Zürich", "New York", "a", "A", "7", "na", "L'Aquila", "Évry", "x  y"]
    later = ["ZÜRICH", " new  YORK ", " A", "a ", "7.0", "NA", "Na", "l’aquila", "évry", "", " "]
    later += ["New", "New York City", "new york a b c", unicodedata.normalize("NFD", "Évry")]
    later += ["\tA\r\n", "new\u00a0york"]
    frame = pd.DataFrame({"city": seen + later})
    frame["time"], frame["y"] = 1.7e9 + normal(len(frame)), ["no", "yes"] * 13
    frame["income"] = np.where(normal(len(frame), seed=1) > 0.5, np.nan, normal(len(frame), seed=2))
    model = shaken(graph, "float32")
    model.prepare(frame[: len(seen)])
    session = exported(model)
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["probs.labels"] == ["no", "yes"]
    for rows in (frame, frame[:0]):
        inputs = {"numbers": rows[metadata["numbers.columns"]], "city": rows["city"]}
        got = session.run(None, {name: cells.to_numpy() for name, cells in inputs.items()})
        assert_same(*got, model.predict(rows))


def test_a_shared_parameter_is_stored_once(tmp_path):
    net.Network(ranker.ranker()).export(tmp_path / "m.onnx", ["left_score", "right_score"])
    stored = onnx.load(tmp_path / "m.onnx").graph.initializer
    assert sum("hidden.w" in each.name for each in stored) == 1


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_row_formulas_and_learned_parameters(exported, dtype):
    model, feed = networks.along_rows(dtype), {"x": normal(20, 5).astype(dtype)}
    assert_same(*exported(model).run(None, feed), model.predict(feed))


def test_random_row_formulas(exported):
    graph, x, a = net.Graph(), normal(9, 7), normal(7)
    graph.data("x", size=7)

    def first_result(f):
        return lambda x, a=1.0, b=1.0: as_tuple(f(x, a, b))[0]

    sources = {f"r{seed}": first_result(random_formula(seed)) for seed in range(8)}
    for name, source in sources.items():
        activation = nl.activation(source).with_defaults(a=a, b=0.5)
        graph.addto(name, "x", activation=activation)
    results = exported(net.Network(graph, dtype="float64"), *sources).run(None, {"x": x})
    for got, source in zip(results, sources.values(), strict=True):
        np.testing.assert_allclose(got, source(x, a, 0.5), 1e-11, 1e-12)


def test_predictions_are_in_the_targets_units(exported):
    model, feed = networks.regression()
    assert_same(*exported(model).run(None, feed), model.predict(feed))


def test_a_layer_of_ones_own(exported, monkeypatch):
    model, feed = networks.with_own_layer(monkeypatch, networks.Halves), {"x": normal(7, 6)}
    assert_same(*exported(model).run(None, {"x": np.float32(feed["x"])}), model.predict(feed))


def test_common_activations_are_one_operator(tmp_path):
    net.Network(classifier(activation="gelu")).export(tmp_path / "m.onnx")
    operators = [node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node]
    assert operators == ["MatMul", "Add", "Gelu", "MatMul", "Add", "Softmax", "Identity"]


def test_a_bad_id_gives_nan_where_gather_fills_zeros(tmp_path):
    """OpenVINO's Gather does. A table of zeros for each check stands in for that here."""
    graph = net.Graph()
    graph.embedding("y", graph.data("x", size=3, ids=True), size=2)
    net.Network(graph).export(tmp_path / "m.onnx")
    proto = onnx.load(tmp_path / "m.onnx")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(9, int), "zeros"))
    (check,) = (node for node in proto.graph.node if "must be ids" in node.name)
    check.input[0] = "zeros"
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    assert np.isfinite(session.run(None, {"x": [0, 2]})).all()
    assert np.isnan(session.run(None, {"x": [0, -1]})).all()


@pytest.mark.parametrize(
    ("change", "options", "complaint"),
    [
        ({}, {"outputs": ["cost"]}, "cannot export layer 'cost': a cost needs labels"),
        ({}, {"outputs": "error"}, "'error' is a validation layer"),
        ({}, {"outputs": "prob"}, "did you mean 'probs'"),
        ({}, {"outputs": []}, "at least one"),
        ({}, {"outputs": "x"}, "cannot export layer 'x': it is an input"),
        ({}, {"sparse": ["hidden"]}, "no data layer is called 'hidden'"),
        ({0: {"standardize": True}}, {}, "layer 'x': it has yet to learn"),
        ({0: {"fill": 0.0}}, {"sparse": "x"}, "layer 'x': it cannot be sparse"),
        ({2: {"type": "addto", "size": 5}}, {"sparse": "x"}, "'hidden': it cannot read sparse"),
    ],
)
def test_a_refusal_names_the_layer_and_keeps_the_file(tmp_path, change, options, complaint):
    graph, path = classifier(), tmp_path / "m.onnx"
    for position, keys in change.items():
        graph["layer"][position].update(keys)
    path.write_text("earlier")
    with pytest.raises(net.ConfigError, match=complaint):
        net.Network(graph).export(path, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_model_too_large_for_one_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_graph, "MAX_BYTES", 200)
    with pytest.raises(net.ConfigError, match=r"layer 'probs'.*2 GiB"):
        net.Network(classifier()).export(tmp_path / "m.onnx")


def test_categories_match_in_any_letter_case(exported):
    seen = [
        "Ærøskøbing",
        "Нижний Новгород",
        "Οδός",
        "Straße",
        "İzmir",
        "ÉÉé",
        "L’Haÿ",
        "2.0",
        "5 ㎡",
    ]
    random, graph = np.random.default_rng(0), net.Graph()
    graph.embedding("y", graph.data("city", encoding="categories", vocabulary=seen), size=2)
    texts = ["".join(random.choice([c, c.upper(), c.lower()]) for c in t) for t in seen * 30]
    texts += [unicodedata.normalize("NFD", text) for text in texts]
    model = net.Network(graph)
    assert model.predict({"city": texts}, "city").all()
    texts += ["STRAẞE", "l'haŸ", "2", "ÉÉÉÉ", "ÉÉ", "É", "Ærø", ""]
    got = exported(model).run(None, {"city": np.array(texts, object)})
    assert_same(*got, model.predict({"city": texts}))


def test_a_category_in_any_unicode_form_matches_once_it_is_nfkc(exported):
    graph = net.Graph()
    seen = ["Tokyo", "ガス", "Évrÿ", "ＡＢＣ", "ﾃｽﾄ"]
    graph.embedding("y", graph.data("city", encoding="categories", vocabulary=seen), size=2)
    model, texts = net.Network(graph), ["ＴＯＫｙo", "ｶﾞｽ", "E\u0301vrÿ", "ＡｂC", "ﾃｽﾄ"]
    assert model.predict({"city": texts}, "city").tolist() == [1, 2, 3, 4, 5]
    normalized = np.array([unicodedata.normalize("NFKC", text) for text in texts], object)
    assert_same(*exported(model).run(None, {"city": normalized}), model.predict({"city": texts}))


def test_a_value_in_another_spelling_is_the_same_category(exported):
    graph, seen = net.Graph(), ["01234", "7", "007", "2.5", "True", "2024-01-31", "2024-02-03"]
    graph.embedding("y", graph.data("c", encoding="categories", vocabulary=seen), size=2)
    texts = ["1234", "1234.0", "7", "007", "07", "2.50", "2,5", "1", "TRUE", "2024/01/31"]
    texts += ["31.01.2024", "31/01/2024", "3 Feb 2024", "2024-02-03 00:00:00"]
    model = net.Network(graph)
    assert model.predict({"c": texts}, "c").tolist() == [1, 1, 2, 3, 0, 4, 4, 5, 5, 6, 6, 6, 7, 7]
    got = exported(model).run(None, {"c": np.array(texts, object)})
    assert_same(*got, model.predict({"c": texts}))


def test_a_number_that_stands_for_an_empty_cell(exported):
    graph = net.Graph(table={"missing": ["NA", "-99.9"]})
    graph.addto("y", graph.data("x", size=2, fill=7.0))
    (got,) = exported(net.Network(graph)).run(None, {"x": np.float32([[-99.9, 1]])})
    assert got.tolist() == [[7, 1]]
