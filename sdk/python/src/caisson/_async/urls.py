"""Addresses at which a browser reaches a server in a sandbox."""

from caisson._async.transport import AsyncTransport
from caisson._wire import given, segment
from caisson.models import UrlInfo


class AsyncUrls:
    def __init__(self, transport: AsyncTransport, sandbox_route: str) -> None:
        self._transport, self._route = transport, f"{sandbox_route}/urls"

    async def create(
        self,
        port: int,
        *,
        public: bool = False,
        ttl_seconds: int | None = None,
        keep_host: bool | None = None,
        content_security_policy: bool | None = None,
    ) -> UrlInfo:
        """Gives a guest's port a URL. `caisson.params.NewUrl` describes each argument."""
        new = {
            "port": port,
            "public": public,
            "ttl_seconds": ttl_seconds,
            "keep_host": keep_host,
            "content_security_policy": content_security_policy,
        }
        return UrlInfo(**await self._transport.call("POST", self._route, given(new)))

    async def revoke(self, id: str) -> None:
        await self._transport.call("DELETE", f"{self._route}/{segment(id)}")

    async def list(self) -> list[UrlInfo]:
        return [UrlInfo(**item) for item in await self._transport.pages(self._route)]
