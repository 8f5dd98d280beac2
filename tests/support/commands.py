"""Runs the `nonlin` command, in this process or in another."""

import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from nonlin import cli


@pytest.fixture
def nonlin(monkeypatch, capsys, tmp_path):
    """Runs a line in an empty folder, and expects an exit status. Gives the output or the error."""
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        monkeypatch.setattr(sys, "argv", ["nonlin", *line.split()])
        with pytest.raises(SystemExit) as end:
            cli.main()
        if isinstance(end.value.code, str):
            assert code == 1, end.value.code
            return end.value.code
        assert end.value.code == code
        return capsys.readouterr().out

    return run


@pytest.fixture
def saved_figures(monkeypatch):
    from nonlin.cli import figures

    saved, save = [], figures.save
    monkeypatch.setattr(figures, "save", lambda f, path: (saved.append(f), save(f, path)))
    return saved


@contextmanager
def start(line, prelude="", **streams):
    """The process, which is killed if it has not ended in two minutes."""
    # A test runner may have started with SIGINT ignored, which its children inherit.
    script = (
        "import signal, nonlin.cli\n"
        f"signal.signal(signal.SIGINT, signal.default_int_handler)\n{prelude}\nnonlin.cli.main()"
    )
    command = [sys.executable, "-c", script, *line.split()]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **streams)
    deadline = threading.Timer(120, process.kill)
    deadline.start()
    try:
        with process:
            yield process
    finally:
        deadline.cancel()
        process.kill()
