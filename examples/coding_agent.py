"""A coding agent of one tool, to run inside a sandbox. See docs/guide.md.

Usage: python3 coding_agent.py MODEL TASK

The grant `anthropic` sets its two variables. The key in the guest is worthless.
"""

import json
import os
import subprocess
import sys
import urllib.request
from typing import Any

MAX_TURNS = 50
MAX_OUTPUT = 20_000
BASH = {
    "name": "bash",
    "description": "Runs a command in the repository, and gives its output.",
    "input_schema": {
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
    },
}


def ask(model: str, messages: list[object]) -> Any:
    body = {"model": model, "max_tokens": 4096, "tools": [BASH], "messages": messages}
    headers = {
        "content-type": "application/json",
        "anthropic-version": "2023-06-01",
        "x-api-key": os.environ["ANTHROPIC_API_KEY"],
    }
    url = os.environ["ANTHROPIC_BASE_URL"].rstrip("/") + "/v1/messages"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)["content"]


def use(call: Any) -> dict[str, str]:
    command = call["input"]["command"]
    print("$", command, flush=True)
    ran = subprocess.run(["bash", "-c", command], input=b"", capture_output=True, check=False)
    output = (ran.stdout + ran.stderr).decode(errors="replace")[-MAX_OUTPUT:]
    said = f"{output}\nstatus {ran.returncode}"
    return {"type": "tool_result", "tool_use_id": call["id"], "content": said}


def main(model: str, task: str) -> None:
    messages: list[object] = [{"role": "user", "content": task}]
    for _ in range(MAX_TURNS):
        blocks = ask(model, messages)
        results = [use(block) for block in blocks if block["type"] == "tool_use"]
        if not results:
            print(*(block["text"] for block in blocks if block["type"] == "text"))
            return
        messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    sys.exit(f"gave up after {MAX_TURNS} turns")


if __name__ == "__main__":
    main(*sys.argv[1:])
