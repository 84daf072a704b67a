"""Installs the chart, and replaces its hosts twice while sandboxes run. It needs tests/kube-host.

Usage: hosts.py PATH-TO-CAISSON
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from checks import expect
from cluster import Release, apply, certify, release, run
from fleet_servers import succeeds, until
from scripted_agent import Api

COUNT = "i=0; while true; do i=$((i + 1)); echo $i >>/root/counted; echo $i; sleep 0.5; done"
# Only memory holds these.
MARK = "sleep 99999 >/dev/null 2>&1 & echo $! >/dev/shm/pid"
READ_MARK = "cat /proc/$(cat /dev/shm/pid)/comm"


@dataclass
class Client:
    """The command line, through the Service."""

    variables: dict[str, str]

    def __call__(self, *arguments: str) -> str:
        command, variables = [sys.argv[1], *arguments], os.environ | self.variables
        return subprocess.check_output(command, env=variables, input="", text=True, timeout=900)

    def shell(self, sandbox: str, line: str) -> str:
        return self("exec", sandbox, "--", "sh", "-c", line).strip()

    def describe(self, sandbox: str, field: str) -> object:
        return json.loads(self("inspect", sandbox, "--json"))[field]


def expect_a_whole_count(what: str, numbers: list[str]) -> None:
    expect(what, numbers, [str(n + 1) for n in range(max(len(numbers), 1))])


def expect_both_sandboxes(client: Client, hosts: set[str]) -> None:
    # These come first, since a command would wake a sandbox that the drain had left suspended.
    expect("the counter runs", client.describe("counter", "state"), "running")
    expect("it is on a new host", client.describe("counter", "host") in hosts, True)
    expect("the other is still suspended", client.describe("sleeper", "state"), "suspended")

    def counted() -> list[str]:
        return client.shell("counter", "cat /root/counted").split()

    before = len(counted())
    until("the count to go on", lambda: len(counted()) > before)
    expect_a_whole_count("the counter's file has no gap", counted())
    expect("the other wakes with its process", client.shell("sleeper", READ_MARK), "sleep")
    client("suspend", "sleeper")


def kubernetes_accepts_what_cannot_run_here(chart: Release) -> None:
    manifests = chart.helm(
        "template",
        autoscaling={"enabled": True},
        cache={"storageClassName": "ssd"},
        image={"repository": "localhost/caisson", "pullSecrets": ["registry"]},
        serviceAccount={"name": "default"},
        podLabels={"tier": 1},
        tolerations=[{"key": "kvm", "operator": "Exists"}],
        extraEnv=[{"name": "CAISSON_LOG", "value": "debug"}],
        extraVolumes=[{"name": "grants", "configMap": {"name": "grants"}}],
        extraVolumeMounts=[{"name": "grants", "mountPath": "/grants"}],
    )
    command = ["kubectl", "create", "--dry-run=server", "--filename=-"]
    made = subprocess.check_output(command, input=manifests, text=True)
    expect("the other options are valid", "horizontalpodautoscaler" in made, True)


def tasks_run_through_the_service(api: Api, client: Client, hosts: set[str]) -> None:
    listed = run("kubectl", "exec", "deployment/caisson", "--", "caisson", "host", "ls")
    print(listed, end="")
    expect("each pod is a host", {host for host in hosts if host in listed}, hosts)
    token = f"Authorization: Bearer {api.token}"
    metrics = run("curl", "-qsf", "-H", token, f"http://{api.address}/metrics")
    expect("the autoscaler's gauge is served", "\ncaisson_memory_used_ratio " in metrics, True)
    # The Service picks any pod, so some of these calls are passed on.
    for host in sorted(hosts):
        sandbox = api.call("POST", "/sandboxes", {"host": host})["id"]
        expect(f"a task on {host}", client.shell(sandbox, "echo $((6 * 7))"), "42")
        client("rm", sandbox)
    sandbox = client("create", "--image", "base").strip()
    expect("a task in base", client.shell(sandbox, "python3 -c 'print(6 * 7)'"), "42")
    client("rm", sandbox)


def a_rolling_restart_loses_nothing(chart: Release, api: Api, client: Client) -> None:
    client("create", "--name", "sleeper")
    client.shell("sleeper", MARK)
    client("suspend", "sleeper")
    client("create", "--name", "counter")
    start = {"shell": COUNT, "background": True}
    command = api.call("POST", "/sandboxes/counter/commands", start)["id"]

    def output() -> list[str]:
        answer = api.call("GET", f"/sandboxes/counter/commands/{command}")
        assert answer["state"] == "running", answer
        return str(answer["stdout"]).split()

    until("the count to start", output)
    old = set(chart.pods())
    run("kubectl", "rollout", "restart", "deployment/caisson")
    # One call that fails meanwhile fails the test.
    until("two new hosts", lambda: output() and chart.has_replaced(old), 900)
    before = len(output())
    until("more output", lambda: len(output()) > before)
    expect_a_whole_count("each call was answered, and the output has no gap", output())
    expect_both_sandboxes(client, set(chart.pods()))


def an_upgrade_to_tls_and_no_privilege_loses_nothing(chart: Release, client: Client) -> None:
    certificate, key = certify(chart.folder, "api", f"IP:{chart.address()}")
    apply(
        "Secret", "api", stringData={"tls.crt": certificate.read_text(), "tls.key": key.read_text()}
    )
    # There is no device plugin: the node only claims to have its resource.
    capacity = json.dumps({"status": {"capacity": {"example.test/kvm": 8}}})
    run("kubectl", "patch", "node/node", "--subresource=status", f"--patch={capacity}")

    old = set(chart.pods())
    chart.helm("upgrade", tlsSecret="api", kvm={"resource": "example.test/kvm"})
    hosts = chart.await_hosts(old)
    expect("no pod is privileged", "privileged" in run("kubectl", "get", "pods", "-o=json"), False)
    secure = {
        "CAISSON_URL": f"https://{chart.address()}:7575",
        "SSL_CERT_FILE": f"{chart.folder}/ca.pem",
    }
    expect_both_sandboxes(Client(client.variables | secure), hosts)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # PostgreSQL runs as another user.
        Path(folder).chmod(0o711)
        with release(Path(folder)) as chart:
            kubernetes_accepts_what_cannot_run_here(chart)
            print(chart.helm("install"), end="")
            hosts = chart.await_hosts(set())
            api = Api(f"{chart.address()}:7575", chart.token)
            client = Client({"CAISSON_URL": f"http://{api.address}", "CAISSON_TOKEN": api.token})
            until(
                "the Service", lambda: succeeds("curl", "-qsfm2", f"http://{api.address}/healthz")
            )
            tasks_run_through_the_service(api, client, hosts)
            a_rolling_restart_loses_nothing(chart, api, client)
            an_upgrade_to_tls_and_no_privilege_loses_nothing(chart, client)


if __name__ == "__main__":
    main()
