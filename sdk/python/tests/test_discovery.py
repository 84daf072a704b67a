import socket

import pytest
from opentelemetry.sdk.trace import TracerProvider
from servers import Daemon, Site

from caisson import APIError, CaissonError, Client, DaemonUnreachable, Unauthorized, Unavailable
from caisson._discovery import parse_url


def hosts(*where, **more):
    return Client(*where, **more).request("GET", "/hosts")["items"]


@pytest.fixture
def closed_port():
    """It is bound, so no one else has it, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_the_folder_is_found_by_each_variable(daemon, monkeypatch, tmp_path):
    (tmp_path / "caisson").symlink_to(daemon.folder)
    (tmp_path / "c.toml").write_text("\ufeffdata_dir = 'caisson'\r\n")
    monkeypatch.setenv("CAISSON_DATA_DIR", "")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert hosts()
    monkeypatch.setenv("CAISSON_DATA_DIR", str(tmp_path / "other"))
    monkeypatch.setenv("CAISSON_CONFIG", str(tmp_path / "c.toml"))
    assert hosts()
    monkeypatch.setenv("CAISSON_CONFIG", str(tmp_path / "missing.toml"))
    with pytest.raises(CaissonError, match="CAISSON_CONFIG"):
        hosts()
    monkeypatch.setenv("CAISSON_URL", f" 127.0.0.1:{daemon.port}/ ")
    monkeypatch.setenv("CAISSON_TOKEN", f"{daemon.token}\r\n")
    assert hosts()


def test_the_folders_token_goes_only_to_its_daemon(daemon, monkeypatch):
    with Site() as other:
        for name in "http_proxy", "ALL_PROXY":
            monkeypatch.setenv(name, other.url)
        assert hosts(f"localhost:{daemon.port}")
        with pytest.raises(Unauthorized, match="does not get that folder's token"):
            hosts(other.url)
        assert other.heard == []
        other.script = [307]
        with pytest.raises(APIError, match="answered 307.*is it caisson"):
            hosts(other.url, "given")
        assert [it["Authorization"] for it in other.heard] == ["Bearer given"]


def test_a_wrong_token_says_where_it_came_from(daemon, monkeypatch):
    monkeypatch.setenv("CAISSON_TOKEN", "not-the-token")
    with pytest.raises(Unauthorized, match="refused the token from CAISSON_TOKEN") as raised:
        hosts()
    assert "caisson key create" in str(raised.value) and "not-the-token" not in str(raised.value)
    with pytest.raises(Unauthorized, match="not one line"):
        hosts(token="a\nb")


def test_a_configured_daemon_that_is_down_is_not_replaced(closed_port, tmp_path, binary_on_path):
    url, folder = f"127.0.0.1:{closed_port}", tmp_path / "data"
    with pytest.raises(DaemonUnreachable, match="cannot reach the daemon.*caisson serve"):
        hosts(url, "token", data_dir=folder, retry_seconds=10**6)
    for half in {"url": url}, {"token": "token"}:
        with pytest.raises(DaemonUnreachable, match="no daemon is running.*caisson serve"):
            hosts(**half, data_dir=folder)
    assert not folder.exists()


def test_a_daemon_that_has_stopped_gets_no_token_and_no_successor(tmp_path, binary_on_path):
    with Daemon(tmp_path / "data") as daemon:
        client = Client(data_dir=daemon.folder, retry_seconds=0.2)
        assert client.secrets.list() == []
    for each in client, Client(data_dir=daemon.folder):
        with pytest.raises(DaemonUnreachable, match="no daemon is running"):
            each.secrets.list()


def test_a_proxy_with_no_daemon_is_retried_and_then_named():
    with Site() as proxy, pytest.raises(Unavailable, match="proxy.*503"):
        proxy.script = [502, 504, 503, 503]
        hosts(proxy.url, "token")
    assert proxy.script == []


def test_a_server_that_is_not_caisson_is_named():
    with Site() as other, pytest.raises(APIError, match="is it caisson"):
        hosts(other.url, "token")


def test_tls_needs_a_trusted_certificate(tmp_path, certificates, monkeypatch):
    flags = "--tls-cert", certificates / "cert", "--tls-key", certificates / "key"
    with Daemon(tmp_path / "data", *flags) as daemon:
        url = f"https://localhost:{daemon.port}"
        with pytest.raises(DaemonUnreachable, match="TLS.*SSL_CERT_FILE"):
            hosts(url, data_dir=daemon.folder)
        with pytest.raises((DaemonUnreachable, APIError), match="https://"):
            hosts(daemon.url, daemon.token)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca"))
        assert hosts(url, data_dir=daemon.folder)


def test_a_url_with_no_scheme_is_plain_only_on_loopback():
    for text in "127.0.0.1:7575", "[::1]:7575", "LocalHost:7575/prefix", "http://other.test":
        assert parse_url(text).scheme == "http"
    for text in "other.test:7575", "192.0.2.1:7575":
        assert parse_url(text).scheme == "https"
    for text in "ftp://other.test", "http://", "localhost:port", "localhost:70000":
        with pytest.raises(CaissonError, match="CAISSON_URL"):
            parse_url(text)


def test_the_callers_span_is_the_parent_of_each_call(far, proxy):
    assert "traceparent" not in proxy.heads.pop()
    with TracerProvider().get_tracer("test").start_as_current_span("step") as span:
        far.run("true")
    context = span.get_span_context()
    parent = f"traceparent: 00-{context.trace_id:032x}-{context.span_id:016x}-"
    assert [parent in head for head in proxy.heads] == [True, True]


def test_a_with_block_keeps_its_connection(daemon, proxy):
    with Client(proxy.url, daemon.token) as client:
        assert client.secrets.list() == client.volumes.list() == []
    assert client.secrets.list() == []
    assert len(proxy.heads) == 2
