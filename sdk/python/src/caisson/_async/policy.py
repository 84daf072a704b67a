"""What a sandbox may reach. A change binds at once, also for commands that are running."""

from collections.abc import Sequence

from caisson._async.transport import AsyncTransport
from caisson.models import Event
from caisson.params import GrantSpec, Learned, PolicyChange, PolicySpec, Remedy, RuleSpec


class AsyncPolicy:
    def __init__(self, transport: AsyncTransport, sandbox_route: str) -> None:
        self._transport, self._route = transport, f"{sandbox_route}/policy"

    async def get(self) -> PolicySpec:
        policy: PolicySpec = await self._transport.call("GET", self._route)
        return policy

    async def set(self, policy: PolicySpec) -> PolicySpec:
        """Replaces the whole policy."""
        stored: PolicySpec = await self._transport.call("PUT", self._route, policy)
        return stored

    async def add(
        self,
        *,
        allow: Sequence[str | RuleSpec] = (),
        grants: Sequence[str | GrantSpec] = (),
        set: Sequence[str] = (),
    ) -> PolicySpec:
        """Adds hosts, rules or grants, and sets fields, as in `set=["budget.requests=200"]`."""
        change = {"allow": allow, "grants": grants, "set": set}
        policy: PolicySpec = await self._transport.call("PATCH", self._route, change)
        return policy

    async def remedy(self, denial: Event) -> PolicyChange | None:
        """The narrowest change that would allow what was denied, as `add` takes it, if any would."""
        route, query = f"{self._route}/remedy", {"seq": denial.seq}
        remedy: Remedy = await self._transport.call("GET", route, query=query)
        return remedy.get("change")

    async def learned(self) -> Learned:
        """The narrowest policy that allows what the sandbox has done so far."""
        learned: Learned = await self._transport.call("GET", f"{self._route}/learned")
        return learned
