"""Three hosts on one database and one bucket, and a process that moves from one host to another.

All of it runs on loopback, in a temporary folder.

Usage: python3 fleet.py [PATH-TO-CAISSON]
"""

import secrets
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fleet_servers import BUCKET, REGION, free_ports, postgres, running, seaweedfs, succeeds, until
from scripted_agent import Api

LOOPBACK = "127.0.0.1"
COUNT = "i=0; while true; do i=$((i + 1)); echo $i; sleep 1; done"


@contextmanager
def host(caisson: str, folder: Path, config: Path, variables: dict[str, str]) -> Iterator[Api]:
    address, peer_address = (f"{LOOPBACK}:{port}" for port in free_ports(2))
    own = {"CAISSON_HOST_NAME": folder.name, "CAISSON_ADVERTISE": peer_address}
    serve = [caisson, "serve", "--listen", address, "--config", str(config), "--data-dir", "data"]
    folder.mkdir()
    with running(serve, folder, variables | own) as wait:
        health = ["curl", "-qsf", "--noproxy", "*", f"http://{address}/healthz"]
        wait(folder.name, lambda: succeeds(*health))
        yield Api(address, variables["CAISSON_TOKEN"])


@contextmanager
def fleet(caisson: str, folder: Path) -> Iterator[dict[str, Api]]:
    with ExitStack() as stack:
        print("Starting PostgreSQL, SeaweedFS and three hosts.")
        database = stack.enter_context(postgres(folder / "postgres", LOOPBACK))
        bucket = stack.enter_context(seaweedfs(folder / "seaweedfs", LOOPBACK))
        (folder / "fleet.key").touch(0o600)
        (folder / "fleet.key").write_text(secrets.token_hex(32))
        config = folder / "caisson.toml"
        config.write_text(
            "[fleet]\n"
            f'database = "postgres://caisson@{LOOPBACK}:{database.port}/postgres?sslmode=disable"\n'
            f'bucket = "s3://{BUCKET}/example"\n'
            'key_file = "fleet.key"\n'
        )
        variables = bucket.credentials | {
            "AWS_ENDPOINT_URL": bucket.endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": REGION,
            "PGPASSWORD": database.password,
            "CAISSON_TOKEN": secrets.token_hex(16),
        }
        yield {
            name: stack.enter_context(host(caisson, folder / name, config, variables))
            for name in ["host-a", "host-b", "host-c"]
        }


def show_hosts(api: Api) -> None:
    for item in api.call("GET", "/hosts")["items"]:
        print(f"  {item['name']}  {item['state']:8}  sandboxes: {item['sandboxes']}")


def move_a_process(api: Api) -> None:
    start = {"shell": COUNT, "background": True}
    command = api.call("POST", "/sandboxes/counter/commands", start)["id"]

    def counted() -> list[str]:
        return str(api.call("GET", f"/sandboxes/counter/commands/{command}")["stdout"]).split()

    until("the count to start", lambda: len(counted()) >= 3)
    print("\nA process counts on host-a:", *counted())
    show_hosts(api)

    began = time.monotonic()
    api.call("POST", "/hosts/host-a/drain")
    took, before = time.monotonic() - began, len(counted())
    until("the count to go on", lambda: len(counted()) >= before + 3)
    place, numbers = api.call("GET", "/sandboxes/counter")["host"], counted()
    print(f"\nhost-a was drained in {took:.1f} s.")
    print(f"The same process counts on {place}:", *numbers)
    show_hosts(api)
    if place == "host-a" or numbers != [str(n + 1) for n in range(len(numbers))]:
        sys.exit("error: the process did not move whole")


def main(caisson: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory() as folder:
        # PostgreSQL may run as another user.
        Path(folder).chmod(0o711)
        with fleet(caisson, Path(folder)) as hosts:
            print("Any host answers any call. These all go to host-c.")
            api = hosts["host-c"]
            api.call("POST", "/sandboxes", {"name": "counter", "host": "host-a"})
            try:
                move_a_process(api)
            finally:
                api.call("DELETE", "/sandboxes/counter")


if __name__ == "__main__":
    program = shutil.which(sys.argv[1] if len(sys.argv) > 1 else "caisson")
    main(str(Path(program or sys.exit("error: cannot find caisson")).resolve()))
