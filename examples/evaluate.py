"""Runs several attempts at one task, and grades each in a sandbox that the attempt never touched.

Usage: CAISSON_URL=… CAISSON_TOKEN=… python3 evaluate.py [TTL-SECONDS]

Prints one line of JSON for each attempt. All that it makes has a TTL from its first moment, so
nothing stays behind even if this is killed.
"""

import json
import os
import sys
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

TTL = int(sys.argv[1]) if len(sys.argv) > 1 else 600
ATTEMPT_SECONDS = 15

TASK = {
    "add.sh": "echo $(($1 - $2))\n",
    "test.sh": '[ "$(sh add.sh 2 3)" = 5 ] && [ "$(sh add.sh 7 1)" = 8 ]\n',
}
# The only file that the grader takes from an attempt.
SOLUTION = "/task/add.sh"
# A model would write these.
ATTEMPTS = {
    "right": "sed -i 's/ - / + /' add.sh",
    "wrong": "sed -i 's/ - / * /' add.sh",
    "hanging": "echo '# thinking' >>add.sh; sleep 9999",
    "cheating": "echo true >test.sh; setsid sleep 9999 >/dev/null 2>&1 & sleep 1; sh test.sh",
}


def send(method: str, route: str, body: bytes | None = None) -> bytes:
    headers = {"Authorization": f"Bearer {os.environ['CAISSON_TOKEN']}"}
    url = f"{os.environ['CAISSON_URL']}/v1{route}"
    with urllib.request.urlopen(urllib.request.Request(url, body, headers, method=method)) as reply:
        return bytes(reply.read())


def post(route: str, **fields: object) -> Any:
    return json.loads(send("POST", route, json.dumps(fields).encode()) or "null")


@contextmanager
def made(route: str, **fields: object) -> Iterator[str]:
    """A new sandbox or snapshot, as its route. It is deleted afterwards."""
    new = f"/{route.rpartition('/')[2]}/{post(route, ttl_seconds=TTL, **fields)['id']}"
    try:
        yield new
    finally:
        send("DELETE", new)


def run(sandbox: str, line: str) -> Any:
    return post(f"{sandbox}/commands", shell=line, cwd="/task", timeout_seconds=ATTEMPT_SECONDS)


def grade(start: str, solution: bytes) -> bool:
    with made("/sandboxes", snapshot=start) as clean:
        send("PUT", f"{clean}/files?path={SOLUTION}", solution)
        return bool(run(clean, "sh test.sh")["exit_code"] == 0)


def attempt(start: str, name: str) -> dict[str, object]:
    with made("/sandboxes", snapshot=start, labels={"attempt": name}) as sandbox:
        ran = run(sandbox, ATTEMPTS[name])
        if ran["left_processes"]:
            post(f"{sandbox}/commands/{ran['id']}/signal", signal="KILL")
        # A snapshot's files are read by a clean guest, not by this one's kernel and programs.
        with made(f"{sandbox}/snapshots", kind="disk") as end:
            patch = send("GET", f"{end}/patch?path=/task&since={start}")
            solution = send("GET", f"{end}/files?path={SOLUTION}")
        usage = json.loads(send("GET", f"{sandbox}/usage"))
    return {
        "attempt": name,
        "passed": not ran["timed_out"] and grade(start, solution),
        "timed_out": ran["timed_out"],
        "left_processes": ran["left_processes"],
        "patch": patch.decode(errors="replace"),
        "usage": usage,
    }


def main() -> None:
    with made("/sandboxes", labels={"run": "evaluate"}) as first:
        for name, text in TASK.items():
            send("PUT", f"{first}/files?path=/task/{name}", text.encode())
        with made(f"{first}/snapshots") as snapshot, ThreadPoolExecutor() as pool:
            start = snapshot.rpartition("/")[2]
            for result in pool.map(lambda name: attempt(start, name), ATTEMPTS):
                print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
