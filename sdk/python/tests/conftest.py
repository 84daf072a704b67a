"""One daemon with real guests, and a site on loopback that plays allowed.test and example.com."""

import os
import random
import signal
import subprocess
from pathlib import Path

import pytest
from servers import BINARY, REPOSITORY, CuttingProxy, Daemon, Site

from caisson import Client, Sandbox


@pytest.fixture(scope="session", autouse=True)
def no_daemon_of_the_users(tmp_path_factory):
    """No test finds the daemon, or the data folder, of whoever runs it."""
    for name in "CAISSON_URL", "CAISSON_TOKEN", "CAISSON_CONFIG":
        os.environ.pop(name, None)
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ["CAISSON_DATA_DIR"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A job that a shell starts in the background inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder with the files `ca`, and `cert` and `key` for the tests' names."""
    folder = tmp_path_factory.mktemp("tls")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for options in (
        "-subj /CN=ca -keyout ca-key -out ca -addext keyUsage=keyCertSign",
        "-subj /CN=site -keyout key -out cert -CA ca -CAkey ca-key -addext basicConstraints=CA:false "
        + "-addext subjectAltName=DNS:localhost,DNS:allowed.test",
    ):
        subprocess.run(f"{make} {options}".split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="session")
def site(certificates):
    """The HTTPS one. Each run has an address of its own, so that it can have the usual ports."""
    address = ".".join(map(str, [127, *random.sample(range(1, 255), 3)]))
    with Site((address, 80)), Site((address, 443), certificates) as site:
        yield site


@pytest.fixture(scope="session")
def daemon(site, certificates, tmp_path_factory, request):
    config, address = tmp_path_factory.mktemp("config") / "caisson.toml", site.server_address[0]
    config.write_text(f"""
        [upstream]
        ca_files = ["{certificates}/ca"]
        [upstream.hosts]
        "allowed.test" = "{address}"
        "example.com" = "{address}"
        [registries]
        pip = ["https://allowed.test/simple"]
        npm = ["https://allowed.test/npm"]
        apt = ["deb http://allowed.test/debian bookworm main"]
    """)
    env = {}
    if any(item.get_closest_marker("long") for item in request.session.items):
        tar = subprocess.check_output([REPOSITORY / "rootfs/base-cached"], text=True)
        env["CAISSON_BASE_TAR"] = tar.strip()
    with Daemon(Path(os.environ["CAISSON_DATA_DIR"]), "--config", config, env=env) as daemon:
        yield daemon


@pytest.fixture(scope="session")
def client(daemon):
    return Client()


@pytest.fixture(scope="session")
def box(daemon):
    """For the tests that leave it as it is."""
    with Sandbox.create() as box:
        yield box


@pytest.fixture
def proxy(daemon):
    with CuttingProxy(daemon.port) as proxy:
        yield proxy


@pytest.fixture
def far(daemon, proxy, box):
    """The same sandbox, through the proxy."""
    return Sandbox.get(box.id, client=Client(proxy.url, daemon.token))


@pytest.fixture
def binary_on_path(monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/caisson").symlink_to(BINARY)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
