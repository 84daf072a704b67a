import pytest
from doc_examples import blocks, check


@pytest.mark.long
def test_the_examples_print_what_the_page_shows(daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, shown in blocks("python.md"):
        check(code, shown, names)
