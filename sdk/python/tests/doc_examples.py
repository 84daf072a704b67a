"""Runs the Python blocks of a page in the docs."""

import contextlib
import io
import re

from servers import REPOSITORY


def blocks(page):
    """Each Python block, with the `text` block that follows it, which is its output."""
    text = (REPOSITORY / "docs" / page).read_text()
    found = re.findall(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", text, re.DOTALL)
    assert len(found) == text.count("```python") > 0
    return found


def check(code, shown, names):
    """In the output that is shown, `…` stands for any text."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        exec(code, names)  # noqa: S102 - the project's own docs
    pattern = ".*".join(map(re.escape, shown.split("…")))
    assert re.fullmatch(pattern, out.getvalue()), f"{code}\nprinted:\n{out.getvalue()}"
