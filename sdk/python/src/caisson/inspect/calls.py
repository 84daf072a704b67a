"""A sample's commands and files, with the results and errors that Inspect expects."""

import errno
import math
import os
import posixpath
import secrets
import shlex
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
)

from caisson import AsyncSandbox, _tasks
from caisson._values import Stream
from caisson._wire import guest_errno
from caisson.errors import (
    APIError,
    CommandLost,
    DaemonUnreachable,
    InvalidRequest,
    NotFound,
    SandboxFailed,
    TooLarge,
    Unavailable,
)
from caisson.models import CommandInfo

# What a shell exits with for a program that it cannot run.
CANNOT_RUN = 126
LONGEST_COMMAND_BYTES = 1 << 20
_GONE = (CommandLost, DaemonUnreachable, NotFound, SandboxFailed, Unavailable)


class SampleCalls(SandboxEnvironment):
    def __init__(self, box: AsyncSandbox, cwd: str, user: str) -> None:
        super().__init__()
        self.box = box
        """The sample's sandbox, for its trace, its snapshots and all else."""
        self._cwd, self._user = cwd, user

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        try:
            async with self._runnable(cmd, user) as argv:
                result = await self.box.run(
                    argv,
                    stdin=input or "",
                    cwd=self._absolute(cwd) if cwd else self._cwd,
                    env=env,
                    user=user,
                    timeout_seconds=math.ceil(timeout) if timeout else None,
                )
            if result.timed_out:
                message, output = f"timed out after {timeout} s", result.stdout + result.stderr
                raise SandboxTimeoutError(message, output, reason="command")
            stdout, stderr = (
                await self._whole(result, "stdout"),
                await self._whole(result, "stderr"),
            )
        except InvalidRequest as error:
            # The model chose the arguments, so this must not end its sample.
            return ExecResult(False, CANNOT_RUN, "", error.detail)
        except _GONE as error:
            raise SandboxUnavailableError(str(error)) from error
        if result.exit_code == CANNOT_RUN and stderr == f"{cmd[0]}: permission denied\n":
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        assert result.exit_code is not None
        return ExecResult(result.exit_code == 0, result.exit_code, stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with _file_errors(file):
            await self.box.files.write(self._absolute(file), contents, user=user or self._user)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limit, user = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE, user or self._user
        with _file_errors(file):
            try:
                content = await self.box.files.read(
                    self._absolute(file), user=user, max_bytes=limit
                )
            except TooLarge:
                shown = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
                raise OutputLimitExceededError(shown, None) from None
        return content.decode() if text else content

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        words = ["caisson", "shell", self.box.id, *(["--user", user] if user else [])]
        return SandboxConnection(type="caisson", command=shlex.join(words))

    def _absolute(self, path: str) -> str:
        return posixpath.join(self._cwd, path)

    @asynccontextmanager
    async def _runnable(self, cmd: list[str], user: str | None) -> AsyncIterator[list[str]]:
        """Linux takes a longer command than the daemon does, so such a one goes in a script."""
        if sum(len(word.encode(errors="replace")) + 1 for word in cmd) < LONGEST_COMMAND_BYTES:
            yield cmd
            return
        if any("\0" in word for word in cmd):
            raise InvalidRequest(400, "invalid_request", "an argument holds a NUL")
        script = f"/tmp/.command-{secrets.token_hex(8)}"
        line = f"exec {shlex.join(cmd)}"
        await self.box.files.write(script, line, mode=0o400, user=user or self._user)
        try:
            yield ["/bin/sh", script]
        finally:
            await _tasks.clean_up(lambda: self.box.files.remove(script))

    async def _whole(self, result: CommandInfo, stream: Stream) -> str:
        """A result holds 1 MiB of each stream, and Inspect allows more."""
        text = result.stdout if stream == "stdout" else result.stderr
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        size = result.stdout_bytes if stream == "stdout" else result.stderr_bytes
        if size > limit:
            shown = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(shown, text[-limit:])
        if not result.truncated:
            return text
        content = await self.box.command(result.id).read(stream, max_bytes=limit)
        return content.decode(errors="replace")


@contextmanager
def _file_errors(file: str) -> Iterator[None]:
    """OSError makes itself a FileNotFoundError, a PermissionError and so on, by the number."""
    try:
        yield
    except (APIError, DaemonUnreachable) as error:
        if isinstance(error, APIError) and (number := guest_errno(error)):
            raise OSError(number, os.strerror(number), file) from None
        if isinstance(error, _GONE):
            raise SandboxUnavailableError(str(error)) from error
        raise
