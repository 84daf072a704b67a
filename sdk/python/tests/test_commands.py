import os
import pickle
import signal

import pytest

from caisson import CommandFailed, CommandLost, InvalidRequest, Sandbox

EVERY_BYTE = bytes(range(256))


def test_a_command_gives_its_status_output_and_denials(box):
    result = box.run("echo out; echo err >&2; wget -q http://other.test 2>&-; exit 3")
    assert (result.exit_code, result.stdout, result.stderr) == (3, "out\n", "err\n")
    assert [(it.host, it.reason) for it in result.denials] == [("other.test", "host_not_allowed")]


def test_a_list_reaches_no_shell_and_options_reach_the_command(box):
    script = 'echo "$1 $A $PWD $USER"; cat'
    options = {"env": {"A": "b"}, "cwd": "/tmp", "user": "user", "tool_call_id": "call 1&x"}
    result = box.run(["sh", "-c", script, "sh", "$(id)"], stdin="in", **options)
    assert result.stdout == "$(id) b /tmp user\nin"
    assert {it.command_id for it in box.trace(tool_call_id="call 1&x")} == {result.id}


def test_input_is_closed_unless_it_is_given_and_need_not_be_read(box):
    assert box.run("cat").stdout == ""
    assert box.command(box.run("cat", stdin=EVERY_BYTE).id).read() == EVERY_BYTE
    assert box.run("head -c 1", stdin="x" * 3_000_000).stdout == "x"


def test_callbacks_get_whole_characters_as_they_come(box):
    command = box.start(r"printf 'a\342\202'; read go; printf '\254'; printf 'e\377' >&2")
    out, err = [], []

    def hear(text):
        out.append(text)
        if text == "a":
            command.write("go\n")

    assert command.wait(on_stdout=hear, on_stderr=err.append).exit_code == 0
    assert (out, "".join(err)) == (["a", "€"], "e\ufffd")


def test_a_command_takes_input_and_signals_from_another_handle(box):
    started = box.start("cat; echo end; exec sleep 1000")
    started.write("one ")
    command = box.command(started.id)
    command.write("two ")
    command.close_stdin()
    heard = b""
    for piece in command.output():
        heard += piece.data
        if heard.endswith(b"end\n"):
            command.signal(signal.SIGTERM)
    assert (heard, command.wait().signal) == (b"one two end\n", signal.SIGTERM)
    command.kill()


def test_check_raises_with_the_cause_and_no_control_code(box):
    with pytest.raises(CommandFailed) as raised:
        box.run(r"printf '\033[2Jbad\n' >&2; wget -q http://other.test", check=True)
    text = str(pickle.loads(pickle.dumps(raised.value)))
    assert text.startswith("the command exited with 1\n\\x1b[2Jbad\n")
    assert "denied: no rule allows other.test" in text
    assert box.run("sleep 1000", timeout_seconds=1).timed_out


def test_ctrl_c_kills_the_command(box):
    with pytest.raises(KeyboardInterrupt):
        box.run("echo up; sleep 1000", on_stdout=lambda _: os.kill(os.getpid(), signal.SIGINT))
    assert box.command(box.commands()[-1].id).wait().signal == signal.SIGKILL


def test_a_misspelt_option_is_named(box):
    with pytest.raises(InvalidRequest, match="timeout_seconds"):
        box.run("true", timeout=5)


def test_a_command_whose_sandbox_is_deleted_is_lost(daemon):
    with Sandbox.create() as box, pytest.raises(CommandLost) as raised:
        box.run("echo up; sleep 1000", on_stdout=lambda _: box.delete())
    assert raised.value.result.stdout == "up\n"
