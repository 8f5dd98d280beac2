"""Installed in a new environment, from a wheel or a git URL, the package works on its own."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.processes import ROOT

pytestmark = pytest.mark.slow

USE = """
import sys
import numpy as np
import nonlin as nl

assert nl.__file__.startswith(sys.prefix)
x = np.float32([-1, 0, 1])
snake = nl.activation(lambda x: x + np.sin(x) ** 2)
print(f"{nl.gelu(x)[2]:.4f} {nl.softmax(x)[2]:.4f} {snake.grad(x)[1]:.4f} {nl.stats(x).zeros}")
"""


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the sources, so that a build leaves nothing in the checkout."""
    copy = tmp_path / "source"
    shutil.copytree(
        ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("*.egg-info", "*.pyc")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def assert_works(requirement, folder):
    """It runs with no PATH, so no compiler."""
    run(sys.executable, "-m", "venv", "--without-pip", "environment", cwd=folder)
    python = folder / "environment/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", requirement, cwd=folder)
    assert run(python, "-I", "-c", USE, cwd=folder, env={"PATH": ""}) == "0.8413 0.6652 1.0000 1\n"


def test_from_a_wheel(source, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", source, cwd=tmp_path)
    (wheel,) = tmp_path.glob("nonlin-*-py3-none-any.whl")
    files = {
        str(p.relative_to(source / "src")) for p in source.glob("src/nonlin/**/*") if p.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        assert files | {"nonlin/py.typed"} <= set(archive.namelist())
    assert_works(wheel, tmp_path)


def test_from_a_git_url(source, tmp_path):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    run("git", *author, "commit", "--no-gpg-sign", "--message=Snapshot", cwd=source)
    assert_works(f"git+{source.as_uri()}", tmp_path)
