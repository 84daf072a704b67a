"""Finds the daemon and its token, as the command line does.

A data folder's token goes only to the daemon that is using that folder now.
"""

import ipaddress
import os
import socket
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from caisson import _private_daemon
from caisson._values import LocalPath
from caisson.errors import CaissonError, DaemonUnreachable, Unauthorized

# The data folders on which this process has found a daemon.
_served_folders: set[Path] = set()


class DaemonAway(DaemonUnreachable):
    """The data folder's daemon has stopped, and may be restarting."""


@dataclass(frozen=True)
class Daemon:
    url: httpx.URL
    token: str = field(repr=False)
    token_source: str
    # The one address to connect to, whatever else the URL's name resolves to.
    address: str | None = None

    def __post_init__(self) -> None:
        if not (self.token and self.token.isascii() and self.token.isprintable()):
            raise _no_token(f"the token from {self.token_source} is not one line of ASCII text")


class Finder:
    """Is asked before each request, since a daemon that restarts may have another port."""

    def __init__(self, url: str | None, token: str | None, data_dir: LocalPath | None) -> None:
        url = url or _variable("CAISSON_URL")
        self._url = parse_url(url.strip()) if url else None
        self._token = token.strip() if token is not None else _variable("CAISSON_TOKEN")
        self._token_source = "CAISSON_TOKEN" if token is None else "the argument `token`"
        is_complete = self._url is not None and self._token is not None
        self._folder = Path() if is_complete else Path(data_dir or _data_folder()).absolute()
        self._private: _private_daemon.PrivateDaemon | None = None
        self.has_found = False

    def find(self) -> Daemon:
        daemon = self._find()
        self.has_found = True
        return daemon

    def _find(self) -> Daemon:
        if self._url and self._token is not None:
            return Daemon(self._url, self._token, self._token_source)
        is_configured = self._url is not None or self._token is not None
        # Every client of a process keeps to one kind of daemon, since its sandboxes are there.
        if is_configured or not _private_daemon.was_started(self._folder):
            if own := _running_daemon(self._folder):
                _served_folders.add(self._folder)
                return self._of_folder(own)
            if is_configured or self._folder in _served_folders:
                raise self._none_running()
        if not self._private:
            self._private = _private_daemon.of(self._folder)
        self._private.check()
        return Daemon(self._private.url, self._private.token, "this process")

    def _of_folder(self, own: httpx.URL) -> Daemon:
        if self._token is not None:
            return Daemon(own, self._token, self._token_source)
        address = _address_of(own, self._url) if self._url else None
        if self._url and not address:
            raise _no_token(
                f"{self._url} is not the daemon of {self._folder}, so it does not get that "
                "folder's token; set CAISSON_TOKEN"
            )
        path = self._folder / "token"
        try:
            token = path.read_text("utf-8-sig", "replace").strip()
        except OSError as error:
            raise _no_token(f"cannot read {path}: {error.strerror}; set CAISSON_TOKEN") from None
        return Daemon(self._url or own, token, str(path), address)

    def _none_running(self) -> DaemonUnreachable:
        text = f"no daemon is running on {self._folder}; start one with `caisson serve`"
        if self._url:
            text += f", or set CAISSON_TOKEN if the one at {self._url} has another data folder"
        elif self._token is not None and not self.has_found:
            text += f", or set CAISSON_URL to the daemon that {self._token_source} is for"
        return DaemonAway(text) if self.has_found else DaemonUnreachable(text)


def parse_url(text: str) -> httpx.URL:
    """With no scheme it is plain HTTP only on loopback, so no token crosses a network unasked."""
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text if "://" in text else f"http://{text}")
        if "://" not in text and not _is_loopback(url.host):
            url = httpx.URL(f"https://{text}")
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 1 << 16:
            return url.copy_with(userinfo=b"", query=None, fragment=None)
    raise CaissonError(f"the daemon's URL, {text!r}, is not an http(s):// URL; see CAISSON_URL")


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _no_token(detail: str) -> Unauthorized:
    return Unauthorized(401, "unauthorized", detail)


def _data_folder() -> Path:
    if config := os.environ.get("CAISSON_CONFIG"):
        try:
            folder = tomllib.loads(Path(config).read_text("utf-8-sig")).get("data_dir")
        except (OSError, ValueError) as error:
            raise CaissonError(f"cannot read CAISSON_CONFIG, {config}: {error}") from None
        if folder:
            return Path(config).parent / str(folder)
    if folder := os.environ.get("CAISSON_DATA_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "caisson"


def _running_daemon(folder: Path) -> httpx.URL | None:
    """Trying the lock would turn away a daemon that is starting, so this looks who has it open."""
    with suppress(OSError, ValueError):
        lock = (folder / "run/daemon.lock").resolve()
        process, url = lock.read_text().split()
        with os.scandir(f"/proc/{int(process)}/fd") as files:
            for file in files:
                with suppress(OSError):
                    if os.readlink(file) == str(lock):
                        return parse_url(url)
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _port(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _address_of(own: httpx.URL, url: httpx.URL) -> str | None:
    """The address of `url` on which the daemon that published `own` listens, if it has one.

    A name may have others too: `localhost` is also `::1`, where anyone can take the same port.
    """
    if _port(own) != _port(url):
        return None
    bound = ipaddress.ip_address(own.host)
    with suppress(OSError):
        for family, *_, found in socket.getaddrinfo(url.host, None, type=socket.SOCK_STREAM):
            address = ipaddress.ip_address(found[0])
            fits = address.version == bound.version or (bound.version == 6 and _is_dual_stack())
            if address == bound or (bound.is_unspecified and fits and _is_local(family, address)):
                return str(address)
    return None


def _is_dual_stack() -> bool:
    return Path("/proc/sys/net/ipv6/bindv6only").read_text().strip() == "0"


def _is_local(family: int, address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    """The route to one of this host's addresses starts at that address. Asking sends no packet."""
    with socket.socket(family, socket.SOCK_DGRAM) as probe, suppress(OSError):
        probe.connect((str(address), 9))
        return address.is_loopback or ipaddress.ip_address(probe.getsockname()[0]) == address
    return False
