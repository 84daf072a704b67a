"""The first process of a client's namespaces. It hands out descriptors made inside them.

Its standard input is a packet socket. Each packet asks for one thing: `tap`, `tcp`, `udp`, or
`lookup NAME`. When that socket closes it exits, and the kernel ends every other process with it.
"""

import fcntl
import os
import signal
import socket
import struct

TUNSETIFF = 0x400454CA
TUNSETOFFLOAD = 0x400454D0
IFF_TAP, IFF_NO_PI, IFF_VNET_HDR = 0x2, 0x1000, 0x4000
TUN_F_CSUM = 0x1


def make(kind: str) -> int:
    """A new socket, or the TAP device `eth0`, which leaves checksums to its reader."""
    if kind != "tap":
        transport = socket.SOCK_STREAM if kind == "tcp" else socket.SOCK_DGRAM
        return socket.socket(socket.AF_INET, transport).detach()
    tap = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"eth0", IFF_TAP | IFF_NO_PI | IFF_VNET_HDR))
    fcntl.ioctl(tap, TUNSETOFFLOAD, TUN_F_CSUM)
    return tap


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reaps orphans
    channel = socket.socket(fileno=0)
    while request := channel.recv(1024).decode():
        kind, _, name = request.partition(" ")
        try:
            if kind == "lookup":
                channel.send(socket.gethostbyname(name).encode())
            else:
                made = make(kind)
                socket.send_fds(channel, [b"made"], [made])
                os.close(made)
        except OSError as error:
            channel.send(str(error).encode())


main()
