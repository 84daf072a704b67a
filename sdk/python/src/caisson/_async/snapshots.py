"""Saved states of sandboxes. Each call takes a snapshot, its id or its name."""

import io
from collections.abc import Mapping

from caisson._async.files import MAX_READ_BYTES
from caisson._async.transport import AsyncTransport
from caisson._values import Snapshot, snapshot_id
from caisson._wire import labelled, segment
from caisson.models import SnapshotInfo


class AsyncSnapshots:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def get(self, snapshot: Snapshot) -> SnapshotInfo:
        return SnapshotInfo(**await self._transport.call("GET", _route(snapshot)))

    async def delete(self, snapshot: Snapshot) -> None:
        await self._transport.call("DELETE", _route(snapshot))

    async def read(
        self, snapshot: Snapshot, path: str, *, max_bytes: int = MAX_READ_BYTES
    ) -> bytes:
        """A file as the snapshot has it. No program of the snapshot runs."""
        out = io.BytesIO()
        await self._transport.download(f"{_route(snapshot)}/files", {"path": path}, out, max_bytes)
        return out.getvalue()

    async def patch(
        self,
        snapshot: Snapshot,
        path: str,
        *,
        since: Snapshot | None = None,
        max_bytes: int = MAX_READ_BYTES,
    ) -> bytes:
        """What changed in a folder, as `git apply` takes it."""
        out, query = io.BytesIO(), {"path": path, "since": snapshot_id(since)}
        await self._transport.download(f"{_route(snapshot)}/patch", query, out, max_bytes)
        return out.getvalue()

    async def list(self, *, labels: Mapping[str, str] | None = None) -> list[SnapshotInfo]:
        items = await self._transport.pages("/snapshots", {"label": labelled(labels)})
        return [SnapshotInfo(**item) for item in items]


def _route(snapshot: Snapshot) -> str:
    return f"/snapshots/{segment(snapshot_id(snapshot) or '')}"
