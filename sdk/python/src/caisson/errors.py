"""What the SDK raises. A message may quote a guest, so it never holds a terminal's control codes."""

from caisson.models import BuildInfo, CommandInfo

# How much of a failed command's errors its exception quotes.
_QUOTED_CHARACTERS = 2000


class CaissonError(Exception):
    """The base of the SDK's errors."""

    def __str__(self) -> str:
        return "".join(
            c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in self._text()
        )

    def _text(self) -> str:
        return super().__str__()


class DaemonUnreachable(CaissonError):
    """No daemon was found, or it does not answer."""


class CommandFailed(CaissonError):
    """A command that was run with `check=True` exited with a status other than 0."""

    def __init__(self, result: CommandInfo) -> None:
        super().__init__(result)
        self.result = result

    def _text(self) -> str:
        result = self.result
        ending = "timed out" if result.timed_out else f"exited with {result.exit_code}"
        denials = dict.fromkeys(f"denied: {it.detail or it.reason}" for it in result.denials)
        lines = [f"the command {ending}", result.stderr[-_QUOTED_CHARACTERS:].rstrip(), *denials]
        return "\n".join(filter(None, lines))


class CommandLost(CaissonError):
    """A command has no status, as its sandbox failed, was rolled back or was deleted first."""

    def __init__(self, result: CommandInfo) -> None:
        super().__init__(result)
        self.result = result

    def _text(self) -> str:
        return f"the command was lost: {self.result.error}"


class BuildFailed(CaissonError):
    """A build from a Dockerfile failed, or was cancelled."""

    def __init__(self, build: BuildInfo) -> None:
        super().__init__(build)
        self.build = build

    def _text(self) -> str:
        return f"cannot build {self.build.name}: {self.build.error or self.build.state}"


class APIError(CaissonError):
    """A call was refused. `code` is stable, and `detail` names the cause and the remedy."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(status, code, detail)
        self.status, self.code, self.detail = status, code, detail

    def _text(self) -> str:
        return self.detail


class InvalidRequest(APIError):
    """An argument is wrong."""


class InvalidPolicy(InvalidRequest):
    """A policy is wrong."""


class Unauthorized(APIError):
    """The token is missing, wrong or revoked."""


class Forbidden(APIError):
    """The key, or the guest's user, lacks the right."""


class NotFound(APIError):
    """There is no such sandbox, file or other thing."""


class Conflict(APIError):
    """The call does not fit the present state, as when a name is taken."""


class SandboxFailed(Conflict):
    """The sandbox's guest has crashed, or its host was lost."""


class TooLarge(APIError):
    """A request or a file is over a limit."""


class LimitReached(APIError):
    """A quota or a limit of the host is used up, or its disk is full."""


class Unavailable(APIError):
    """The daemon could not serve the call for as long as it was retried."""

    retry_after: float = 0
