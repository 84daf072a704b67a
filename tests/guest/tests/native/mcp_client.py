"""Drives `caisson mcp` as an agent's host would. Takes the binary and the site's port."""

import asyncio
import base64
import os
import sys
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.types import TextContent


async def drive(client: Client, port: str) -> None:
    async def call(tool: str, **arguments: object) -> Any:
        result = await client.call_tool(tool, arguments)
        assert not result.is_error, result
        return result.structured_content

    async def refused(tool: str, cause: str, **arguments: object) -> None:
        result = await client.call_tool(tool, arguments)
        said = result.content[0]
        assert result.is_error and isinstance(said, TextContent) and cause in said.text, result

    tools = (await client.list_tools()).tools
    offered = {"run", "code", "read", "write", "edit", "snapshot", "rollback"}
    assert {tool.name for tool in tools} == offered

    ran = await call("run", command="cat note -; exit 3", stdin="typed")
    assert (ran["stdout"], ran["exit_code"]) == ("from the host\ntyped", 3), ran
    allowed = await call("run", command=f"wget -qO- http://allowed.test:{port}/")
    assert (allowed["exit_code"], allowed["denials"]) == (0, []), allowed
    denied = await call("run", command=f"wget -qO- http://other.test:{port}/")
    denial = denied["denials"][0]
    assert (denial["host"], denial["reason"]) == ("other.test", "host_not_allowed"), denied
    assert denial["tool_call_id"] == denied["tool_call_id"] != allowed["tool_call_id"]
    for field in ["grants", "policy"]:
        await refused("run", f"unknown field `{field}`", command="true", **{field: []})
    assert (await call("run", command="sleep 999", timeout_seconds=1))["timed_out"]
    long = await call("run", command="seq 30000")
    assert long["truncated"] and long["stdout"].endswith("\n30000\n")

    await call("edit", path="note", old_text="host", new_text="agent")
    assert (await call("read", path="./note"))["content"] == "from the agent\n"
    await refused("edit", "not in the file", path="note", old_text="host", new_text="agent")

    text = "€" * 30_000
    await call("write", path="/a/text", content=text)
    first = await call("read", path="/a/text")
    rest = await call("read", path="/a/text", offset=first["next_offset"])
    assert first["content"] + rest["content"] == text and rest["next_offset"] is None
    await refused("read", "/absent", path="/absent")

    await call("snapshot", name="before")
    binary = base64.b64encode(b"\xff\x00").decode()
    await call("write", path="/a/text", content=binary, encoding="base64")
    assert (await call("read", path="/a/text"))["content"] == binary
    await call("rollback", snapshot="before")
    assert await call("read", path="/a/text") == first
    # The data folder has a snapshot of this name, which is not the session's.
    await refused("rollback", "took no snapshot", snapshot="curl")


async def main(binary: str, port: str) -> None:
    flags = ["mcp", "--allow", f"allowed.test:{port}", "--mount", "given:/src", "-w", "/src"]
    server = StdioServerParameters(command=binary, args=flags, env=dict(os.environ))
    async with Client(server) as client:
        await drive(client, port)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
