"""Decides whether a call that failed is tried again, and when."""

import random
import ssl
import time

import httpx

from caisson._discovery import Daemon, DaemonAway
from caisson.errors import APIError, DaemonUnreachable, Unavailable

FIRST_PAUSE = 0.05
LONGEST_PAUSE = 2.0
# A connection that lasted this long had its daemon, so its loss is a new one.
LASTING_SECONDS = 6.0
# What has never answered may be no daemon at all, so it gets this many more attempts.
STRANGER_RETRIES = 3
# How often a call is repeated that another one broke off, as a snapshot does a file call.
CONFLICT_RETRIES = 3

FAILURES = (
    httpx.NetworkError,
    httpx.RemoteProtocolError,
    httpx.TimeoutException,
    APIError,
    DaemonAway,
)


class Retries:
    """The failures of one call."""

    def __init__(self, seconds: float, *, conflicts: bool = False) -> None:
        self.count = 0
        self._seconds = seconds
        self._conflicts_left = CONFLICT_RETRIES if conflicts else 0
        self._first_failure: float | None = None
        self._attempt_began = time.monotonic()

    def note_progress(self) -> None:
        """Starts the count and the time again."""
        self.count, self._first_failure = 0, None

    def pause_after(self, failure: Exception, daemon: Daemon | None, has_answered: bool) -> float:
        """The seconds until the next attempt. If there is to be none, this raises the error."""
        now = time.monotonic()
        never_connected = isinstance(failure, httpx.ConnectError | httpx.ConnectTimeout)
        broke = isinstance(failure, httpx.ReadError | httpx.WriteError | httpx.RemoteProtocolError)
        if broke and now - self._attempt_began > LASTING_SECONDS:
            self.note_progress()
        if self._first_failure is None:
            self._first_failure = now

        if isinstance(failure, APIError) and failure.code == "conflict":
            self._conflicts_left -= 1
            may_pass = self._conflicts_left >= 0
        elif isinstance(failure, APIError) and not isinstance(failure, Unavailable):
            may_pass = False
        else:
            may_pass = has_answered or (not never_connected and self.count < STRANGER_RETRIES)
        if not may_pass or now - self._first_failure >= self._seconds:
            if isinstance(failure, httpx.TransportError) and daemon:
                raise DaemonUnreachable(_explain(failure, daemon)) from None
            raise failure

        pause = min(FIRST_PAUSE * 2.0 ** min(self.count, 10), LONGEST_PAUSE)
        if isinstance(failure, Unavailable):
            pause = max(pause, min(failure.retry_after, self._seconds))
        pause *= random.uniform(1, 1.25)
        self.count, self._attempt_began = self.count + 1, now + pause
        return pause


def _explain(failure: httpx.TransportError, daemon: Daemon) -> str:
    cause: BaseException = failure
    while deeper := cause.__cause__ or cause.__context__:
        if isinstance(cause, ssl.SSLError):
            break
        cause = deeper
    if isinstance(cause, ssl.SSLError) and isinstance(failure, httpx.ConnectError):
        return (
            f"TLS with the daemon at {daemon.url} failed: {cause}; the URL must have a name in its "
            "certificate, and SSL_CERT_FILE can name the issuer. For a daemon without TLS, start "
            "the URL with http://"
        )
    reason = str(failure) or type(failure).__name__
    if isinstance(failure, httpx.ConnectError | httpx.ConnectTimeout):
        return (
            f"cannot reach the daemon at {daemon.url}: {reason}; start it with `caisson serve`, or "
            "set CAISSON_URL to where it listens"
        )
    return (
        f"the connection to the daemon at {daemon.url} broke: {reason}; see its log, and if it "
        "serves TLS, start the URL with https://"
    )
