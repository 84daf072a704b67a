"""A release of the chart on tests/kube-host, with all that an operator must give it."""

import json
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chart import CHART
from fleet_servers import BUCKET, REGION, postgres, seaweedfs, until

# Where pods reach this process's servers.
NODE = "10.244.0.1"


def run(*command: str, given: object = None) -> str:
    return subprocess.check_output(command, input=json.dumps(given), text=True)


def apply(kind: str, name: str, version: str = "v1", **fields: object) -> None:
    metadata = {"name": name, "labels": {"kubernetes.io/service-name": name}}
    whole = {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}
    run("kubectl", "apply", "--filename=-", given=whole)


def certify(folder: Path, name: str, subject: str) -> tuple[Path, Path]:
    """Gives a certificate from the authority in `ca.pem`, and its key."""
    new = "openssl req -x509 -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
    leaf = f"-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName={subject}"
    for stem, more in [("ca", ""), (name, leaf)]:
        if not (folder / f"{stem}.pem").exists():
            line = f"{new} -subj /CN={stem} -keyout {stem}.key -out {stem}.pem {more}"
            subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.pem", folder / f"{name}.key"


@dataclass
class Release:
    folder: Path
    token: str
    values: dict[str, Any]
    followers: dict[str, subprocess.Popen[bytes]] = field(default_factory=dict)

    def helm(self, *arguments: str, **more: object) -> str:
        command = ["helm", *arguments, "caisson", str(CHART), "--values=-"]
        return run(*command, given=self.values | more)

    def address(self) -> str:
        return run("kubectl", "get", "service/caisson", "--output=jsonpath={.spec.clusterIP}")

    def pods(self) -> dict[str, bool]:
        """Whether each pod is ready. None may have restarted."""
        found = {}
        for pod in json.loads(run("kubectl", "get", "pods", "--output=json"))["items"]:
            name = pod["metadata"]["name"]
            status = pod["status"].get("containerStatuses", [{}])[0]
            if {"running", "terminated"} & status.get("state", {}).keys():
                self.follow(name)
            assert not status.get("restartCount"), f"{name} restarted: {status['lastState']}"
            found[name] = status.get("ready", False)
        return found

    def follow(self, pod: str) -> None:
        """A pod's log ends with it, so it is copied as it grows."""
        if pod not in self.followers:
            with (self.folder / f"{pod}.log").open("w") as log:
                command = ["kubectl", "logs", "--follow", pod]
                self.followers[pod] = subprocess.Popen(command, stdout=log, stderr=log)

    def has_replaced(self, old: set[str]) -> bool:
        pods = self.pods()
        return list(pods.values()) == [True, True] and not old & pods.keys()

    def await_hosts(self, old: set[str]) -> set[str]:
        until("two new hosts", lambda: self.has_replaced(old), 900)
        return set(self.pods())

    def explain(self) -> None:
        subprocess.run(["kubectl", "get", "pods,events"], check=False)
        for log in sorted(self.folder.glob("*.log")):
            print(f"==> {log.stem}", *log.read_text().splitlines()[-30:], sep="\n")


@contextmanager
def release(folder: Path) -> Iterator[Release]:
    """Starts the servers and makes the Secrets, and installs nothing."""
    with (
        postgres(folder / "postgres", NODE, certify(folder, "db", "DNS:db")) as database,
        seaweedfs(folder / "seaweedfs", NODE) as bucket,
    ):
        # By a name, to show that the image can look one up.
        ports = [{"port": database.port}]
        apply("Service", "db", spec={"clusterIP": "None", "ports": ports})
        place = {"addressType": "IPv4", "endpoints": [{"addresses": [NODE]}], "ports": ports}
        apply("EndpointSlice", "db", "discovery.k8s.io/v1", **place)

        token, authority = secrets.token_hex(16), (folder / "ca.pem").read_text()
        apply("Secret", "caisson", stringData={"token": token, "fleet.key": secrets.token_hex(32)})
        apply("Secret", "db", stringData={"password": database.password, "ca.crt": authority})
        apply("Secret", "bucket", stringData=bucket.credentials)
        values = {
            "image": {"repository": "localhost/caisson"},
            "secret": "caisson",
            "database": {
                "url": f"postgres://caisson@db:{database.port}/postgres?sslmode=verify-full",
                "passwordSecret": "db",
                "caSecret": "db",
            },
            "bucket": {
                "url": f"s3://{BUCKET}/test",
                "endpoint": bucket.endpoint,
                "region": REGION,
                "credentialsSecret": "bucket",
            },
            "accel": "emulated",
            "resources": {
                "requests": {"cpu": "100m", "memory": "1Gi"},
                "limits": {"memory": "4Gi"},
            },
            "cache": {"sizeGiB": 2},
        }
        this = Release(folder, token, values)
        try:
            yield this
        except BaseException:
            this.explain()
            raise
