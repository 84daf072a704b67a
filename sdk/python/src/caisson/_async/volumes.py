"""Disks that outlive sandboxes."""

from collections.abc import Mapping

from caisson._async.transport import AsyncTransport
from caisson._wire import given, labelled, segment
from caisson.models import VolumeInfo


class AsyncVolumes:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def create(
        self, name: str, *, size_mib: int | None = None, labels: Mapping[str, str] | None = None
    ) -> VolumeInfo:
        """Makes an empty one, which a sandbox mounts with `volumes=[{"name": …, "path": …}]`."""
        new = given({"name": name, "size_mib": size_mib, "labels": labels})
        return VolumeInfo(**await self._transport.call("POST", "/volumes", new))

    async def delete(self, name: str) -> None:
        await self._transport.call("DELETE", f"/volumes/{segment(name)}")

    async def list(self, *, labels: Mapping[str, str] | None = None) -> list[VolumeInfo]:
        items = await self._transport.pages("/volumes", {"label": labelled(labels)})
        return [VolumeInfo(**item) for item in items]
