"""A sandbox as the backend of a Deep Agent: `create_deep_agent(backend=CaissonSandbox(box))`."""

import errno
from functools import cached_property
from typing import Any

try:
    from deepagents.backends.protocol import (
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
    )
    from deepagents.backends.sandbox import BaseSandbox
except ModuleNotFoundError as error:
    error.add_note("install the extra: pip install 'caisson-sandbox[deepagents]'")
    raise

from caisson import AsyncClient, AsyncSandbox, Client, Sandbox, _default_user, _tasks
from caisson._wire import guest_errno
from caisson.errors import APIError, CommandLost, InvalidRequest, TooLarge
from caisson.models import CommandInfo

DEFAULT_TIMEOUT_SECONDS = 30 * 60
# What `timeout` exits with, and so what a model knows as a time-out.
TIMED_OUT = 124
# Linux takes no argument of 128 KiB, so a longer command goes to the shell as its input.
LONGEST_ARGUMENT_BYTES = 120 << 10

_FILE_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
}


class CaissonSandbox(BaseSandbox):
    """Runs an agent's shell and file tools in `box`, which stays the caller's to delete.

    The file tools need `python3` in the image. A command with no time-out of its own gets `timeout`
    seconds; 0 means none.
    """

    def __init__(
        self, box: Sandbox | AsyncSandbox, *, timeout: int = DEFAULT_TIMEOUT_SECONDS
    ) -> None:
        # The framework has sync and async callers, whichever kind of sandbox it is given.
        client, async_client = Client(), AsyncClient()
        for transport in client._transport, async_client._transport:
            transport.finder = box._transport.finder
            transport.retry_seconds = box._transport.retry_seconds
        self._box, self._async_box = Sandbox(client, box.info), AsyncSandbox(async_client, box.info)
        self._timeout = timeout

    @property
    def id(self) -> str:
        return self._box.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            return _response(self._box.run(**self._request(self._shell, command, timeout)))
        except (CommandLost, InvalidRequest) as error:
            return ExecuteResponse(output=f"Error: {error}")

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Unlike the framework's own, which uses a thread, it kills a command that is cancelled."""
        shell = await _tasks.blocking(lambda: self._shell)
        try:
            return _response(await self._async_box.run(**self._request(shell, command, timeout)))
        except (CommandLost, InvalidRequest) as error:
            return ExecuteResponse(output=f"Error: {error}")

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = [FileUploadResponse(path) for path, _ in files]
        for response, (path, content) in zip(responses, files, strict=True):
            try:
                self._box.files.write(path, content, user=self._user)
            except APIError as error:
                response.error = _file_error(path, error)
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = [FileDownloadResponse(path) for path in paths]
        for response in responses:
            try:
                response.content = self._box.files.read(response.path, user=self._user)
            except APIError as error:
                response.error = _file_error(response.path, error)
        return responses

    @cached_property
    def _shell(self) -> str:
        """Models write for bash."""
        return "/bin/bash" if self._box.files.exists("/bin/bash") else "/bin/sh"

    @cached_property
    def _user(self) -> str:
        return _default_user.parse(self._box.run(_default_user.COMMAND, check=True).stdout)

    def _request(self, shell: str, command: str, timeout: int | None) -> dict[str, Any]:
        is_long = len(command.encode(errors="replace")) > LONGEST_ARGUMENT_BYTES
        line = 'eval "$(cat)"' if is_long else command
        return {
            # One pipe keeps output and errors in their order.
            "command": [shell, "-c", f"exec 2>&1; {line}"],
            "stdin": command if is_long else "",
            "timeout_seconds": (self._timeout if timeout is None else timeout) or None,
        }


def _response(result: CommandInfo) -> ExecuteResponse:
    """The model is told why a command failed, where its output does not show that."""
    notes: list[str] = []
    if result.exit_code != 0:
        notes += dict.fromkeys(f"denied: {it.detail or it.reason}" for it in result.denials)
        notes += ["the command timed out"] if result.timed_out else []
        notes += ["a process was killed for want of memory"] if result.oom_killed else []
    output = result.stdout + result.stderr + "".join(f"\n[sandbox] {note}" for note in notes)
    return ExecuteResponse(
        output, TIMED_OUT if result.timed_out else result.exit_code, result.truncated
    )


def _file_error(path: str, error: APIError) -> str:
    """What is wrong with one file. What is wrong with the whole sandbox is raised."""
    number = guest_errno(error)
    if number is None and not isinstance(error, InvalidRequest | TooLarge):
        raise error
    if not path.startswith("/") or "\0" in path:
        return "invalid_path"
    return _FILE_ERRORS.get(number, error.detail)
