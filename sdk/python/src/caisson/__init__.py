"""Run an AI agent's commands in microVMs, behind a gateway that holds the credentials."""

from caisson._async.client import AsyncClient
from caisson._async.commands import AsyncCommand
from caisson._async.sandbox import AsyncSandbox
from caisson._sync.client import Client
from caisson._sync.commands import Command
from caisson._sync.sandbox import Sandbox
from caisson._values import Output
from caisson.errors import (
    APIError,
    BuildFailed,
    CaissonError,
    CommandFailed,
    CommandLost,
    Conflict,
    DaemonUnreachable,
    Forbidden,
    InvalidPolicy,
    InvalidRequest,
    LimitReached,
    NotFound,
    SandboxFailed,
    TooLarge,
    Unauthorized,
    Unavailable,
)

__all__ = [
    "APIError",
    "AsyncClient",
    "AsyncCommand",
    "AsyncSandbox",
    "BuildFailed",
    "CaissonError",
    "Client",
    "Command",
    "CommandFailed",
    "CommandLost",
    "Conflict",
    "DaemonUnreachable",
    "Forbidden",
    "InvalidPolicy",
    "InvalidRequest",
    "LimitReached",
    "NotFound",
    "Output",
    "Sandbox",
    "SandboxFailed",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
]
