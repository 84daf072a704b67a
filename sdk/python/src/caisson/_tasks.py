"""What the async API needs of its event loop. `_threads` has the same names for the sync API."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, suppress
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

import anyio
import anyio.to_thread

from caisson._threads import CLEANUP_SECONDS
from caisson.errors import CaissonError

P = ParamSpec("P")
T = TypeVar("T")
# What a function of this API returns.
Result: TypeAlias = Awaitable[T]
Entered = TypeVar("Entered", bound=AbstractAsyncContextManager[Any, None])


async def sleep(seconds: float) -> None:
    await anyio.sleep(seconds)


async def blocking(function: Callable[[], T]) -> T:
    """Calls a function that may wait for the disk."""
    return await anyio.to_thread.run_sync(function)


async def notify(callback: Callable[[T], object], value: T) -> None:
    """Calls a user's function, which may be async."""
    if inspect.isawaitable(result := callback(value)):
        await result


async def despite_cancel(action: Callable[[], Awaitable[object]]) -> None:
    """Does what must be done even in a task that is being cancelled."""
    with anyio.CancelScope(shield=True):
        await action()


async def clean_up(action: Callable[[], Awaitable[object]]) -> None:
    """Tries to undo work that was broken off, and keeps the first error as the one that is seen."""
    with anyio.move_on_after(CLEANUP_SECONDS, shield=True), suppress(CaissonError):
        await action()


async def make_or_undo(
    make: Callable[[], Awaitable[T]], undo: Callable[[T], Awaitable[object]]
) -> T:
    """The daemon finishes a call whose client is cancelled, so this waits to undo what it made."""
    outcome: Future[T] = Future()
    scope, done = anyio.CancelScope(shield=True), anyio.Event()

    async def attempt() -> None:
        with scope:
            try:
                outcome.set_result(await make())
            except Exception as error:  # noqa: BLE001 - the caller's task raises it
                outcome.set_exception(error)
        done.set()

    try:
        # asyncio's own cancellation passes through a shield, but does not reach another task.
        async with anyio.create_task_group() as group:
            group.start_soon(attempt)
            try:
                await done.wait()
            finally:
                scope.deadline = anyio.current_time() + CLEANUP_SECONDS
    except BaseException:
        if outcome.done() and not outcome.exception():
            await clean_up(lambda: undo(outcome.result()))
        raise
    return outcome.result()


class Entering(Coroutine[Any, Any, Entered]):
    """A coroutine that `async with` also takes without an `await`."""

    def __init__(self, coroutine: Coroutine[Any, Any, Entered]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, Entered]:
        return self._coroutine.__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> Entered:
        self._entered = await self._coroutine
        return self._entered

    async def __aexit__(self, *error: Any) -> None:  # noqa: PYI036 - passed on as they are
        await self._entered.__aexit__(*error)


def enterable(
    function: Callable[P, Coroutine[Any, Any, Entered]],
) -> Callable[P, Entering[Entered]]:
    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Entering[Entered]:
        return Entering(function(*args, **kwargs))

    return wrapper
