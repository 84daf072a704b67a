"""Sends requests, and repeats them or resumes their streams when the connection breaks."""

import socket
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import IO, Any, TypeVar

import httpx
from httpx_sse import EventSource, ServerSentEvent

from caisson import _tasks, _wire
from caisson._discovery import Daemon, Finder
from caisson._retries import FAILURES, Retries
from caisson.errors import APIError, NotFound, TooLarge, Unavailable

T = TypeVar("T")
Query = Mapping[str, Any] | None

CONNECT_SECONDS = 10
# The daemon writes to an idle stream every 15 s, so one that is silent for this long is broken.
SILENCE_SECONDS = 60
PIECE_BYTES = 256 << 10
# A call that waits notices within a minute that the daemon's host has gone.
_PROBES = [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}.items()
    if hasattr(socket, name)
]


def _http(kept_connections: int) -> httpx.AsyncClient:
    """It follows no redirect and knows no proxy, so only the daemon gets the token."""
    transport = httpx.AsyncHTTPTransport(
        verify=_wire.tls_context(),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=kept_connections),
        socket_options=[(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), *_PROBES],
    )
    # A call may rightly take minutes, as when it has to build an image.
    timeout = httpx.Timeout(None, connect=CONNECT_SECONDS)
    return httpx.AsyncClient(transport=transport, timeout=timeout, trust_env=False)


class AsyncTransport:
    def __init__(self, finder: Finder, retry_seconds: float) -> None:
        self.finder, self.retry_seconds = finder, retry_seconds
        self._http = _http(kept_connections=0)
        self._daemon: Daemon | None = None
        self._has_answered = False

    async def keep_connections(self, count: int) -> None:
        """With none kept there is nothing to close, and nothing is bound to one event loop."""
        old, self._http = self._http, _http(count)
        await old.aclose()

    async def call(self, method: str, route: str, body: object = None, query: Query = None) -> Any:
        """Sends `body` as JSON, and returns the answer's JSON, if it has any."""
        content = None if body is None else _wire.encode(body)
        headers = {"Content-Type": "application/json"} if content else {}
        return await self.send(method, route, query, headers, content=content)

    async def send(
        self, method: str, route: str, query: Query, headers: dict[str, str], **body: Any
    ) -> Any:
        """The same, for any body that httpx takes and can read again."""
        if method == "POST":
            headers = {**headers, "Idempotency-Key": str(uuid.uuid4())}
        # Two additions to one policy can collide.
        retries = Retries(self.retry_seconds, conflicts=route.endswith("/policy"))

        async def attempt() -> Any:
            try:
                async with self._open(method, route, query, headers, **body) as response:
                    content = await response.aread()
                    if content and response.headers.get("Content-Type") != "application/json":
                        raise self._refusal(response, b"")
                    return response.json() if content else None
            except NotFound:
                # An attempt whose answer was lost has deleted it.
                if method == "DELETE" and retries.count:
                    return None
                raise

        return await self._repeat(attempt, retries)

    async def pages(self, route: str, query: Query = None) -> list[Any]:
        """The items of every page of a list."""
        page = await self.call("GET", route, query=query)
        items: list[Any] = page["items"]
        while page.get("next"):
            page = await self.call("GET", route, query={**(query or {}), "after": page["next"]})
            items += page["items"]
        return items

    async def upload(
        self, method: str, route: str, query: Query, source: IO[bytes], *, repeatable: bool = True
    ) -> None:
        """Sends the rest of a file. What cannot be read again, such as a pipe, is sent only once."""
        start = source.tell() if repeatable and source.seekable() else None

        async def pieces() -> AsyncGenerator[bytes, None]:
            while piece := await _tasks.blocking(lambda: source.read(PIECE_BYTES)):
                yield piece

        async def attempt() -> None:
            if start is not None:
                source.seek(start)
            async with (
                aclosing(pieces()) as content,
                self._open(method, route, query, {}, content=content) as response,
            ):
                await response.aread()

        seconds = 0 if start is None else self.retry_seconds
        await self._repeat(attempt, Retries(seconds, conflicts=method == "PUT"))

    async def download(
        self, route: str, query: Query, out: IO[bytes], max_bytes: int | None = None
    ) -> None:
        """Fills a file. A download that breaks starts again, since its source may have changed."""

        async def attempt() -> None:
            out.seek(0)
            out.truncate()
            async with self._open("GET", route, query, {}) as response:
                async for piece in response.aiter_bytes():
                    if max_bytes is not None and out.tell() + len(piece) > max_bytes:
                        detail = f"it has over {max_bytes} bytes; raise `max_bytes` to read it"
                        raise TooLarge(413, "too_large", detail)
                    out.write(piece)

        await self._repeat(attempt, Retries(self.retry_seconds, conflicts=True))

    async def events(
        self, route: str, query: Query = None, *, may_end: bool = False
    ) -> AsyncGenerator[ServerSentEvent, None]:
        """Follows server-sent events, and after a break goes on from the last whole one.

        Unless the stream `may_end`, its end is a break too: the caller stops at its last event.
        """
        headers = {"Accept": "text/event-stream"}
        timeout = httpx.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS)
        retries = Retries(self.retry_seconds)
        while True:
            try:
                async with self._open("GET", route, query, headers, timeout=timeout) as response:
                    async for event in EventSource(response).aiter_sse():
                        if event.event == "error":
                            raise self._refusal(response, event.data.encode())
                        retries.note_progress()
                        if event.id:
                            headers["Last-Event-ID"] = event.id
                        if event.data:
                            yield event
                if may_end:
                    return
                raise httpx.ReadError("the stream ended early")
            except FAILURES as failure:
                pause = retries.pause_after(failure, self._daemon, self._has_answered)
            await _tasks.sleep(pause)

    async def _repeat(self, attempt: Callable[[], _tasks.Result[T]], retries: Retries) -> T:
        while True:
            try:
                return await attempt()
            except FAILURES as failure:
                pause = retries.pause_after(failure, self._daemon, self._has_answered)
            await _tasks.sleep(pause)

    @asynccontextmanager
    async def _open(
        self, method: str, route: str, query: Query, headers: dict[str, str], **more: Any
    ) -> AsyncIterator[httpx.Response]:
        find = self.finder.find
        # The first search may start a private daemon.
        daemon = self._daemon = find() if self.finder.has_found else await _tasks.blocking(find)
        url = httpx.URL(f"{str(daemon.url).rstrip('/')}/v1{route}")
        own = {"Authorization": f"Bearer {daemon.token}", "Host": url.netloc.decode()}
        async with self._http.stream(
            method,
            url.copy_with(host=daemon.address) if daemon.address else url,
            params=_wire.given(query or {}) or None,
            headers=own | _wire.trace_headers() | headers,
            extensions={"sni_hostname": url.host},
            **more,
        ) as response:
            is_problem = response.headers.get("Content-Type") == "application/problem+json"
            self._has_answered |= response.is_success or is_problem
            if not response.is_success:
                raise self._refusal(response, await response.aread())
            yield response

    def _refusal(self, response: httpx.Response, body: bytes) -> APIError:
        assert self._daemon
        error = _wire.refusal(self._daemon, response.status_code, body)
        seconds = response.headers.get("Retry-After", "")
        if isinstance(error, Unavailable) and seconds.isdecimal():
            error.retry_after = int(seconds)
        return error
