"""The manual's figures are those of the saved results."""

from collections import Counter

from benchmarks import figures
from benchmarks.results import Result, load


def result(table, tags, ours, unit="s", **rivals):
    return Result(table, tags.split(), ours, rivals, {}, unit, "python -m x", "zen, 2 cores", "")


RESULTS = [
    result("Speed", "relu 1K", 1e-6, NumPy=2e-6, PyTorch=4e-6),
    result("Speed", "relu 1M", 1e-3, NumPy=8e-3, PyTorch=9e-3),
    result("Speed", "a|b 1K", 2e-6, NumPy=1e-6),
    result("Memory", "relu", 0.25, "MiB"),
]


def shown(mark):
    (text,) = figures.filled([f"<!-- {mark} -->stale<!-- end -->"], [RESULTS])
    return figures.PLACE.fullmatch(text)[2]


def test_figures_in_a_sentence():
    assert shown("figure Speed") == "2.0×"
    assert shown("figure Speed only=relu show=range") == "2.0× to 8.0×"
    assert shown("figure Speed rival=PyTorch") == "6.0×"
    assert shown("figure Speed only=relu only=1M,4M show=ours") == "1 ms"
    assert shown("figure Mem*") == "0.25 MiB"


def test_tables():
    assert "| relu, 1K | 1 µs | NumPy, 2 µs | 2.0× |" in shown("table Speed")
    assert "| f | 1K | 1M |" in (grid := shown("table Speed columns=1 heads=f"))
    assert "| relu | 2.0× | 8.0× |\n| a&#124;b | 0.50× |  |" in grid
    assert "`python -m x` on zen, 2 cores" in grid
    assert "relu" not in shown("table * below=0.95")
    assert "| Speed | 3 | 2.0× | 0.50× | 8.0× |" in shown("summary *")


def test_the_rest_is_what_no_page_shows():
    texts = ["<!-- table Speed --><!-- end -->", "<!-- rest --><!-- end -->"]
    rest = figures.filled(texts, [RESULTS])[1]
    assert "### Memory" in rest
    assert "Speed" not in rest
    assert figures.unmeasured(["<!-- table Sped --><!-- end -->"], [RESULTS]) == ["table Sped"]


def test_a_new_measurement_replaces_the_saved_one(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "SAVED", tmp_path / "saved")
    for results in (RESULTS, [result("Memory", "relu", 0.5, "MiB")]):
        (tmp_path / "new.jsonl").write_text("\n".join(map(str, results)), "utf-8")
        figures.merge([tmp_path / "new.jsonl"])
    assert [each.ours for each in load(tmp_path / "saved/zen.jsonl")] == [0.5, 1e-6, 1e-3, 2e-6]


def test_the_pages_match_the_saved_results():
    """If not, run `python -m benchmarks.figures`."""
    texts = [page.read_text("utf-8") for page in figures.pages()]
    marks = Counter(match[1] for text in texts for match in figures.PLACE.finditer(text))
    assert figures.filled(texts, figures.saved_results()) == texts
    assert not figures.unmeasured(texts, figures.saved_results())
    assert not [mark for mark, count in marks.items() if count > 1 and mark.startswith("table")]
    assert sum(marks.values()) == sum(text.count("<!-- end -->") for text in texts)
