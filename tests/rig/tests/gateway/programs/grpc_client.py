"""Calls each method of the rig's gRPC server, and one that the policy denies."""

from __future__ import annotations

from queue import Queue

import grpc

with grpc.secure_channel("rpc.test:443", grpc.ssl_channel_credentials()) as channel:
    # Each message waits for the answer to the last, so neither direction can be buffered.
    outbox: Queue[bytes] = Queue()
    chat: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream("/test.Echo/Chat")
    answers = chat(iter(outbox.get, b""))
    for message in (b"one", b"two" * 300_000, b"three"):
        outbox.put(message)
        assert next(answers) == message.upper()
    outbox.put(b"")
    assert list(answers) == []
    print("count:", dict(answers.trailing_metadata())["count"])

    for name in ("WhoAmI", "Fail", "Admin"):
        method: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        method = channel.unary_unary(f"/test.Echo/{name}")
        try:
            answer, call = method.with_call(b"")
            print("answer:", answer.decode())
            print("trailer:", dict(call.trailing_metadata())["caller"])
        except grpc.RpcError as error:
            print(f"{name}: {error.code().name}: {error.details()}")
