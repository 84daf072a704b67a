"""A sandbox: one microVM, with its commands, files, policy and trace."""

import builtins
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any, Self, Unpack

from caisson import _tasks
from caisson._async.client import AsyncClient
from caisson._async.commands import AsyncCommand
from caisson._async.files import AsyncFiles
from caisson._async.policy import AsyncPolicy
from caisson._async.urls import AsyncUrls
from caisson._values import (
    CodeOptions,
    CommandOptions,
    ForkOptions,
    Snapshot,
    TextCallback,
    TraceFilter,
    snapshot_id,
)
from caisson._wire import given, labelled, segment
from caisson.errors import CommandFailed, Conflict, NotFound
from caisson.models import Change, CodeResult, CommandInfo, Event, SandboxInfo, SnapshotInfo, Usage
from caisson.params import NewSandbox, NewSnapshot, SandboxUpdate

# Input of up to this many characters travels with its command, and longer input after it.
INLINE_INPUT = 16 << 10


class AsyncSandbox:
    """Get one from `create`, `get`, `list` or `fork`. The end of a `with` block deletes it."""

    def __init__(self, client: AsyncClient, info: SandboxInfo) -> None:
        self.client = client
        self.id = info.id
        self.info = info
        """The sandbox as this object last saw it. `refresh` asks again."""
        self._transport, self._route = client._transport, f"/sandboxes/{info.id}"
        self.files = AsyncFiles(self._transport, self._route)
        self.policy = AsyncPolicy(self._transport, self._route)
        self.urls = AsyncUrls(self._transport, self._route)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    @classmethod
    @_tasks.enterable
    async def create(cls, *, client: AsyncClient | None = None, **new: Unpack[NewSandbox]) -> Self:
        """Starts a sandbox from an `image` or a `snapshot`. It reaches only what `policy` allows."""
        client = client or AsyncClient()
        created = await _tasks.make_or_undo(
            lambda: client.request("POST", "/sandboxes", given(new)),
            lambda created: client.request("DELETE", f"/sandboxes/{created['id']}"),
        )
        return cls(client, SandboxInfo(**created))

    @classmethod
    async def get(cls, id: str, *, client: AsyncClient | None = None) -> Self:
        """The sandbox with this id or name."""
        client = client or AsyncClient()
        return cls(client, SandboxInfo(**await client.request("GET", f"/sandboxes/{segment(id)}")))

    @classmethod
    async def list(
        cls,
        *,
        labels: Mapping[str, str] | None = None,
        state: str | None = None,
        client: AsyncClient | None = None,
    ) -> list[Self]:
        """The caller's sandboxes that have all these labels, and this state."""
        client, query = client or AsyncClient(), {"label": labelled(labels), "state": state}
        items = await client._transport.pages("/sandboxes", query)
        return [cls(client, SandboxInfo(**item)) for item in items]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *error: object) -> None:
        await (_tasks.clean_up if kind else _tasks.despite_cancel)(self.delete)

    async def run(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes = "",
        check: bool = False,
        on_stdout: TextCallback | None = None,
        on_stderr: TextCallback | None = None,
        **options: Unpack[CommandOptions],
    ) -> CommandInfo:
        """Runs a line for `/bin/sh`, or a program and its arguments, to its end.

        A status other than 0 is an error only with `check`. If this call is interrupted, the
        command is killed.
        """
        is_inline = not stdin or (isinstance(stdin, str) and len(stdin) <= INLINE_INPUT)
        inline = (stdin or "") if is_inline else None
        started = await self._start(command, {**options, "stdin": inline})
        try:
            if not is_inline:
                # A command need not read all of its input.
                with suppress(Conflict):
                    await started.write(stdin, close=True)
            result = await started.wait(on_stdout=on_stdout, on_stderr=on_stderr)
        except BaseException:
            await _tasks.clean_up(started.kill)
            raise
        if check and result.exit_code != 0:
            raise CommandFailed(result)
        return result

    async def start(
        self, command: str | Sequence[str], **options: Unpack[CommandOptions]
    ) -> AsyncCommand:
        """Starts a command in the background. Its input stays open until it is closed."""
        return await self._start(command, options)

    def command(self, id: str) -> AsyncCommand:
        """A command that was started earlier, also by another program."""
        return AsyncCommand(self._transport, self._route, id)

    async def commands(self) -> builtins.list[CommandInfo]:
        """Its commands, without their output."""
        items = await self._transport.pages(f"{self._route}/commands")
        return [CommandInfo(**item) for item in items]

    async def run_code(self, code: str, **options: Unpack[CodeOptions]) -> CodeResult:
        """Runs code as a notebook's cell: variables last, and charts come back as data.

        If this call is interrupted, so is the code.
        """
        try:
            return CodeResult(**await self._post("code", given({**options, "code": code})))
        except Exception:
            raise
        except BaseException:
            context = options.get("context") or options.get("language") or "python"
            await _tasks.clean_up(lambda: self._post(f"contexts/{segment(context)}/interrupt"))
            raise

    async def snapshot(self, **new: Unpack[NewSnapshot]) -> SnapshotInfo:
        """Saves its disk, memory and processes. The snapshot outlives the sandbox."""
        return SnapshotInfo(**await self._post("snapshots", given(new)))

    async def rollback(self, snapshot: Snapshot | None = None) -> None:
        """Goes back to a snapshot, or else to the last suspend or checkpoint."""
        await self._change("rollback", given({"snapshot": snapshot_id(snapshot)}))

    async def fork(self, count: int = 1, **options: Unpack[ForkOptions]) -> builtins.list[Self]:
        """Makes copies, with its memory and processes. Each lives until it is deleted."""

        async def make() -> builtins.list[Self]:
            page = await self._post("fork", given({**options, "count": count}))
            return [type(self)(self.client, SandboxInfo(**item)) for item in page["items"]]

        async def undo(copies: builtins.list[Self]) -> None:
            for copy in copies:
                await copy.delete()

        return await _tasks.make_or_undo(make, undo)

    async def changes(
        self, *, since: Snapshot | None = None, path: str | None = None
    ) -> builtins.list[Change]:
        """The files that it has added, changed and removed, since a snapshot or its start."""
        query = {"since": snapshot_id(since), "path": path}
        items = await self._transport.pages(f"{self._route}/changes", query)
        return [Change(**item) for item in items]

    async def trace(self, **wanted: Unpack[TraceFilter]) -> builtins.list[Event]:
        """Its commands, lookups and requests so far, with the gateway's verdicts."""
        items = await self._transport.pages(f"{self._route}/trace", wanted)
        return [Event(**item) for item in items]

    async def follow_trace(self, **wanted: Unpack[TraceFilter]) -> AsyncGenerator[Event, None]:
        """Yields the same, and then each new event, until the sandbox is deleted."""
        events = self._transport.events(f"{self._route}/trace", wanted, may_end=True)
        async with aclosing(events):
            async for event in events:
                yield Event(**event.json())

    async def usage(self) -> Usage:
        """The processor time, memory and traffic that it has used."""
        return Usage(**await self._transport.call("GET", f"{self._route}/usage"))

    async def taint(self, reason: str | None = None) -> None:
        """Marks it, for good, as having read untrusted content, which narrows its policy."""
        await self._change("taint", given({"reason": reason}))

    async def pause(self) -> None:
        """Stops its processors. A command or a file call wakes it."""
        await self._change("pause")

    async def suspend(self) -> None:
        """Saves it to disk and frees its memory. A command or a file call wakes it."""
        await self._change("suspend")

    async def resume(self, *, disk_only: bool = False) -> None:
        """Lets it run again, or with `disk_only` boots its disk afresh."""
        await self._change("resume", {"disk_only": disk_only})

    async def refresh(self) -> SandboxInfo:
        self.info = SandboxInfo(**await self._transport.call("GET", self._route))
        return self.info

    async def update(self, **changes: Unpack[SandboxUpdate]) -> None:
        """Changes its name, labels or lifetime. None clears a field."""
        self.info = SandboxInfo(**await self._transport.call("PATCH", self._route, changes))

    async def delete(self, *, purge: bool = False) -> None:
        """Deletes it, unless it is gone. Its snapshots stay, and without `purge` its trace too."""
        with suppress(NotFound):
            await self._transport.call("DELETE", self._route, query={"purge": purge})

    async def _start(
        self, command: str | Sequence[str], options: Mapping[str, Any]
    ) -> AsyncCommand:
        what = {"shell": command} if isinstance(command, str) else {"argv": [*command]}

        async def make() -> AsyncCommand:
            started = await self._post("commands", given({**options, **what, "background": True}))
            return AsyncCommand(self._transport, self._route, started["id"], written=0)

        return await _tasks.make_or_undo(make, AsyncCommand.kill)

    async def _change(self, action: str, body: object = None) -> None:
        self.info = SandboxInfo(**await self._post(action, body))

    async def _post(self, action: str, body: object = None) -> Any:
        return await self._transport.call("POST", f"{self._route}/{action}", body)
