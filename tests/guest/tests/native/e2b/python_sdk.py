"""Drives E2B's Python SDK through every call that caisson supports, or the steps that are named."""

import asyncio
import gzip
import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

import e2b
import httpx
from e2b import FilesystemEventType, FileType, PtySize, Sandbox, SandboxQuery, SandboxState

assert os.environ["E2B_API_URL"] and os.environ["E2B_SANDBOX_URL"]
PORT = os.environ["SITE_PORT"]
LONG = 600
HOUR = 3600


def create(template: str | None = None, **options: Any) -> Sandbox:
    return Sandbox.create(template, timeout=HOUR, request_timeout=LONG, **options)


def sh(box: Sandbox, line: str, **options: Any) -> str:
    return str(box.commands.run(line, timeout=LONG, **options).stdout)


def until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + LONG
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)


@contextmanager
def raises(kind: type[Exception], *words: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        assert all(word in str(error) for word in words), f"{words} in {error!r}"
    else:
        raise AssertionError(f"no {kind.__name__}")


def listed(**query: Any) -> list[str]:
    return [it.sandbox_id for it in Sandbox.list(SandboxQuery(**query)).next_items()]


def commands(box: Sandbox) -> None:
    assert sh(box, "echo $(whoami) $PWD $A $B", envs={"B": "é"}) == "user /home/user 1 é\n"
    assert sh(box, "whoami; pwd; cat", user="root", cwd="/tmp") == "root\n/tmp\n"
    assert sh(box, "seq 50000") == "".join(f"{n}\n" for n in range(1, 50001))
    errors: list[str] = []
    with raises(e2b.CommandExitException, "code 3", "oops"):
        sh(box, "echo oops >&2; exit 3", on_stderr=errors.append)
    assert "".join(errors) == "oops\n"
    with raises(e2b.InvalidArgumentException, "nobody-here"):
        sh(box, "true", user="nobody-here")
    with raises(e2b.TimeoutException):
        box.commands.run("sleep 9999", timeout=1)

    cat = box.commands.run("cat", background=True, stdin=True, envs={"C": "3"}, timeout=LONG)
    [process] = [it for it in box.commands.list() if it.pid == cat.pid]
    assert (process.cmd, process.args[-1], process.envs) == ("/bin/bash", "cat", {"C": "3"})
    cat.disconnect()
    again = box.commands.connect(cat.pid, timeout=LONG)
    box.commands.send_stdin(cat.pid, "a")
    box.commands.stream_input(cat.pid, ["b", b"c"], timeout=LONG)
    box.commands.close_stdin(cat.pid)
    assert again.wait().stdout == "abc"

    sleeper = box.commands.run("sleep 9999", background=True, timeout=0)
    assert sleeper.kill()
    with raises(e2b.CommandExitException, "code 137"):
        sleeper.wait()
    assert not box.commands.kill(sleeper.pid)
    with raises(e2b.NotFoundException):
        box.commands.connect(sleeper.pid)


def terminal(box: Sandbox) -> None:
    first = box.pty.create(PtySize(rows=24, cols=80), timeout=LONG)
    first.disconnect()
    shell = box.pty.connect(first.pid, timeout=LONG)
    box.pty.resize(shell.pid, PtySize(rows=31, cols=101))
    box.pty.send_stdin(shell.pid, b"stty size; echo is-$TERM; ")
    box.pty.stream_input(shell.pid, [b"exit", b"\n"], timeout=LONG)
    screen: list[bytes] = []
    shell.wait(on_pty=screen.append)
    assert b"31 101\r\nis-xterm-256color" in b"".join(screen), screen
    assert box.pty.kill(box.pty.create(PtySize(rows=24, cols=80), timeout=LONG).pid)


def login_path(box: Sandbox) -> None:
    """Needs the real `base`, whose /etc/profile resets PATH."""
    path = "/opt/app/bin:/usr/bin:/bin"
    box.files.write("/opt/app/bin/app", "#!/bin/sh\necho found", user="root")
    sh(box, "sudo chmod +x /opt/app/bin/app")
    assert sh(box, "app; echo $PATH; ! env | grep CAISSON", envs={"PATH": path}) == f"found\n{path}\n"
    with create(envs={"PATH": path}) as other:
        # The user's own profile still adds to it.
        assert sh(other, "mkdir -p .local/bin; echo $PATH") == f"{path}\n"
        shell = other.pty.create(PtySize(rows=24, cols=200), timeout=LONG)
        other.pty.send_stdin(shell.pid, b"echo is-$PATH; exit\n")
        screen: list[bytes] = []
        shell.wait(on_pty=screen.append)
        assert f"is-/home/user/.local/bin:{path}\r".encode() in b"".join(screen), screen


def files(box: Sandbox) -> None:
    fs, blob = box.files, bytes(range(256)) * 2048
    assert fs.write("d/é &.txt", "hé").path == "/home/user/d/é &.txt"
    assert fs.read("~/d/é &.txt") == "hé"
    fs.write("/tmp/raw", io.BytesIO(blob))
    fs.write("/tmp/zipped", blob, gzip=True, user="root")
    fs.write_files([{"path": "/tmp/form", "data": blob}, {"path": "d/e/empty", "data": ""}])
    assert fs.read("/tmp/raw", format="bytes") == blob
    assert fs.read("/tmp/zipped", format="bytes", gzip=True) == blob
    assert b"".join(fs.read("/tmp/form", format="stream")) == blob
    assert fs.read("d/e/empty") == ""

    info = fs.get_info("/tmp/raw")
    assert (info.type, info.size, info.mode) == (FileType.FILE, len(blob), 0o644)
    assert (info.owner, info.group, info.permissions) == ("user", "user", "-rw-r--r--")
    assert abs(info.modified_time - datetime.now(UTC)) < timedelta(hours=1)
    assert fs.get_info("/tmp/zipped").owner == "root"
    sh(box, "ln -s e d/link")
    link = fs.get_info("d/link")
    assert (link.type, link.symlink_target) == (FileType.SYMLINK, "/home/user/d/e")
    assert link.symlink_target_type == FileType.DIR
    assert [it.name for it in fs.list("d")] == ["e", "link", "é &.txt"]
    assert [it.name for it in fs.list("d", depth=2)] == ["e", "empty", "link", "é &.txt"]

    assert fs.make_dir("m/n") and not fs.make_dir("m/n")
    assert fs.rename("m/n", "o/p").path == "/home/user/o/p"
    fs.remove("o")
    fs.remove("o")
    assert fs.exists("m") and not fs.exists("o")
    with raises(e2b.FileNotFoundException):
        fs.read("o")
    with raises(e2b.FileNotFoundException):
        fs.rename("o", "p")
    with raises(e2b.InvalidArgumentException):
        fs.read("m")


def signed_urls(box: Sandbox) -> None:
    with httpx.Client(timeout=LONG, trust_env=False) as web:
        up = box.upload_url("signed", use_signature_expiration=HOUR)
        down = box.download_url("signed")
        assert web.post(up, files={"file": ("/tmp/elsewhere", b"one")}).status_code == 200
        assert web.get(down).content == b"one" and not box.files.exists("/tmp/elsewhere")
        assert web.get(up).status_code == web.post(down, content=b"two").status_code == 401
        assert web.get(down.replace("path=signed", "path=/etc/passwd")).status_code == 401
        assert web.get(down + "&username=root").status_code == 401
        assert web.get(box.download_url("signed", use_signature_expiration=-9)).status_code == 401
        cut = web.post(up, content=gzip.compress(b"two")[:-3], headers={"Content-Encoding": "gzip"})
        assert cut.status_code == 400 and web.get(down).content == b"one"


def watches(box: Sandbox) -> None:
    box.files.make_dir("w/sub")
    watcher = box.files.watch_dir("w", recursive=True, include_entry=True)
    sh(box, "cd w/sub; echo >a; chmod 600 a; mv a b; rm b; echo >kept")
    events: list[e2b.FilesystemEvent] = []

    def kept() -> bool:
        events.extend(watcher.get_new_events())
        return any(it.name == "sub/kept" and it.entry and it.entry.owner == "user" for it in events)

    until(kept)
    watcher.stop()
    assert {it.type for it in events} == set(FilesystemEventType)
    with raises(e2b.FileNotFoundException):
        box.files.watch_dir("missing")


async def asynchronous(sandbox_id: str) -> None:
    box = await e2b.AsyncSandbox.connect(sandbox_id, request_timeout=LONG)
    events: asyncio.Queue[e2b.FilesystemEvent] = asyncio.Queue()
    watch = await box.files.watch_dir("w", on_event=events.put_nowait, timeout=LONG)
    assert (await box.commands.run("touch w/new; echo hi", timeout=LONG)).stdout == "hi\n"
    event = await asyncio.wait_for(events.get(), LONG)
    assert (event.name, event.type) == ("new", FilesystemEventType.CREATE)
    await watch.stop()


def network(box: Sandbox) -> None:
    def reaches(box: Sandbox, *expected: str) -> None:
        for host in ("allowed.test", "other.test"):
            word = "allowed" if host in expected else "denied"
            got = sh(box, f"wget -qO- 'http://{host}:{PORT}/?{word}' || true")
            assert ("hello" in got) == (host in expected), (host, got)

    other = f"other.test:{PORT}"
    reaches(box, "allowed.test")
    box.update_network({"allow_out": [other], "deny_out": [e2b.ALL_TRAFFIC]})
    reaches(box, "other.test")
    assert (box.get_info().network or {}).get("allow_out") == [other]
    box.update_network({"deny_out": ["127.0.0.0/8"]})
    reaches(box)
    with raises(e2b.SandboxException, "400", "denyOut"):
        box.update_network({"deny_out": ["allowed.test"]})
    box.update_network({})
    reaches(box, "allowed.test")
    with create(allow_internet_access=False) as closed:
        reaches(closed)
        try:
            sh(closed, f"wget -q 'http://allowed.test:{PORT}/?denied'")
        except e2b.CommandExitException as failed:
            assert "denied allowed.test" in str(failed.error), failed.error
        else:
            raise AssertionError("it got through")


def description(box: Sandbox) -> None:
    info = box.get_info()
    assert (info.template_id, info.state) == ("base", SandboxState.RUNNING)
    assert listed(metadata=info.metadata, template="base") == [box.sandbox_id]
    assert listed(metadata={"a b": "other"}) == listed(state=[SandboxState.PAUSED]) == []
    assert listed(started_after=info.started_at + timedelta(days=1)) == []
    box.set_timeout(3 * HOUR)
    end = box.get_info().end_at
    assert end > info.end_at + timedelta(hours=1)
    assert box.connect(timeout=HOUR).get_info().end_at == end
    [sample] = box.get_metrics()
    assert sample.cpu_count == 1 and 0 < sample.mem_used < sample.mem_total
    assert 0 < sample.disk_used < sample.disk_total and 0 <= sample.cpu_used_pct <= 100
    assert box.get_metrics(end=info.started_at - timedelta(days=1)) == []


def pausing(box: Sandbox) -> None:
    cat = box.commands.run("cat", background=True, stdin=True, timeout=0)
    assert box.pause(strict=True) and not box.pause() and not box.is_running()
    assert listed(state=[SandboxState.PAUSED]) == [box.sandbox_id]
    with raises(e2b.SandboxNotRunningException, "paused"):
        sh(box, "true")
    assert box.get_info().paused_expires_at is None
    box.set_paused_retention(HOUR)
    assert box.get_info().paused_expires_at is not None
    assert box.connect(timeout=HOUR).is_running()
    cat.send_stdin("still here")
    cat.close_stdin()
    assert cat.wait().stdout == "still here"


def copies(box: Sandbox) -> None:
    box.files.write("mark", "old")
    old = box.create_snapshot("mine:v1")
    box.files.write("mark", "new")
    new = box.create_snapshot("mine:v1")
    disk = box.create_snapshot(mode="filesystem")
    pages = box.list_snapshots(limit=2)
    assert pages.next_items() == [disk, new] and pages.next_items() == [old] and not pages.has_next
    assert e2b.Template.exists("mine:v1") and not e2b.Template.exists("theirs")
    with create("mine:v1", idempotency_key="once") as copy:
        assert create("mine:v1", idempotency_key="once").sandbox_id == copy.sandbox_id
        assert copy.files.read("mark") == "new"
    assert Sandbox.delete_snapshot("mine:v1") and not Sandbox.delete_snapshot(old.snapshot_id)

    forks = [it for it in box.fork(count=2, timeout=HOUR) if isinstance(it, Sandbox)]
    forks[0].files.write("mark", "fork")
    assert [it.files.read("mark") for it in [*forks, box]] == ["fork", "new", "new"]
    boxes = Sandbox.list(limit=2, order="asc")
    assert boxes.next_items()[0].sandbox_id == box.sandbox_id and len(boxes.next_items()) == 1
    forks[0].set_timeout(0)
    until(lambda: not forks[0].is_running())
    sleeper = forks[1].commands.run("sleep 9999", background=True, timeout=0)
    assert forks[1].kill() and not forks[1].kill()
    with raises(e2b.SandboxNotRunningException):
        sleeper.wait()
    with raises(e2b.SandboxNotRunningException):
        forks[1].files.exists("mark")
    with raises(e2b.SandboxNotFoundException):
        forks[1].connect()


def pausing_by_itself() -> None:
    with create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as box:
        box.set_timeout(0)
        until(lambda: box.get_info().state == SandboxState.PAUSED)
        assert sh(box, "echo awake") == "awake\n"
        assert box.get_info().state == SandboxState.RUNNING


def extras(box: Sandbox) -> None:
    box.files.write("tagged", "kept", metadata={"origin": "test"})
    assert box.files.get_info("tagged").metadata == {"origin": "test"}
    sh(box, "touch /dev/shm/memory")
    box.pause(mode="filesystem", request_timeout=LONG)
    box.connect(timeout=HOUR, request_timeout=LONG)
    assert sh(box, "cat tagged; ls /dev/shm") == "kept"

    api, key = os.environ["E2B_API_URL"], {"X-API-Key": os.environ["E2B_API_KEY"]}
    logs = httpx.get(f"{api}/v2/sandboxes/{box.sandbox_id}/logs", headers=key).json()["logs"]
    assert any("cat tagged" in entry["message"] for entry in logs), logs

    rule: Any = {"transform": {"headers": {"X-Token": "a-token-for-the-site"}}}
    network: Any = {"rules": {"allowed.test": [rule]}, "allow_public_traffic": True}
    with create(network=network) as public:
        assert "hello" in sh(public, f"wget -qO- 'https://allowed.test:{PORT}/?allowed'")
        for server, without_token in [(box, 404), (public, 200)]:
            sh(server, "echo served >index.html; httpd -p 8000 >/dev/null 2>&1")
            host = {"Host": server.get_host(8000)}
            assert httpx.get(api, headers=host, timeout=LONG).status_code == without_token
        token = {"Host": box.get_host(8000), "E2B-Traffic-Access-Token": box.traffic_access_token}
        assert httpx.get(api, headers={k: str(v) for k, v in token.items()}).text == "served\n"


def volumes(_: Sandbox) -> None:
    volume = e2b.Volume.create("data")
    volume.write_file("/given", "from outside", request_timeout=LONG)
    with create(volume_mounts={"/data": volume}) as writer:
        assert sh(writer, "cat /data/given; echo inside >/data/made") == "from outside"
        assert volume.read_file("/made") == "inside\n"
    assert [it.name for it in volume.list("/", request_timeout=LONG)] == ["given", "made"]
    assert [it.name for it in e2b.Volume.list()] == ["data"]
    assert e2b.Volume.destroy(volume.volume_id)


def refusals(box: Sandbox) -> None:
    calls: dict[str, Callable[[], object]] = {
        "egressProxy": lambda: create(network={"egress_proxy": {"address": "other.test:1080"}}),
    }
    for name, call in calls.items():
        with raises(Exception, "501", name):
            call()
    with raises(e2b.AuthenticationException):
        Sandbox.create(api_key="e2b_0123")
    with raises(e2b.SandboxException, "no-such"):
        create("no-such")
    with raises(e2b.SandboxException, "400", "vcpus"):
        create("busybox", cpu_count=999)


def main() -> None:
    with create(envs={"A": "1"}, metadata={"a b": "50% +é&="}) as box:
        for step in (description, commands, terminal, files, signed_urls, watches):
            step(box)
        asyncio.run(asynchronous(box.sandbox_id))
        for step in (network, pausing, copies, extras, volumes, refusals):
            step(box)
    pausing_by_itself()
    assert listed() == []


def only(steps: list[str]) -> None:
    with create(envs={"A": "1"}) as box:
        for step in steps:
            globals()[step](box)


if sys.argv[1:]:
    only(sys.argv[1:])
else:
    main()
