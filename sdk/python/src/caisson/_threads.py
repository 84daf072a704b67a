"""The sync API's counterparts of the names in `_tasks`. Here Ctrl-C is the cancellation."""

import contextvars
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Annotated, TypeAlias, TypeVar

from caisson.errors import CaissonError

# How long a call that is cancelled may take to undo its work.
CLEANUP_SECONDS = 10

T = TypeVar("T")
Result: TypeAlias = Annotated[T, "returned at once"]


def sleep(seconds: float) -> None:
    time.sleep(seconds)


def blocking(function: Callable[[], T]) -> T:
    return function()


def notify(callback: Callable[[T], object], value: T) -> None:
    callback(value)


def despite_cancel(action: Callable[[], object]) -> None:
    action()


def clean_up(action: Callable[[], object]) -> None:
    with suppress(CaissonError, TimeoutError):
        _in_thread(action).result(CLEANUP_SECONDS)


def make_or_undo(make: Callable[[], T], undo: Callable[[T], object]) -> T:
    outcome = _in_thread(make)
    try:
        outcome.exception()
    except BaseException:
        clean_up(lambda: undo(outcome.result()))
        raise
    return outcome.result()


def enterable(function: T) -> T:
    return function


def _in_thread(function: Callable[[], T]) -> Future[T]:
    """Unlike a pool's thread, this one does not hold up the end of the process."""
    outcome: Future[T] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:  # noqa: BLE001 - the caller's thread raises it
            outcome.set_exception(error)

    try:
        threading.Thread(target=contextvars.copy_context().run, args=[attempt], daemon=True).start()
    except RuntimeError:
        # No thread starts in an `atexit` handler.
        attempt()
    return outcome
