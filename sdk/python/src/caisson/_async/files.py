"""A sandbox's files. Paths are absolute, and a call has root's rights unless it names a `user`."""

import errno
import io
import os
import tempfile
from pathlib import Path
from typing import IO

from caisson import _archives, _tasks
from caisson._async.transport import AsyncTransport
from caisson._values import LocalPath
from caisson._wire import guest_errno
from caisson.errors import APIError
from caisson.models import FileInfo

# The most that a call reads into memory, unless it is told otherwise.
MAX_READ_BYTES = 256 << 20


class AsyncFiles:
    def __init__(self, transport: AsyncTransport, sandbox_route: str) -> None:
        self._transport, self._route = transport, sandbox_route

    async def read(
        self, path: str, *, user: str | None = None, max_bytes: int = MAX_READ_BYTES
    ) -> bytes:
        """A file's bytes. For one that is too large for memory, use `download`."""
        out, query = io.BytesIO(), {"path": path, "user": user}
        await self._transport.download(f"{self._route}/files", query, out, max_bytes)
        return out.getvalue()

    async def read_text(
        self, path: str, *, user: str | None = None, max_bytes: int = MAX_READ_BYTES
    ) -> str:
        """A file's text, from UTF-8."""
        return (await self.read(path, user=user, max_bytes=max_bytes)).decode()

    async def write(
        self,
        path: str,
        data: str | bytes | IO[bytes],
        *,
        mode: int | None = None,
        user: str | None = None,
    ) -> None:
        """Replaces a file at once, when all of it has arrived. Missing folders are made."""
        if isinstance(data, str):
            data = data.encode()
        if isinstance(data, io.TextIOBase | os.PathLike):
            raise TypeError(
                "give text, bytes or a file that is open as 'rb'; `upload` takes a path"
            )
        source = io.BytesIO(data) if isinstance(data, bytes | bytearray | memoryview) else data
        query = {"path": path, "user": user, "mode": None if mode is None else f"{mode:o}"}
        await self._transport.upload("PUT", f"{self._route}/files", query, source)

    async def upload(self, local: LocalPath, path: str, *, user: str | None = None) -> None:
        """Copies a local file to `path`, or what a local folder holds into the folder `path`."""
        source = Path(local)
        if not source.is_dir():
            with await _tasks.blocking(lambda: source.open("rb")) as file:
                await self.write(path, file, mode=source.stat().st_mode & 0o777, user=user)
            return
        with tempfile.TemporaryFile() as tar:
            await _tasks.blocking(lambda: _archives.pack(source, tar))
            query = {"path": path, "user": user}
            await self._transport.upload("PUT", f"{self._route}/archive", query, tar)

    async def download(self, path: str, local: LocalPath, *, user: str | None = None) -> list[str]:
        """Copies a file to `local`, or a folder to the new folder `local`, whole or not at all.

        Returns the names that were left out: devices, pipes, and links to nothing in the folder.
        """
        target, query = Path(local).absolute(), {"path": path, "user": user}
        found = await self.stat(path, user=user)
        is_link = found.kind == "symlink"
        if is_link and await self.exists(f"{path}/.", user=user):
            query["path"] = f"{path}/."
        elif found.kind != "dir":
            if target.exists() and not target.is_file():
                raise FileExistsError(f"{target} is not a file, so a file cannot replace it")
            with _archives.draft_of(target) as draft:
                # A file that is replaced does not become readable to more users.
                old_mode = target.stat().st_mode if target.is_file() else 0o777
                draft.touch((0 if is_link else found.mode) & old_mode & 0o755 | 0o600)
                with draft.open("wb") as out:
                    await self._transport.download(f"{self._route}/files", query, out)
            return []
        if os.path.lexists(target) and not (target.is_dir() and not os.listdir(target)):
            raise FileExistsError(f"{target} exists; a guest's folder goes into a new or empty one")
        with tempfile.TemporaryFile() as tar:
            await self._transport.download(f"{self._route}/archive", query, tar)
            return await _tasks.blocking(lambda: _archives.unpack(tar, target))

    async def stat(self, path: str, *, user: str | None = None) -> FileInfo:
        query = {"path": path, "user": user}
        return FileInfo(**await self._transport.call("GET", f"{self._route}/stat", query=query))

    async def exists(self, path: str, *, user: str | None = None) -> bool:
        try:
            await self.stat(path, user=user)
        except APIError as error:
            if guest_errno(error) not in (errno.ENOENT, errno.ENOTDIR):
                raise
            return False
        return True

    async def remove(self, path: str, *, user: str | None = None) -> None:
        """Removes a file, or a folder with all that it holds."""
        query = {"path": path, "user": user}
        await self._transport.call("DELETE", f"{self._route}/files", query=query)

    async def list(self, path: str, *, user: str | None = None) -> list[FileInfo]:
        """What a folder holds."""
        items = await self._transport.pages(f"{self._route}/dir", {"path": path, "user": user})
        return [FileInfo(**item) for item in items]
