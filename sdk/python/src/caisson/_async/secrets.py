"""The credentials that the gateway adds to requests."""

from typing import Unpack

from caisson._async.transport import AsyncTransport
from caisson._wire import segment
from caisson.models import SecretInfo
from caisson.params import NewSecret


class AsyncSecrets:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def set(self, name: str, **secret: Unpack[NewSecret]) -> None:
        """Stores a secret, as in `set("github", value=token, hosts=["api.github.com"])`."""
        await self._transport.call("PUT", f"/secrets/{segment(name)}", secret)

    async def delete(self, name: str) -> None:
        await self._transport.call("DELETE", f"/secrets/{segment(name)}")

    async def list(self) -> list[SecretInfo]:
        """Their names and hosts. A value is never returned."""
        return [SecretInfo(**item) for item in await self._transport.pages("/secrets")]
