"""The requests that rules with `ask` hold."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Literal

from caisson._async.transport import AsyncTransport
from caisson._wire import segment
from caisson.models import Approval


class AsyncApprovals:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def follow(self, *, sandbox_id: str | None = None) -> AsyncGenerator[Approval, None]:
        """Yields each request that waits, now or later, once. It does not end by itself."""
        # A stream that is opened again repeats all that still wait.
        seen: set[str] = set()
        events = self._transport.events("/approvals", {"sandbox_id": sandbox_id})
        async with aclosing(events):
            async for event in events:
                fields = event.json()
                if event.event == "ended":
                    seen.discard(fields["id"])
                elif fields["id"] not in seen:
                    seen.add(fields["id"])
                    yield Approval(**fields)

    async def allow(self, id: str, *, scope: Literal["once", "host"] = "once") -> None:
        """Lets this request through, or with the scope `host`, all to its host from now on."""
        await self._answer(id, "allow", scope)

    async def deny(self, id: str, *, scope: Literal["once", "host"] = "once") -> None:
        """Refuses this request, or with the scope `host`, all to its host from now on."""
        await self._answer(id, "deny", scope)

    async def list(self, *, sandbox_id: str | None = None) -> list[Approval]:
        """The requests that wait now."""
        items = await self._transport.pages("/approvals", {"sandbox_id": sandbox_id})
        return [Approval(**item) for item in items]

    async def _answer(self, id: str, decision: str, scope: str) -> None:
        answer = {"decision": decision, "scope": scope}
        await self._transport.call("POST", f"/approvals/{segment(id)}", answer)
