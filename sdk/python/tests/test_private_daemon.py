"""Programs that find no daemon, each in a process of its own."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from servers import BINARY, Daemon, wait_until

from caisson import Client, DaemonUnreachable

# Runs each line of its input, and answers with a line.
SESSION = """
import os, sys, time
from caisson import *
for line in sys.stdin:
    try:
        print(eval(line), flush=True)
    except CaissonError as error:
        print(repr(error), flush=True)
"""


class Program:
    def __init__(self, folder):
        self.process = subprocess.Popen(
            [sys.executable, "-W", "error", "-c", SESSION],
            env=os.environ | {"CAISSON_DATA_DIR": str(folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, line):
        print(line, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def end(self):
        self.process.stdin.close()
        return self.process.wait()


@pytest.fixture
def start(tmp_path, binary_on_path):
    programs = []

    def start():
        programs.append(Program(tmp_path / "data"))
        return programs[-1]

    yield start
    for program in programs:
        program.end()


def descendants(pid):
    found = []
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, children.read_text().split()):
                found += [child, *descendants(child)]
    return found


def have_ended(pids):
    def runs(pid):
        with suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"

    return not any(map(runs, pids))


def test_each_process_has_its_own_daemon_which_ends_with_it(start, tmp_path):
    first, second = start(), start()
    first.ask('Client().secrets.set("shared", value="0123456789", hosts=["allowed.test"])')
    assert second.ask("Client().secrets.list()[0].name") == "shared"
    daemons = [descendants(it.process.pid)[:1] for it in (first, second)]
    assert all(daemons) and daemons[0] != daemons[1]

    # A child of the program, as multiprocessing makes, does not keep the daemon alive.
    child = int(first.ask("os.fork() or time.sleep(1000)"))
    first.process.kill()
    try:
        wait_until(lambda: have_ended(daemons[0]))
    finally:
        os.kill(child, 9)
    with Daemon(tmp_path / "data"):
        assert second.ask("Client()._transport.finder.find().token_source") == "this process"
    assert second.ask("len(Client().secrets.list())") == "1"
    assert second.end() == 0
    assert have_ended(daemons[1])


def test_a_daemon_that_cannot_start_says_why(tmp_path, binary_on_path, monkeypatch):
    (tmp_path / "c.toml").write_text("limitz = 1")
    monkeypatch.setenv("CAISSON_CONFIG", str(tmp_path / "c.toml"))
    with pytest.raises(DaemonUnreachable, match="(?s)could not start.*c.toml:1.*limitz"):
        Client(data_dir=tmp_path / "data").secrets.list()


def test_a_daemon_that_dies_is_reported_and_a_new_client_gets_another(start):
    program = start()
    assert program.ask("(client := Client()).secrets.list()") == "[]"
    daemon = descendants(program.process.pid)[:1]
    os.kill(daemon[0], 9)
    wait_until(lambda: have_ended(daemon))
    assert "private daemon has ended" in program.ask("client.secrets.list()")
    assert program.ask("Client().secrets.list()") == "[]"


@pytest.mark.long
def test_kill_9_leaves_no_machine_and_harms_no_other_program(start, tmp_path):
    first, second = start(), start()
    for program in first, second:
        assert program.ask('(box := Sandbox.create()).run("echo up").stdout.strip()') == "up"
        assert program.ask("len(Sandbox.list())") == "1"
    killed, processes = first.ask("box.id"), descendants(first.process.pid)
    first.ask('box.start("sleep 1000")')
    first.process.kill()
    wait_until(lambda: have_ended(processes))
    assert len(processes) > 1
    assert second.ask('box.run("echo still").stdout.strip()') == "still"
    trace = [BINARY, "trace", killed, "--data-dir", tmp_path / "data"]
    assert "sleep 1000" in subprocess.check_output(trace, text=True)
