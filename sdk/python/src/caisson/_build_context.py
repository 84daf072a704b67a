"""Packs the folder that a Dockerfile copies from, less what `.dockerignore` leaves out."""

import io
import posixpath
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from caisson.errors import InvalidRequest

IGNORE_FILE = ".dockerignore"
# The Dockerfile may be ignored, or lie outside the context, so it travels here. No `COPY` sees it.
HIDDEN_FOLDER = ".caisson-dockerfile"
_TOKEN = re.compile(r"\*\*/?|\[\^?(?:\\.|[^\]\\])+\]|\\.|.", re.DOTALL)


def pack(context: Path, dockerfile: Path, out: IO[bytes]) -> str:
    """Writes the tar, and returns the Dockerfile's name in it."""
    recipe = dockerfile.read_bytes()
    beside = dockerfile.with_name(dockerfile.name + IGNORE_FILE)
    rules = beside if beside.exists() else context / IGNORE_FILE
    patterns = rules.read_bytes() if rules.exists() else b""
    ignore = Ignore(patterns.decode("utf-8-sig", "replace"))
    hidden = f"{HIDDEN_FOLDER}/{dockerfile.name}"
    with tarfile.open(fileobj=out, mode="w") as tar:
        for name, content in (hidden, recipe), (hidden + IGNORE_FILE, patterns):
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
        for name in _kept(context, "", ignore):
            tar.add(context / name, name, recursive=False)
    out.flush()
    return hidden


def _kept(context: Path, folder: str, ignore: "Ignore") -> Iterator[str]:
    for path in sorted((context / folder).iterdir()):
        name = posixpath.join(folder, path.name)
        is_kept = not ignore.ignores(name)
        below: list[str] = []
        if path.is_dir() and not path.is_symlink() and (is_kept or ignore.may_keep_within(name)):
            below = list(_kept(context, name, ignore))
        if is_kept or below:
            yield name
            yield from below


class Ignore:
    """Docker's patterns: they start at the root, and the last that matches decides."""

    def __init__(self, text: str) -> None:
        self._rules: list[tuple[re.Pattern[str], bool]] = []
        self._exceptions: list[list[str]] = []
        for line in text.splitlines():
            if line.startswith("#") or not line.strip():
                continue
            is_exception = line.strip().startswith("!")
            pattern = posixpath.normpath(line.strip().removeprefix("!").strip()).lstrip("/")
            self._rules.append((_compile(pattern), is_exception))
            if is_exception:
                self._exceptions.append(pattern.split("/"))

    def ignores(self, name: str) -> bool:
        verdicts = (not keeps for rule, keeps in reversed(self._rules) if rule.fullmatch(name))
        return next(verdicts, False)

    def may_keep_within(self, folder: str) -> bool:
        depth = folder.count("/") + 1
        return any(
            any("**" in part for part in parts[:depth])
            or (len(parts) > depth and _compile("/".join(parts[:depth])).fullmatch(folder))
            for parts in self._exceptions
        )


def _compile(pattern: str) -> re.Pattern[str]:
    """Matches a path, and all below it."""
    tokens = _TOKEN.findall(pattern)
    parts = [_translate(token) for token in tokens]
    if tokens[-1:] == ["**"]:
        parts[-1] = ".*"
    # As in Docker, `**.log` matches any path with that end.
    if tokens[:1] == ["**"] and not set(pattern[2:]) & set("*?["):
        parts[0] = ".*"
    try:
        return re.compile("".join(parts) + "(?:/.*)?", re.DOTALL)
    except re.error:
        detail = f"the pattern {pattern!r} in {IGNORE_FILE} is malformed"
        raise InvalidRequest(400, "invalid_request", detail) from None


def _translate(token: str) -> str:
    if token.startswith("**"):
        return "(?:.*/)?"
    if token.startswith("["):
        return token
    return {"*": "[^/]*", "?": "[^/]"}.get(token) or re.escape(token[-1])
