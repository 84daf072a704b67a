"""The disks that sandboxes start from."""

import tempfile
from contextlib import aclosing
from pathlib import Path
from typing import Unpack

from caisson import _build_context, _tasks
from caisson._async.transport import AsyncTransport
from caisson._values import BuildOptions, LocalPath, Snapshot, TextCallback, snapshot_id
from caisson._wire import encode, given, segment
from caisson.errors import BuildFailed, NotFound
from caisson.models import BuildInfo, ImageInfo


class AsyncImages:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def build(
        self,
        name: str,
        context: LocalPath,
        *,
        file: LocalPath | None = None,
        on_log: TextCallback | None = None,
        **options: Unpack[BuildOptions],
    ) -> ImageInfo:
        """Builds the Dockerfile `file`, by default the one in the folder `context`.

        Its steps reach only what `policy` allows. If this call is interrupted, so is the build.
        """
        dockerfile = Path(file or Path(context, "Dockerfile"))
        with tempfile.TemporaryFile() as tar:
            packed = await _tasks.blocking(
                lambda: _build_context.pack(Path(context), dockerfile, tar)
            )
            new = encode(given({**options, "name": name, "file": packed, "background": True}))
            parts = [("build", (None, new)), ("context", ("context.tar", tar))]
            started = await _tasks.make_or_undo(
                lambda: self._transport.send("POST", "/builds", None, {}, files=parts),
                lambda started: self._cancel(started["id"]),
            )
        try:
            ended = await self._follow(started["id"], on_log)
        except BaseException:
            await _tasks.clean_up(lambda: self._cancel(started["id"]))
            raise
        if ended.state != "succeeded":
            raise BuildFailed(ended)
        return await self.get(name)

    async def pull(
        self, reference: str, *, name: str | None = None, secret: str | None = None
    ) -> ImageInfo:
        """Fetches an OCI image. `secret` names one that holds the registry's USER:PASSWORD."""
        return await self._create({"from": reference, "name": name, "secret": secret})

    async def from_snapshot(self, name: str, snapshot: Snapshot) -> ImageInfo:
        """Makes an image of a snapshot's disk."""
        return await self._create({"name": name, "snapshot": snapshot_id(snapshot)})

    async def get(self, name: str) -> ImageInfo:
        for image in await self.list():
            if image.name == name:
                return image
        raise NotFound(404, "not_found", f"image {name!r} was not found")

    async def delete(self, name: str) -> None:
        await self._transport.call("DELETE", f"/images/{segment(name)}")

    async def list(self) -> list[ImageInfo]:
        return [ImageInfo(**item) for item in await self._transport.pages("/images")]

    async def _create(self, new: dict[str, str | None]) -> ImageInfo:
        return ImageInfo(**await self._transport.call("POST", "/images", given(new)))

    async def _follow(self, build: str, on_log: TextCallback | None) -> BuildInfo:
        async with aclosing(self._transport.events(f"/builds/{build}/log")) as events:
            while (event := await anext(events)).event != "end":
                if on_log:
                    await _tasks.notify(on_log, event.json()["text"])
        return BuildInfo(**event.json())

    async def _cancel(self, build: str) -> None:
        await self._transport.call("POST", f"/builds/{build}/cancel")
