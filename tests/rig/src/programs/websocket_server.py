"""A WebSocket server. Arguments: PORT, and a PEM key and certificate."""

import asyncio
import ssl
import sys

from websockets.asyncio.server import ServerConnection, serve


async def echo(connection: ServerConnection) -> None:
    """Logs the caller's credential and sends it back, then echoes each message."""
    assert connection.request is not None
    credential = connection.request.headers.get("Authorization", "none")
    print("caller:", credential)
    await connection.send(credential)
    async for message in connection:
        await connection.send(message)


async def main() -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[2])
    port = int(sys.argv[1])
    async with serve(
        echo, "127.0.0.1", port, ssl=tls, max_size=None, open_timeout=None, ping_interval=None
    ) as server:
        print("ready")
        await server.serve_forever()


asyncio.run(main())
