"""The types in the SDK's signatures that the OpenAPI document does not name."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypedDict

from caisson.models import SnapshotInfo
from caisson.params import GrantSpec, PolicySpec, RuleSpec

Stream: TypeAlias = Literal["stdout", "stderr"]
LocalPath: TypeAlias = str | os.PathLike[str]
TextCallback: TypeAlias = Callable[[str], object]
# A snapshot, its id or its name.
Snapshot: TypeAlias = SnapshotInfo | str


def snapshot_id(snapshot: Snapshot | None) -> str | None:
    return snapshot.id if isinstance(snapshot, SnapshotInfo) else snapshot


@dataclass(frozen=True)
class Output:
    """A piece of a command's output, and where in its stream it begins."""

    stream: Stream
    offset: int
    data: bytes


class CommandOptions(TypedDict, total=False):
    """How to run a command. `caisson.params.NewCommand` describes each field."""

    cwd: str | None
    env: Mapping[str, str] | None
    user: str | None
    timeout_seconds: int | None
    tool_call_id: str | None
    grants: Sequence[GrantSpec]


class CodeOptions(TypedDict, total=False):
    """How to run code. `caisson.params.NewCode` describes each field."""

    language: Literal["python", "javascript", "bash"]
    context: str | None
    cwd: str | None
    env: Mapping[str, str] | None
    user: str | None
    timeout_seconds: int | None
    tool_call_id: str | None


class ForkOptions(TypedDict, total=False):
    """How copies differ from their parent. `caisson.params.Fork` describes each field."""

    name: str | None
    labels: Mapping[str, str]
    env: Mapping[str, str]
    policy: PolicySpec | None
    allow: Sequence[str | RuleSpec]
    grants: Sequence[str | GrantSpec]
    own_budget: bool
    ttl_seconds: int | None
    idle_seconds: int | None


class BuildOptions(TypedDict, total=False):
    """How to build an image. `caisson.params.NewBuild` describes each field."""

    args: Mapping[str, str]
    target: str | None
    policy: PolicySpec | None
    no_cache: bool
    start: str | None
    ready: str | None
    shared: bool
    vcpus: int | None
    memory_mib: int | None
    disk_mib: int | None


class TraceFilter(TypedDict, total=False):
    """Which of a trace's events are wanted."""

    verdict: Literal["allow", "deny"]
    tool_call_id: str
    command_id: str
    after: int
