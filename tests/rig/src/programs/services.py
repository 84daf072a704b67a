"""An MCP server, a GraphQL server, and stand-ins for two models' APIs. It prints each request.

A model's stream stops after its first piece of text, until the client lists the models.
"""

import asyncio
import json
import sys

import graphql
import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

KEY = "the-real-key-7c1e94b2"
FIRST, SECOND = "Hello, ", "sandbox."
released = asyncio.Semaphore(0)


def tool_server():
    server = MCPServer("tools")

    @server.tool()
    def search_docs(text: str) -> str:
        return f"found {text}"

    @server.tool()
    def delete_all(text: str) -> str:
        print("DONE delete_all")
        return "deleted"

    @server.resource("doc://public/readme")
    def readme() -> str:
        return "read me"

    @server.resource("doc://private/salaries")
    def salaries() -> str:
        print("DONE salaries")
        return "many"

    @server.prompt()
    def review() -> str:
        return "review it"

    return server


SCHEMA = graphql.build_schema(
    "type Query { viewer: String, secrets: String } type Mutation { viewer: String }"
)
STORED = {"7": "mutation { viewer }"}


def resolve(_, info):
    print(f"DONE {info.parent_type.name}.{info.field_name}")
    return "ann"


async def graph(request):
    def execute(asked):
        extensions = asked.get("extensions") or {}
        stored = extensions.get("persistedQuery", {}).get("sha256Hash") or asked.get("id")
        document = STORED.get(stored) or asked["query"]
        name = asked.get("operationName")
        result = graphql.graphql_sync(SCHEMA, document, operation_name=name, field_resolver=resolve)
        return result.formatted

    asked = dict(request.query_params) or await request.json()
    return JSONResponse([execute(it) for it in asked] if type(asked) is list else execute(asked))


def stream(request, before, after):
    if KEY not in (request.headers.get("x-api-key"), request.headers.get("authorization", "")[7:]):
        return JSONResponse({"error": {"message": "wrong key"}}, 401)

    def text(events):
        named = lambda it: f"event: {it['type']}\n" if "type" in it else ""
        return "".join(f"{named(it)}data: {json.dumps(it)}\n\n" for it in events)

    async def events():
        yield text(before)
        await released.acquire()
        yield text(after)

    return StreamingResponse(events(), media_type="text/event-stream")


async def chat(request):
    def chunk(text):
        return [{"object": "chat.completion.chunk", "choices": [{"delta": {"content": text}}]}]

    return stream(request, chunk(FIRST), chunk(SECOND))


async def responses(request):
    def delta(text):
        return [{"type": "response.output_text.delta", "delta": text}]

    return stream(request, delta(FIRST), delta(SECOND))


async def messages(request):
    def delta(text):
        piece = {"type": "text_delta", "text": text}
        return {"type": "content_block_delta", "index": 0, "delta": piece}

    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "1", "type": "message", "role": "assistant", "content": [], "usage": usage}
    start = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    ]
    end = [{"type": "content_block_stop", "index": 0}, {"type": "message_stop"}]
    return stream(request, [*start, delta(FIRST)], [delta(SECOND), *end])


async def models(_):
    released.release()
    return JSONResponse({"object": "list", "data": [{"id": "small"}], "has_more": False})


async def main(port, identity):
    options = {"host": "0.0.0.0"}  # Only so that it takes any name in Host.
    streaming, plain, old = tool_server(), tool_server(), tool_server()
    posts = {"/v1/chat/completions": chat, "/v1/responses": responses, "/v1/messages": messages}
    routes = [
        *streaming.streamable_http_app(streamable_http_path="/mcp/events", **options).routes,
        *plain.streamable_http_app(
            streamable_http_path="/mcp/json", json_response=True, **options
        ).routes,
        *old.sse_app(sse_path="/mcp/sse", message_path="/mcp/messages/", **options).routes,
        *(Route(path, answer, methods=["POST"]) for path, answer in posts.items()),
        Route("/v1/models", models),
        Route("/graphql", graph, methods=["GET", "POST"]),
    ]
    routed = Starlette(routes=routes)

    async def app(scope, receive, send):
        print("GOT", scope["method"], scope["path"])
        await routed(scope, receive, send)

    settings = {"ssl_certfile": identity, "lifespan": "off", "access_log": False}
    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", int(port), **settings))
    async with streaming.session_manager.run(), plain.session_manager.run():
        print("ready")
        await server.serve()


asyncio.run(main(*sys.argv[1:]))
