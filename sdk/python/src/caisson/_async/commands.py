"""A command that has been started."""

import base64
import codecs
import io
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from caisson import _tasks
from caisson._async.files import MAX_READ_BYTES
from caisson._async.transport import AsyncTransport
from caisson._values import Output, Stream, TextCallback
from caisson._wire import segment
from caisson.errors import CommandLost, Conflict
from caisson.models import CommandInfo

# One request waits this long for a command's end, which is less than proxies allow.
POLL_SECONDS = 30


class AsyncCommand:
    """A command in a sandbox. It runs on whether or not anyone reads its output."""

    def __init__(
        self, transport: AsyncTransport, sandbox_route: str, id: str, written: int | None = None
    ) -> None:
        self.id = id
        self._transport, self._route = transport, f"{sandbox_route}/commands/{segment(id)}"
        # How much input it has had, if that is known. It makes a write safe to repeat.
        self._written = written
        self._result: CommandInfo | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def info(self) -> CommandInfo:
        """Its state, output and denials so far."""
        return CommandInfo(**await self._transport.call("GET", self._route))

    async def output(self) -> AsyncGenerator[Output, None]:
        """Yields its exact output from the first byte on, as it comes, until it has ended."""
        events = self._transport.events(f"{self._route}/events", {"encoding": "base64"})
        async with aclosing(events):
            while (event := await anext(events)).event != "exit":
                stream: Stream = "stderr" if event.event == "stderr" else "stdout"
                if event.event == stream:
                    piece = event.json()
                    yield Output(stream, piece["offset"], base64.b64decode(piece["data"]))
        self._result = CommandInfo(**event.json())
        self._check_not_lost(self._result)

    async def wait(
        self, *, on_stdout: TextCallback | None = None, on_stderr: TextCallback | None = None
    ) -> CommandInfo:
        """Waits for its end. The callbacks get its output as text, in whole characters."""
        if on_stdout or on_stderr:
            await self._pass_on({"stdout": on_stdout, "stderr": on_stderr})
        while not self._result or self._result.state == "running":
            answer = await self._transport.call("GET", self._route, query={"wait": POLL_SECONDS})
            self._result = CommandInfo(**answer)
        self._check_not_lost(self._result)
        return self._result

    async def read(
        self, stream: Stream = "stdout", *, offset: int = 0, max_bytes: int = MAX_READ_BYTES
    ) -> bytes:
        """The exact bytes of one stream so far."""
        out, route = io.BytesIO(), f"{self._route}/{segment(stream)}"
        await self._transport.download(route, {"offset": offset}, out, max_bytes)
        return out.getvalue()

    async def write(self, data: str | bytes, *, close: bool = False) -> None:
        """Gives it more input, and with `close` the end of that. Write from one place at a time."""
        content = data.encode() if isinstance(data, str) else data
        # If this write is broken off, no one knows how much of it arrived.
        offset, self._written = self._written, None
        await self._transport.upload(
            "POST",
            f"{self._route}/stdin",
            {"offset": offset, "close": close},
            io.BytesIO(content),
            repeatable=offset is not None or not content,
        )
        self._written = None if offset is None else offset + len(content)

    async def close_stdin(self) -> None:
        await self.write(b"", close=True)

    async def signal(self, signal: str | int) -> None:
        """Sends its process group a signal, by a name such as `TERM` or by Linux's number."""
        await self._transport.call("POST", f"{self._route}/signal", {"signal": signal})

    async def kill(self) -> None:
        """Ends it and all its descendants, unless they have ended already."""
        with suppress(Conflict):
            await self.signal("KILL")

    async def _pass_on(self, callbacks: dict[Stream, TextCallback | None]) -> None:
        decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in callbacks}

        async def pass_on(stream: Stream, data: bytes) -> None:
            text = decoders[stream].decode(data, final=not data)
            if text and (callback := callbacks[stream]):
                await _tasks.notify(callback, text)

        async with aclosing(self.output()) as pieces:
            async for piece in pieces:
                await pass_on(piece.stream, piece.data)
        for stream in callbacks:
            await pass_on(stream, b"")

    @staticmethod
    def _check_not_lost(result: CommandInfo) -> None:
        if result.state == "lost":
            raise CommandLost(result)
