"""What a fleet needs beside its hosts: a PostgreSQL, and SeaweedFS as an S3 server."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

BUCKET = "layers"
REGION = "us-east-1"
# PostgreSQL refuses to run as root.
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
INSTALL_SEAWEEDFS = Path(__file__).resolve().parents[1] / "tests/servers/install"


@dataclass
class Database:
    port: int
    password: str


@dataclass
class Bucket:
    endpoint: str
    credentials: dict[str, str]


def until(what: str, is_done: Callable[[], object], seconds: int = 300) -> None:
    deadline = time.monotonic() + seconds
    while not is_done():
        if time.monotonic() > deadline:
            sys.exit(f"error: gave up waiting for {what}")
        time.sleep(0.2)


def succeeds(*command: str) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def free_ports(count: int, address: str = "127.0.0.1") -> list[int]:
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server((address, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


@contextmanager
def running(
    command: Sequence[str],
    folder: Path,
    variables: dict[str, str],
    stop_signal: str = "TERM",
    prefix: Sequence[str] = (),
) -> Iterator[Callable[[str, Callable[[], object]], None]]:
    """Runs a server in `folder`. Gives an `until` that shows the server's log if it ends early."""
    log = folder / "log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*prefix, "setpriv", "--pdeathsig", stop_signal, *command],
            cwd=folder,
            # None of the user's PG or AWS variables may lead it elsewhere.
            env={"PATH": os.environ["PATH"], "HOME": str(folder), **variables},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            # Or Ctrl-C would end the database before the hosts.
            start_new_session=True,
        )

    def is_alive() -> bool:
        if process.poll() is not None:
            sys.exit(f"error: {folder.name} ended, after saying:\n{log.read_text()[-2000:]}")
        return True

    try:
        yield lambda what, is_done: until(what, lambda: is_alive() and is_done())
    finally:
        process.send_signal(signal.Signals[f"SIG{stop_signal}"])
        process.wait()


@contextmanager
def postgres(folder: Path, address: str, tls: Sequence[Path] = ()) -> Iterator[Database]:
    """Serves the database `postgres` to the user `caisson`. `tls` is a certificate and its key."""
    found = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        sys.exit("error: PostgreSQL is missing; install Debian's package postgresql")
    database = Database(free_ports(1, address)[0], secrets.token_hex(16))
    files = {"password": database.password}
    files |= {name: path.read_text() for name, path in zip(["server.crt", "server.key"], tls)}
    folder.mkdir(0o700)
    for name, text in files.items():
        (folder / name).touch(0o600)
        (folder / name).write_text(text)
    prefix = AS_NOBODY if os.geteuid() == 0 else []
    for path in [folder, *folder.iterdir()] if prefix else []:
        os.chown(path, 65534, 65534)

    options = "-D data -U caisson -E UTF8 --locale=C --no-sync -A scram-sha-256 --pwfile=password"
    initdb = [*prefix, str(found), *options.split()]
    subprocess.run(initdb, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    rule = f"{'hostssl' if tls else 'host'} all all samenet scram-sha-256\n"
    (folder / "data/pg_hba.conf").write_text(rule)

    place = ["-h", address, "-p", str(database.port)]
    server = [str(found.with_name("postgres")), "-D", "data", *place, "--unix_socket_directories="]
    if tls:
        server += ["--ssl=on", "--ssl_cert_file=../server.crt", "--ssl_key_file=../server.key"]
    with running(server, folder, {}, "INT", prefix) as wait:
        wait("PostgreSQL", lambda: succeeds(str(found.with_name("pg_isready")), *place))
        yield database


@contextmanager
def seaweedfs(folder: Path, address: str) -> Iterator[Bucket]:
    """Serves the bucket BUCKET."""
    programs = subprocess.check_output([INSTALL_SEAWEEDFS], text=True).strip()
    key, secret = secrets.token_hex(8), secrets.token_hex(16)
    credentials = [{"accessKey": key, "secretKey": secret}]
    identity = {"name": "caisson", "actions": ["Admin"], "credentials": credentials}
    folder.mkdir(0o700)
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    parts = ["master", "volume", "filer", "s3"]
    names = [f"{part}.port{kind}" for part in parts for kind in ["", ".grpc"]]
    ports = dict(zip(names, free_ports(len(names))))
    options = f"""-logtostderr server -dir=. -ip=127.0.0.1 -master.telemetry=false
        -volume.max=64 -volume.minFreeSpace=0 -filer.localSocket=filer.sock
        -s3 -s3.config=s3.json -s3.ip.bind={address} -s3.port.iceberg=0 -s3.localSocket=s3.sock"""
    server = [f"{programs}/weed", *options.split(), *(f"-{name}={ports[name]}" for name in names)]
    endpoint = f"http://{address}:{ports['s3.port']}"

    def request(method: str, path: str, body: str = "") -> bool:
        signed = ["--aws-sigv4", f"aws:amz:{REGION}:s3", "--user", f"{key}:{secret}"]
        signed += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        curl = ["curl", "-qsf", "--noproxy", "*", "--max-time", "20", "-X", method, "-d", body]
        return succeeds(*curl, *signed, f"{endpoint}/{BUCKET}{path}")

    with running(server, folder, {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}, "KILL") as wait:
        wait("a bucket", lambda: request("PUT", ""))
        # It makes buckets some seconds before it can store anything.
        wait("an object", lambda: request("PUT", "/ready", "ready") and request("DELETE", "/ready"))
        yield Bucket(endpoint, {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret})
