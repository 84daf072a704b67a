"""Reads a Compose file of one service. What a sandbox cannot honour is an error, never ignored."""

import math
import re
import shlex
from pathlib import Path
from typing import Any

from inspect_ai.util import ComposeConfig, ComposeService

from caisson.errors import CaissonError
from caisson.inspect.config import CaissonConfig

_READ = {"image", "build", "command", "entrypoint", "working_dir", "environment", "user"}
_SIZES = {"cpus", "mem_limit"}
# These change nothing for root in a machine of its own, whose network only `policy` opens.
_MOOT = {"init", "stop_grace_period", "network_mode", "privileged", "cap_add", "tty", "stdin_open"}
_KNOWN = _READ | _SIZES | _MOOT | {"pull_policy", "platform", "x_default"}


def read_compose(compose: ComposeConfig, folder: Path) -> CaissonConfig:
    """A service's `x-caisson` holds further fields of the configuration, such as `policy`."""
    if len(compose.services) != 1:
        raise _refusal(f"has {len(compose.services)} services, and a sandbox runs one")
    [service] = compose.services.values()
    if unknown := service.model_fields_set - _KNOWN - service.extensions.keys():
        raise _refusal(f"sets {', '.join(sorted(unknown))}, which a sandbox cannot honour")
    fields = {
        **_source(service, folder),
        "entrypoint": _words(service.entrypoint),
        "command": _words(service.command),
        "env": _variables(service.environment or {}),
        "user": service.user,
        "cwd": service.working_dir,
        "vcpus": math.ceil(service.cpus) if service.cpus else None,
    }
    if service.mem_limit:
        fields["memory_mib"] = _mib(service.mem_limit)
    return CaissonConfig(**_unescape(fields) | service.extensions.get("x-caisson", {}))


def _source(service: ComposeService, folder: Path) -> dict[str, Any]:
    build = service.build
    if build is None:
        return {"image": service.image}
    context, file = (build, None) if isinstance(build, str) else (build.context, build.dockerfile)
    folder /= context or "."
    return {"context": str(folder), "dockerfile": str(folder / (file or "Dockerfile"))}


def _words(line: list[str] | str | None) -> list[str] | None:
    return shlex.split(line) if isinstance(line, str) else line


def _variables(environment: list[str] | dict[str, str | None]) -> dict[str, str]:
    if isinstance(environment, list):
        parts = (line.partition("=") for line in environment)
        environment = {name: value if equals else None for name, equals, value in parts}
    if unset := [name for name, value in environment.items() if value is None]:
        raise _refusal(f"takes {unset[0]} from the host, whose variables no sandbox gets")
    return {name: value or "" for name, value in environment.items()}


def _unescape(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unescape(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_unescape(each) for each in value]
    if not isinstance(value, str):
        return value
    if re.search(r"\$[{A-Za-z_]", value.replace("$$", "")):
        raise _refusal(f"has a variable in {value!r}, and none is filled in")
    return value.replace("$$", "$")


def _mib(size: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmg]?)i?b?", size.strip().lower())
    if not found:
        raise _refusal(f"has the mem_limit {size!r}, which is no size such as 512m or 2gb")
    return math.ceil(
        float(found[1]) * {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}[found[2]] / 2**20
    )


def _refusal(fault: str) -> CaissonError:
    return CaissonError(f"the Compose file {fault}; change it, or give the task a CaissonConfig")
