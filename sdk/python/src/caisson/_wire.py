"""Turns values into parts of requests, and failed answers into errors."""

import errno
import json
import os
import re
import ssl
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import quote

from caisson import errors
from caisson._discovery import Daemon

_ERRORS: dict[str, type[errors.APIError]] = {
    "invalid_request": errors.InvalidRequest,
    "invalid_policy": errors.InvalidPolicy,
    "forbidden": errors.Forbidden,
    "not_found": errors.NotFound,
    "conflict": errors.Conflict,
    "incompatible": errors.Conflict,
    "sandbox_failed": errors.SandboxFailed,
    "too_large": errors.TooLarge,
    "limit_reached": errors.LimitReached,
    "disk_full": errors.LimitReached,
    "unavailable": errors.Unavailable,
}


def segment(name: str) -> str:
    """A name as one part of a route, whatever it holds."""
    if name in ("", ".", ".."):
        raise errors.InvalidRequest(400, "invalid_request", f"{name!r} is not a name or an id")
    return quote(name, safe="")


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def labelled(labels: Mapping[str, str] | None) -> list[str]:
    """The values of the parameter `label`."""
    return [f"{key}={value}" for key, value in (labels or {}).items()]


def encode(body: object) -> bytes:
    return json.dumps(body, default=_plain).encode()


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a request cannot hold a {type(value).__name__}")


def trace_headers() -> dict[str, str]:
    """The `traceparent` of the caller's current OpenTelemetry span, if it has one."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


def tls_context() -> ssl.SSLContext:
    """Trusts the system's roots and SSL_CERT_FILE, as the command line does."""
    return _tls_context(os.environ.get("SSL_CERT_FILE"))


@cache
def _tls_context(_extra_roots: str | None) -> ssl.SSLContext:
    return ssl.create_default_context()


def refusal(daemon: Daemon, status: int, body: bytes) -> errors.APIError:
    """The error for an answer that is no success."""
    try:
        problem = json.loads(body)
        status, code, detail = int(problem["status"]), str(problem["code"]), str(problem["detail"])
    except (ValueError, LookupError, TypeError):
        if status in (502, 503, 504):
            detail = (
                f"the proxy at {daemon.url} answered {status}; is the daemon behind it running?"
            )
            return errors.Unavailable(status, "unavailable", detail)
        detail = f"the server at {daemon.url} answered {status} with no JSON; is it caisson?"
        return errors.APIError(status, "unknown", detail)
    if code == "unauthorized":
        detail = (
            f"the daemon at {daemon.url} refused the token from {daemon.token_source}: {detail}; "
            "use the one in the file `token` in its data folder, or a key from `caisson key create`"
        )
        return errors.Unauthorized(status, code, detail)
    return _ERRORS.get(code, errors.APIError)(status, code, detail)


def guest_errno(error: errors.APIError) -> int | None:
    """Why the guest refused a file call. The code alone does not tell a file from its sandbox."""
    if error.detail.endswith("this is a folder, not a file"):
        return errno.EISDIR
    if isinstance(error, errors.Forbidden) and "; the link " in error.detail:
        return errno.EACCES
    found = re.search(r"\(os error (\d+)\)$", error.detail)
    return int(found[1]) if found else None
