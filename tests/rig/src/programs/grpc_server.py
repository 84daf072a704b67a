"""A gRPC server whose messages are plain bytes. Arguments: PORT, and a PEM key and certificate."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def chat(requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
    """Answers each message in upper case as it comes, and counts them in a trailer."""
    count = 0
    for request in requests:
        count += 1
        yield request.upper()
    context.set_trailing_metadata((("count", str(count)),))


def whoami(_request: bytes, context: grpc.ServicerContext) -> bytes:
    """Logs the caller's credential, and gives it back in the answer and in a trailer."""
    credential = str(dict(context.invocation_metadata()).get("authorization"))
    print("caller:", credential)
    context.set_trailing_metadata((("caller", credential),))
    return credential.encode()


def fail(_request: bytes, context: grpc.ServicerContext) -> bytes:
    """Answers with trailers alone."""
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


def main() -> None:
    identity = Path(sys.argv[2]).read_bytes()
    methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        "Chat": grpc.stream_stream_rpc_method_handler(chat),
        "WhoAmI": grpc.unary_unary_rpc_method_handler(whoami),
        "Fail": grpc.unary_unary_rpc_method_handler(fail),
    }
    handler = grpc.method_handlers_generic_handler("test.Echo", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    credentials = grpc.ssl_server_credentials([(identity, identity)])
    server.add_secure_port(f"127.0.0.1:{sys.argv[1]}", credentials)
    server.start()
    print("ready")
    server.wait_for_termination()


main()
