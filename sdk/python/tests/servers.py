"""The servers that the tests start, all on loopback."""

import http.server
import io
import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
import threading
import time
import zipfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
BINARY = (REPOSITORY / os.environ.get("CAISSON_BIN", "target/caisson")).resolve()


def wait_until(condition):
    """The limit only ends a test that has failed."""
    end = time.monotonic() + 600
    while not (value := condition()):
        assert time.monotonic() < end, "it did not happen"
        time.sleep(0.05)
    return value


class Daemon:
    def __init__(self, folder, *flags, env=None):
        self.folder, self._flags, self._env = folder, flags, os.environ | (env or {})

    def __enter__(self):
        command = [BINARY, "serve", "--data-dir", self.folder, "--listen", "127.0.0.1:0"]
        self._log = self.folder.with_suffix(".log")
        with self._log.open("w") as log:
            self._process = subprocess.Popen([*command, *self._flags], stderr=log, env=self._env)
        self.port = int(self._logged("listening")["address"].split(":")[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.token = (self.folder / "token").read_text()
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def _logged(self, message):
        def find():
            assert self._process.poll() is None, self._log.read_text()
            lines = self._log.read_text().split("\n")[:-1]
            return next((json.loads(line) for line in lines if f'"{message}"' in line), None)

        return wait_until(find)


class Background:
    daemon_threads = True

    def __enter__(self):
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def wheel_of_rich():
    """A stand-in for the package that the examples install."""
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as wheel:
        wheel.writestr("rich.py", "")
        info = "rich-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: rich\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return out.getvalue()


class Site(Background, socketserver.ThreadingTCPServer):
    """Answers `hello`, with the statuses in `script` first. It is a package index too."""

    def __init__(self, address=("127.0.0.1", 0), certificates=None):
        super().__init__(address, self.Handler)
        if certificates:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificates / "cert", certificates / "key")
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.heard, self.script = [], []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.heard.append(self.headers)
            body = b"hello\n"
            if self.path.endswith(".whl"):
                body = wheel_of_rich()
            elif self.path.startswith("/simple/"):
                body = b'<a href="rich-1.0-py3-none-any.whl">rich</a>'
            self.send_response(self.server.script.pop(0) if self.server.script else 200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Location", "/moved")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass


class CuttingProxy(Background, socketserver.ThreadingTCPServer):
    """Relays TCP to the daemon, and cuts the connections that `cut` has named."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.port, self.plans, self.heads, self.cuts = port, [], [], 0
        self.on_request = lambda head: None

    def cut(self, word, *, answer=None, request=None, times=1):
        """Cuts those with `word` in their first line, after that many bytes in one direction."""
        self.plans += [(word.encode(), request, answer)] * times

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            proxy, near = self.server, self.request
            head = near.recv(4096, socket.MSG_PEEK)
            proxy.heads.append(head.decode("latin-1").lower())
            proxy.on_request(head)
            plan = next((it for it in proxy.plans if it[0] in head.split(b"\r")[0]), None)
            if plan:
                proxy.plans.remove(plan)
            with socket.create_connection(("127.0.0.1", proxy.port)) as far:
                left = dict(zip((near, far), plan[1:] if plan else (None, None), strict=True))
                try:
                    self.relay({near: far, far: near}, left)
                except ConnectionError:
                    pass

        def relay(self, other, left):
            while True:
                source = select.select(list(other), [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                is_cut = left[source] is not None and len(data) > left[source]
                self.server.cuts += is_cut
                other[source].sendall(data[: left[source]])
                if is_cut:
                    return
                if left[source] is not None:
                    left[source] -= len(data)
