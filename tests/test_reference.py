"""The generated reference pages are current, and the same everywhere."""

import os
import re
import subprocess
import sys

import pytest

from tests.reference import COMMAND, DOCS, pages


@pytest.fixture(scope="module")
def generated():
    return pages()


@pytest.mark.parametrize("name", ["api.md", "cli.md"])
def test_the_page_is_current(generated, name):
    assert (DOCS / name).read_text(encoding="utf-8") == generated[name], f"docs/{name} is stale. Run: {COMMAND}"


@pytest.mark.slow
def test_the_pages_do_not_depend_on_the_machine(generated, tmp_path):
    elsewhere = {"COLUMNS": "30", "HOME": str(tmp_path), "PYTHONHASHSEED": "7", "PYTHONPATH": str(DOCS.parent)}
    script = "from tests.reference import pages; print(ascii(pages()))"
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | elsewhere, capture_output=True, text=True
    )
    assert run.stdout == f"{generated!a}\n", run.stderr
    assert not re.search(rf"0x[0-9a-f]{{6}}|{re.escape(str(DOCS.parent))}/", run.stdout)
