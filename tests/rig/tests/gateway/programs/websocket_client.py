"""Prints the server's first message, then has text, fragments, a large frame and a ping echoed."""

import os

from websockets.sync.client import connect

with connect("wss://chat.test/", max_size=None, open_timeout=None, ping_interval=None) as socket:
    print(socket.recv())
    large = os.urandom(2_000_000)
    socket.send("grüße")
    assert socket.recv() == "grüße"
    socket.send(["in ", "pieces"])
    assert socket.recv() == "in pieces"
    socket.send(large)
    assert socket.recv() == large
    socket.ping().wait()
print(socket.close_code)
