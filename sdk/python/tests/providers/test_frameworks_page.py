import subprocess
import sys

import pytest
from doc_examples import blocks

pytestmark = pytest.mark.long


@pytest.mark.parametrize(("code", "shown"), blocks("frameworks.md"), ids=lambda it: len(it))
def test_an_example_prints_what_the_page_shows(code, shown, daemon, installed, tmp_path):
    (tmp_path / "example.py").write_text(code)
    printed = subprocess.check_output([sys.executable, "example.py"], cwd=tmp_path, text=True)
    assert printed == shown
