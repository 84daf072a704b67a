"""Each test puts a proxy that cuts connections between the SDK and a real daemon."""

import hashlib
import random
import signal
import threading

import pytest
from servers import Daemon

from caisson import Client, DaemonUnreachable, Sandbox

DATA = random.Random(1).randbytes(600_000)


def test_a_stream_that_is_cut_again_and_again_loses_and_doubles_no_byte(far, proxy):
    far.files.write("/tmp/data", DATA)
    piece = "dd if=/tmp/data bs=10000 count=1 skip=$i 2>&-"
    command = far.start(f"for i in $(seq 0 59); do {piece}; echo $i >&2; done")
    for length in 0, 50, 400, 200_001, 200_002, 200_003:
        proxy.cut("/events", answer=length)
    heard = {"stdout": b"", "stderr": b""}
    for output in command.output():
        assert output.offset == len(heard[output.stream])
        heard[output.stream] += output.data
    assert heard == {"stdout": DATA, "stderr": b"".join(b"%d\n" % i for i in range(60))}
    assert proxy.cuts == 6
    assert any("last-event-id" in head for head in proxy.heads)


def test_a_call_whose_answer_is_lost_is_carried_out_once(far, proxy):
    for route in "POST /v1/sandboxes ", "/commands ", "DELETE":
        proxy.cut(route, answer=0, times=2)
    with Sandbox.create(client=far.client, labels={"once": "1"}) as box:
        box.run("echo ran >>/log")
        assert box.files.read("/log") == b"ran\n"
        assert len(Sandbox.list(labels={"once": "1"})) == 1
    assert Sandbox.list(labels={"once": "1"}) == []
    assert proxy.cuts == 6


def test_input_and_files_that_are_cut_arrive_whole(far, proxy):
    for route in "/stdin", "PUT":
        proxy.cut(route, request=400_000)
        proxy.cut(route, answer=0)
    proxy.cut(f"GET /v1/sandboxes/{far.id}/files", answer=400_000)
    command = far.start("sha256sum")
    command.write(DATA)
    command.write(DATA, close=True)
    assert command.wait().stdout.split()[0] == hashlib.sha256(DATA * 2).hexdigest()
    far.files.write("/tmp/cut", DATA)
    assert far.files.read("/tmp/cut") == DATA
    assert proxy.cuts == 5


def test_input_at_an_unknown_offset_is_not_sent_twice(far, proxy):
    command = far.command(far.start("cat").id)
    proxy.cut("/stdin", answer=0)
    with pytest.raises(DaemonUnreachable):
        command.write("once")
    command.close_stdin()
    assert command.wait().stdout == "once"


def test_a_trace_that_is_cut_repeats_no_event(far, proxy):
    far.run("true; true")
    far.run("wget -q http://other.test")
    whole = far.trace()
    proxy.cut("/trace", answer=700, times=2)
    events = far.follow_trace()
    assert [next(events).seq for _ in whole] == [it.seq for it in whole]
    assert proxy.cuts


def test_ctrl_c_during_a_create_leaves_no_sandbox(far, proxy, monkeypatch):
    monkeypatch.setattr("caisson._threads.CLEANUP_SECONDS", 600)
    main = threading.get_ident()
    proxy.on_request = lambda head: b"POST" in head and signal.pthread_kill(main, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        Sandbox.create(client=far.client, labels={"interrupted": "1"})
    assert len(Sandbox.list(labels={"interrupted": "1"}, state="deleted")) == 1


@pytest.mark.long
def test_a_command_and_its_output_outlive_a_restart_on_another_port(tmp_path):
    daemon = Daemon(tmp_path / "data")
    with daemon, Sandbox.create(client=Client(data_dir=daemon.folder, retry_seconds=600)) as box:
        command = box.start("echo before; read go; echo after")
        heard = []

        def restart_and_go_on():
            daemon.__exit__()
            daemon.__enter__()
            command.write("go\n")

        for output in command.output():
            heard.append(output.data)
            if len(heard) == 1:
                threading.Thread(target=restart_and_go_on).start()
        assert heard == [b"before\n", b"after\n"]
