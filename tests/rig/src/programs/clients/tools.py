"""Drives services.py at the given origin with the official MCP client, over each transport."""

import asyncio
import sys

from mcp import Client, MCPError
from mcp.client.sse import sse_client


async def refused(call):
    try:
        result = await call
    except MCPError as error:
        assert "body_not_allowed" in str(error), error
        return
    raise AssertionError(f"it passed: {result}")


async def use(client):
    tools = [tool.name for tool in (await client.list_tools()).tools]
    resources = [str(it.uri) for it in (await client.list_resources()).resources]
    found = await client.call_tool("search_docs", {"text": "it"})
    read = await client.read_resource("doc://public/readme")
    assert client.server_capabilities.prompts is None
    print(*tools, *resources, found.content[0].text, read.contents[0].text, sep=", ")


async def main(origin):
    for path, mode in [("events", "legacy"), ("json", "legacy"), ("events", "auto")]:
        async with Client(f"{origin}/mcp/{path}", mode=mode) as client:
            await refused(client.call_tool("delete_all", {"text": "it"}))
            await refused(client.read_resource("doc://private/salaries"))
            await refused(client.get_prompt("review"))
            await use(client)
    async with Client(sse_client(f"{origin}/mcp/sse"), mode="legacy") as client:
        await use(client)


asyncio.run(main(sys.argv[1]))
