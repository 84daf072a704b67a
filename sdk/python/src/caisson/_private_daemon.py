"""Starts `caisson serve --private` for this process.

That daemon deletes its sandboxes and exits when its stdin ends, which the kernel sees to however
this process dies.
"""

import atexit
import importlib.metadata
import json
import logging
import os
import secrets
import select
import shutil
import subprocess
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import IO

import httpx

from caisson.errors import DaemonUnreachable

# How long the end of this process waits for the daemon, which otherwise ends a little later.
EXIT_SECONDS = 30
QUOTED_LINES = 10

_log = logging.getLogger("caisson.daemon")
_daemons: dict[Path, "PrivateDaemon"] = {}
_lock = threading.Lock()


class PrivateDaemon:
    def __init__(self, binary: str, folder: Path) -> None:
        self.token = secrets.token_hex(32)
        self._last_words: deque[str] = deque(maxlen=QUOTED_LINES)
        try:
            self._process = subprocess.Popen(
                [binary, "serve", "--private", "--listen", "127.0.0.1:0", "--data-dir", folder],
                env=os.environ | {"CAISSON_TOKEN": self.token},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                # Ctrl-C is for this process, which may catch it and go on.
                start_new_session=True,
            )
        except OSError as error:
            raise DaemonUnreachable(f"cannot start {binary}: {error.strerror}") from None
        assert self._process.stdin and self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout
        self._reader = threading.Thread(
            target=self._relay, args=[self._process.stderr], daemon=True
        )
        self._reader.start()
        self._owner = os.getpid()
        # A forked child may use the daemon, but must not keep it alive.
        os.register_at_fork(after_in_child=self._stdin.close)
        if not (url := self._stdout.readline().decode().strip()):
            raise self._ended(f"no daemon is running, and {binary} could not start a private one")
        self.url = httpx.URL(url)

    def is_running(self) -> bool:
        """Its stdout ends when it does. Unlike its status, a forked child can see that too."""
        ending = select.poll()
        ending.register(self._stdout, select.POLLHUP)
        return not ending.poll(0)

    def check(self) -> None:
        if not self.is_running():
            raise self._ended("this process's private daemon has ended, and its sandboxes with it")

    def _ended(self, text: str) -> DaemonUnreachable:
        self._reader.join(timeout=1)
        return DaemonUnreachable("\n".join([text, *self._last_words]))

    def _relay(self, log: IO[bytes]) -> None:
        with log:
            for line in log:
                text = line.decode(errors="replace").rstrip()
                try:
                    fields = json.loads(text)
                    del fields["timestamp"]
                    level = logging.getLevelNamesMapping().get(fields.pop("level"), logging.DEBUG)
                    message = fields.pop("message")
                    _log.log(level, "caisson: %s%s", message, f" {fields}" if fields else "")
                except (ValueError, LookupError, TypeError):
                    self._last_words.append(text)

    def stop(self) -> None:
        self._stdin.close()
        if os.getpid() == self._owner:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(EXIT_SECONDS)
        self._stdout.close()


def was_started(folder: Path) -> bool:
    return folder in _daemons


def of(folder: Path) -> PrivateDaemon:
    """This process's daemon on a data folder, which is started if it does not run."""
    with _lock:
        if folder not in _daemons or not _daemons[folder].is_running():
            _daemons[folder] = PrivateDaemon(_binary(folder), folder)
        return _daemons[folder]


# It is registered at the import, so that a program's own handlers run first, and have their daemon.
@atexit.register
def _stop_all() -> None:
    for daemon in _daemons.values():
        daemon.stop()


def _binary(folder: Path) -> str:
    """The wheel's own, also where its environment is not on PATH, and else the one on PATH."""
    # `pip install --target` puts programs beside the packages, and records another place.
    places = [Path(__file__).parents[1] / "bin/caisson"]
    with suppress(importlib.metadata.PackageNotFoundError):
        files = importlib.metadata.files("caisson-sandbox") or []
        places += [Path(file.locate()) for file in files if file.name == "caisson"]
    if binary := next(filter(Path.is_file, places), None) or shutil.which("caisson"):
        return str(binary)
    raise DaemonUnreachable(
        f"no daemon is running on {folder}, and this installation has no binary to start one. "
        "Set CAISSON_URL and CAISSON_TOKEN to use a daemon elsewhere. Or, on x86-64 Linux, install "
        "the wheel that `make dist` builds, or put the `caisson` of `make build` on PATH"
    )
