"""Runs an analysis through the official MCP client, on both transports, and through E2B's package.

Takes a sandbox's id and the code.
"""

import asyncio
import os
import sys

import httpx
from e2b_code_interpreter import Sandbox
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ImageContent

PNG = "iVBORw0KGgo"


async def analyse(client: Client, code: str) -> None:
    async with client:
        result = await client.call_tool("code", {"code": code})
    [image] = [block for block in result.content if isinstance(block, ImageContent)]
    assert image.data.startswith(PNG) and "2  9" in str(result.structured_content), result


async def through_mcp(sandbox: str, code: str) -> None:
    binary, variables = os.environ["CAISSON_BIN"], dict(os.environ)
    server = StdioServerParameters(command=binary, args=["mcp", sandbox], env=variables)
    await analyse(Client(server), code)
    token = os.environ["E2B_API_KEY"].removeprefix("e2b_")
    url = f"{os.environ['E2B_API_URL']}/v1/sandboxes/{sandbox}/mcp"
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=600) as http:
        await analyse(Client(streamable_http_client(url, http_client=http)), code)


def through_e2b(code: str) -> None:
    with Sandbox.create(timeout=3600) as sandbox:
        ran = sandbox.run_code(code, timeout=1200, request_timeout=1200)
        chart, table = ran.results
        assert (chart.png or "").startswith(PNG) and "<td>9</td>" in (table.html or ""), ran
        assert table.is_main_result and not chart.is_main_result
        assert sandbox.run_code("print(len(table))").logs.stdout == ["3\n"]
        other = sandbox.create_code_context()
        failed = sandbox.run_code("table", context=other).error
        assert failed and failed.name == "NameError", failed


if __name__ == "__main__":
    asyncio.run(through_mcp(*sys.argv[1:]))
    through_e2b(sys.argv[2])
