"""Packs a local folder as a tar, and unpacks a guest's, which is hostile."""

import os
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from secrets import token_hex
from typing import IO

from caisson.errors import CaissonError


def pack(folder: Path, out: IO[bytes]) -> None:
    with tarfile.open(fileobj=out, mode="w") as tar:
        for path in sorted(folder.iterdir()):
            tar.add(path, path.name)
    out.seek(0)


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """A free name beside `target`. What is made there replaces it, if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".caisson-{token_hex(8)}")
    try:
        yield draft
        if target.is_dir():
            # An empty folder keeps its mode, and may be someone's working directory.
            for path in draft.iterdir():
                shutil.move(path, target)
        else:
            draft.replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        draft.unlink(missing_ok=True)


def unpack(archive: IO[bytes], target: Path) -> list[str]:
    """Makes the folder `target`, and returns the names that it left out.

    Those are devices, pipes, and symbolic links that lead to nothing inside the folder. Such links
    are made last, so nothing is ever written through one.
    """
    archive.seek(0)
    left_out: list[str] = []
    links: dict[Path, tarfile.TarInfo] = {}
    try:
        with draft_of(target) as draft, tarfile.open(fileobj=archive, mode="r:") as tar:
            draft.mkdir()
            for member in tar:
                path = _within(draft, member.name)
                (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
                if member.issym():
                    links[path] = member
                elif member.islnk():
                    path.hardlink_to(_within(draft, member.linkname))
                elif member.isreg() and not member.issparse():
                    _write(tar, member, path)
                elif not member.isdir():
                    left_out.append(member.name)
            for path, member in links.items():
                path.symlink_to(member.linkname)
            for path in [path for path in links if not _leads_into(path, draft)]:
                path.unlink()
                left_out.append(links[path].name)
    except tarfile.TarError as error:
        raise CaissonError(f"the guest's archive is damaged: {error}") from None
    return left_out


def _within(folder: Path, name: str) -> Path:
    path = PurePosixPath(name)
    # The last test is for Windows, where a backslash or a drive's letter can lead out too.
    if path.is_absolute() or ".." in path.parts or Path(name).parts != path.parts:
        raise tarfile.TarError(f"the name {name!r} leads out of its folder")
    return folder / path


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    content = tar.extractfile(member)
    assert content
    path.touch(member.mode & 0o755 | 0o600, exist_ok=False)
    with path.open("wb") as out:
        shutil.copyfileobj(content, out)


def _leads_into(link: Path, folder: Path) -> bool:
    try:
        return Path(os.path.realpath(link, strict=True)).is_relative_to(folder.resolve())
    except (OSError, RecursionError):
        return False
