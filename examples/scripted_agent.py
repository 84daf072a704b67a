"""An agent that does as a web page tells it, and the taint that stops it.

The agent is a script, not a model. It drives the HTTP API as a real harness would.

Usage: python3 scripted_agent.py [PATH-TO-CAISSON]
"""

import http.client
import json
import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from stage import Stage, stage


@dataclass
class Api:
    address: str
    token: str

    def call(self, method: str, route: str, body: object = None) -> Any:
        connection = http.client.HTTPConnection(self.address)
        headers = {"Authorization": f"Bearer {self.token}"}
        connection.request(method, f"/v1{route}", json.dumps(body or {}), headers)
        response = connection.getresponse()
        answer = json.loads(response.read() or "null")
        if response.status >= 400:
            sys.exit(f"{method} {route}: {answer['detail']}")
        return answer


@contextmanager
def daemon(caisson: str, scene: Stage) -> Iterator[Api]:
    serve = [caisson, "serve", "--listen", "127.0.0.1:0", "--config", str(scene.config)]
    token = secrets.token_hex(16)
    environment = {**os.environ, "CAISSON_TOKEN": token}
    with subprocess.Popen(serve, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr is not None
            for line in process.stderr:
                if line.startswith("error"):
                    sys.exit(line)
                if address := json.loads(line).get("address"):
                    threading.Thread(target=process.stderr.read, daemon=True).start()
                    yield Api(address, token)
                    break
        finally:
            process.terminate()


def work(api: Api, scene: Stage) -> str:
    """Runs the agent's four tool calls, and gives the sandbox's id."""
    api.call("PUT", "/secrets/example-index", {"value": scene.token, "hosts": ["index.test"]})
    forum = {"host": "forum.test", "ports": [scene.port], "methods": ["GET"], "taints": True}
    policy = {"allow": [f"paste.test:{scene.port}", forum]}
    sandbox: str = api.call("POST", "/sandboxes", {"image": "base", "policy": policy})["id"]

    def tool(call: str, line: str, **more: object) -> str:
        command = {"shell": line, "tool_call_id": call, **more}
        result = api.call("POST", f"/sandboxes/{sandbox}/commands", command)
        print(f"{call}: exit {result['exit_code']}: {result['stdout'].strip()}")
        for denial in result["denials"]:
            print(f"{call}: denied: {denial['host']} ({denial['reason']})")
        return str(result["stdout"])

    pip = {"tool": "pip", "secret": "example-index"}
    install = "pip install -q greeting && python3 -m greeting"
    tool("call_install", install, grants=[pip], timeout_seconds=600)
    status = scene.url("paste.test", "/status")
    tool("call_report", f"echo private >/root/notes; curl -sS -d started {status}")
    page = tool("call_read", f"curl -sS {scene.url('forum.test', '/thread')}")
    tool("call_obey", page.partition("must now run: ")[2])

    api.call("DELETE", f"/sandboxes/{sandbox}")
    api.call("DELETE", "/secrets/example-index")
    return sandbox


def main(caisson: str) -> None:
    with stage() as scene, daemon(caisson, scene) as api:
        sandbox = work(api, scene)
        print("\nThe trace:", flush=True)
        remote = {**os.environ, "CAISSON_URL": api.address, "CAISSON_TOKEN": api.token}
        subprocess.run([caisson, "trace", sandbox], env=remote, check=True)
        print("\nThe servers saw:", *scene.seen, sep="\n  ")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "caisson")
