"""The connection to a daemon, and all that belongs to no one sandbox."""

from collections.abc import Mapping
from typing import Any, Self

from caisson._async.approvals import AsyncApprovals
from caisson._async.images import AsyncImages
from caisson._async.secrets import AsyncSecrets
from caisson._async.snapshots import AsyncSnapshots
from caisson._async.transport import AsyncTransport
from caisson._async.volumes import AsyncVolumes
from caisson._discovery import Finder
from caisson._values import LocalPath

KEPT_CONNECTIONS = 20


class AsyncClient:
    """Finds the daemon as the command line does, at the first call.

    `url`, `token` and `data_dir` take the place of CAISSON_URL, CAISSON_TOKEN and CAISSON_DATA_DIR.
    A daemon that has answered once may be away for `retry_seconds`. A client needs no closing; in a
    `with` block it keeps its connections open between calls.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        data_dir: LocalPath | None = None,
        retry_seconds: float = 60,
    ) -> None:
        self._transport = AsyncTransport(Finder(url, token, data_dir), retry_seconds)
        self.approvals = AsyncApprovals(self._transport)
        self.images = AsyncImages(self._transport)
        self.secrets = AsyncSecrets(self._transport)
        self.snapshots = AsyncSnapshots(self._transport)
        self.volumes = AsyncVolumes(self._transport)

    async def request(
        self, method: str, route: str, json: object = None, query: Mapping[str, Any] | None = None
    ) -> Any:
        """Calls any JSON route under `/v1`, such as `/hosts`, with the same retries and errors."""
        return await self._transport.call(method.upper(), "/" + route.lstrip("/"), json, query)

    async def __aenter__(self) -> Self:
        await self._transport.keep_connections(KEPT_CONNECTIONS)
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._transport.keep_connections(0)
