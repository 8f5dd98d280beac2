"""A file is replaced whole or not at all, and no draft stays for long."""

import subprocess
import sys

import pytest

from nonlin.files import replacing

WRITER = """
import sys, time
from nonlin.files import replacing
with replacing(sys.argv[1]) as draft:
    draft.write_text("half")
    draft.with_name("a library's own temporary").touch()
    print(flush=True)
    time.sleep(100)
"""


def save(path, text):
    with replacing(path) as draft:
        draft.write_text(text)


def test_the_next_save_clears_the_drafts_of_killed_writers(tmp_path):
    path = tmp_path / "model [1].safetensors"
    save(path, "old")
    for _ in range(2):
        with subprocess.Popen(
            [sys.executable, "-c", WRITER, path], stdout=subprocess.PIPE
        ) as other:
            other.stdout.readline()
            other.terminate()
        assert len(list(tmp_path.iterdir())) == 2
        assert path.read_text() == "old"
    save(path, "new")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "new")


def test_a_draft_that_is_being_written_is_left_alone(tmp_path):
    with replacing(path := tmp_path / "model") as draft:
        draft.write_text("slow")
        save(path, "quick")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "slow")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    save(path := tmp_path / "model", "old")
    with pytest.raises(TypeError):
        save(path, None)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
