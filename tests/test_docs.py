"""Every sample in the manual runs, a page at a time, and every link leads somewhere."""

import os
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nonlin as nl
from nonlin import net
from nonlin.net.config import ParameterOptions
from nonlin.net.layers import registry
from tests.backends.gpu.tools import need_card, run_tool, webgpu
from tests.net.data.houses import houses
from tests.net.graphs import classes, normal
from tests.support.commands import nonlin as nonlin
from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ON_A_CARD = 'device="cuda"'

CONFIG = """
layer = [
    {name = "pixels", type = "data", size = 64, columns = "x*"},
    {name = "label", type = "data", size = 3, ids = true},
    {name = "probs", type = "fc", inputs = "pixels", size = 3, activation = "softmax"},
    {name = "cost", type = "multi-class-cross-entropy", inputs = ["probs", "label"]},
]
"""
MINE = """
import numpy as np
import nonlin as nl

@nl.activation
def snake(x, alpha=1.0):
    return x + np.sin(alpha * x) ** 2 / alpha
"""


def blocks(page):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text("utf-8"))


def samples(page, language):
    return [code for kind, code in blocks(page) if kind == language]


def pages_with(language, text=""):
    pages = [page for page in PAGES if any(text in code for code in samples(page, language))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def a_readers_files(tmp_path, monkeypatch):
    """The files that samples name. What a page registers is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_TYPES", dict(registry._TYPES))
    monkeypatch.setattr(nl.functions.registry, "_REGISTERED", {**nl.functions.registry._REGISTERED})
    Path("net.toml").write_text(CONFIG)
    Path("mine.py").write_text(MINE)
    frame = pd.DataFrame(normal(30, 64)).add_prefix("x").assign(label=classes(30)["label"])
    frame.to_parquet("test.parquet")
    for name in ("train", "held", "new"):
        frame.to_csv(f"{name}.csv", index=False)
    sales = pd.DataFrame(houses(100)).assign(id=range(100), rooms=lambda rows: rows.area // 30)
    for name in ("houses", "sold", "offers"):
        sales.to_csv(f"{name}.csv", index=False)
    sales.assign(search=sales.id % 9, grade=sales.pop("rooms")).to_csv("searches.csv", index=False)
    for name in ("x", "in", "logits", "gate", "up"):
        np.save(name, normal(4, 8))
    np.save("weight", normal(8))
    np.save("labels", np.arange(4))
    for name in ("digits", "model"):
        net.Network("net.toml").save(f"{name}.safetensors")


def run_python(codes, **given):
    Path("page.py").write_text("\n".join(codes), "utf-8")
    runpy.run_path("page.py", given)


def pytorch_names():
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU())
    return {"np": np, "torch": torch, "x": torch.ones(2, 4), "model": model}


@pages_with("python")
@pytest.mark.usefixtures("a_readers_files")
def test_python(page):
    codes = [code for code in samples(page, "python") if ON_A_CARD not in code]
    if any('"webgpu"' in code for code in codes):
        webgpu("vulkan")
    run_python(codes, **pytorch_names() if page.name == "pytorch.md" else {})


@pages_with("python", ON_A_CARD)
@pytest.mark.usefixtures("a_readers_files")
def test_python_on_a_card(page):
    need_card("torch"), need_card("cupy")
    run_python([code for code in samples(page, "python") if ON_A_CARD in code], np=np, nl=nl)


@pages_with("sh")
@pytest.mark.usefixtures("a_readers_files")
def test_shell(page, nonlin):
    """Our command runs. Lines that install, test or time the project must name what exists."""
    for line in "".join(samples(page, "sh")).splitlines():
        match [word for word in shlex.split(line, comments=True) if not re.match("[A-Z_]+=", word)]:
            case ["nonlin", "bench"]:  # which takes many seconds
                nonlin("bench --size 64 --rounds 1")
            case ["nonlin", *arguments]:
                nonlin(" ".join(arguments))
            case ["make", target]:
                assert f"\n{target}:" in (ROOT / "Makefile").read_text()
            case ["pip", "install", requirement]:
                project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
                assert set(re.findall(r"\w+", requirement)) <= {*project["optional-dependencies"]}
            case ["python", "-m", module, *_]:
                path = ROOT / module.replace(".", "/")
                assert path.is_dir() or path.with_suffix(".py").exists()
            case [] | ["export"]:
                pass
            case [script, *_]:
                assert os.access(ROOT / script, os.X_OK), line


@pages_with("toml")
def test_toml(page):
    for code in samples(page, "toml"):
        config = tomllib.loads(code)
        for table in config.pop("layer", ()):
            registry.layer_type(table["type"]).Options.model_validate(table)
        for table in config.pop("parameter", ()):
            ParameterOptions.model_validate(table)
        assert not config


@pages_with("c")
def test_c(page, tmp_path):
    """Declarations must be the exported ones, and statements must compile against them."""
    for code in samples(page, "c"):
        header = nl.export(["gelu", "elu"], to="c")
        if "__global__" in code:
            assert code.strip("\n;") in nl.export("gelu", to="cuda")
            continue
        if '#include "net.h"' in code:
            net.Network(tomllib.loads(CONFIG)).export(tmp_path / "net.h")
            header = ""
        elif not code.startswith("static"):
            code = f"void sample(float *x, float *y, float *dy, float *dx, size_t n) {{{code}}}"
        (source := tmp_path / "sample.c").write_text(header + code)
        run_tool("gcc", "-std=c99", "-Werror", "-fsyntax-only", source)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_sample_escapes(page):
    assert {kind for kind, _ in blocks(page)} <= {"python", "sh", "toml", "c", "text"}


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
