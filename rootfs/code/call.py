"""Runs one piece of code in a context, as one of a sandbox's commands.

A context is a folder, and a kernel process that outlives the command. The kernel reads a line for each
call from the pipe `requests`, and writes lines of JSON to the pipe `events`. This program reads the
request from its input, and writes what happens to its output, as lines of JSON: see `CodeEvent` in
`api/model`. SIGINT interrupts the code.

It runs as root, and needs only Python's own library.
"""

from __future__ import annotations

import codecs
import contextlib
import fcntl
import json
import os
import pwd
import select
import shlex
import signal
import sys
import time
from typing import Any, NoReturn

Json = dict[str, Any]

HERE = os.path.dirname(os.path.abspath(__file__))
CONTEXTS = os.path.join(HERE, "contexts")
CGROUPS = "/sys/fs/cgroup"
KERNELS = {
    "python": [sys.executable, "-u", f"{HERE}/python_kernel.py"],
    "javascript": ["node", "--disable-warning=ExperimentalWarning", f"{HERE}/node_kernel.js"],
    # Only an interactive shell outlives an interrupt.
    "bash": ["bash", "--noediting", "--rcfile", f"{HERE}/bash_kernel.bash", "-i"],
}
MAX_CONTEXTS = 64
# The longest event. The daemon takes none that is longer.
MAX_EVENT = 16 << 20
# How long interrupted code gets to stop, before its kernel is killed.
GRACE_SECONDS = 10


def emit(kind: str, **fields: Any) -> None:
    sys.stdout.write(json.dumps({"type": kind, **fields}) + "\n")
    sys.stdout.flush()


def fail(name: str, value: str, traceback: str = "") -> None:
    emit("error", name=name, value=value, traceback=traceback)


def refuse(code: str, message: str) -> NoReturn:
    """Ends the call before any code has run."""
    emit("refused", code=code, message=message)
    sys.exit(0)


def read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


def write(path: str, text: str) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)


def start_time(pid: int) -> str | None:
    """Tells a process from a later one with its id. A dead one has none."""
    fields = read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return fields[19] if fields and fields[0] != "Z" else None


def cgroup_of(pid: int) -> str | None:
    """The folder of a process's cgroup, if that is a command's."""
    path = read(f"/proc/{pid}/cgroup").rpartition("0::")[2].strip()
    return CGROUPS + path if path.startswith("/commands/") else None


def oom_kills() -> int:
    counters = read(f"{cgroup_of(os.getpid())}/memory.events").split()
    return int(counters[counters.index("oom_kill") + 1]) if "oom_kill" in counters else 0


class Context:
    def __init__(self, name: str) -> None:
        self.folder = os.path.join(CONTEXTS, name)
        self.state: Json = {}
        self.load()

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def load(self) -> None:
        self.state = json.loads(read(self.path("state")) or "{}")

    def save(self, **changes: Any) -> None:
        self.state.update(changes)
        write(self.path("state.new"), json.dumps(self.state))
        os.rename(self.path("state.new"), self.path("state"))

    def lock(self) -> bool:
        """Takes the context until this process ends, unless another call has it."""
        os.makedirs(self.folder, exist_ok=True)
        lock = os.open(self.path("lock"), os.O_CREAT | os.O_WRONLY, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            return False
        self.load()
        return True

    def is_busy(self) -> bool:
        pid = read(self.path("lock"))
        return bool(pid) and sys.argv[0] in read(f"/proc/{pid}/cmdline").split("\0")

    def define(self, request: Json) -> None:
        language = request.get("language")
        if not self.state:
            if len(list_contexts()) >= MAX_CONTEXTS:
                refuse("limit_reached", f"a sandbox has at most {MAX_CONTEXTS} contexts")
            account = find_user(request.get("user") or "0")
            cwd = request.get("cwd") or (account.pw_dir if os.path.isdir(account.pw_dir) else "/")
            if not os.path.isdir(cwd):
                refuse("invalid_request", f"`cwd` {cwd!r} is not a folder")
            self.save(language=language or "python", cwd=cwd, user=request.get("user") or "0")
        elif language not in (None, self.state["language"]):
            refuse("conflict", f"this context runs {self.state['language']}; name another")

    def is_running(self) -> bool:
        return "pid" in self.state and start_time(self.state["pid"]) == self.state["started"]

    def signal(self, number: int) -> None:
        if self.is_running():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.state["pid"], number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        while self.is_running():
            time.sleep(0.01)

    def adopt(self) -> None:
        """Moves the kernel into this command's cgroup, by which its requests and its use are told."""
        old, new = cgroup_of(self.state["pid"]), cgroup_of(os.getpid())
        for pid in read(f"{old}/cgroup.procs").split() if old and new else []:
            with contextlib.suppress(OSError):
                write(f"{new}/cgroup.procs", pid)


def find_user(user: str) -> pwd.struct_passwd:
    name = user.partition(":")[0]
    try:
        return pwd.getpwuid(int(name)) if name.isdigit() else pwd.getpwnam(name)
    except KeyError:
        if not name.isdigit():
            refuse("invalid_request", f"the guest has no user {name!r}")
        return pwd.struct_passwd((name, "", int(name), 0, "", "/", ""))


def list_contexts() -> list[Json]:
    names = sorted(os.listdir(CONTEXTS)) if os.path.isdir(CONTEXTS) else []
    states = ((name, Context(name).state) for name in names)
    return [{"name": name, "language": it["language"], "cwd": it["cwd"]} for name, it in states if it]


class Call:
    """One piece of code, from the wait for its context to its end."""

    def __init__(self, context: Context, request: Json) -> None:
        self.context, self.request = context, request
        self.is_interrupted = False
        self.pipes: dict[str, int] = {}
        self.decoders = {
            name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")
        }
        self.unread = bytearray()
        # What a kernel says as it starts matters only if it then fails.
        self.start_log: list[str] | None = None
        self.error: Json | None = None

    def run(self) -> None:
        context, seconds = self.context, self.request["timeout_seconds"]
        signal.signal(signal.SIGINT, lambda *_: setattr(self, "is_interrupted", True))
        end = time.monotonic() + seconds
        while not context.lock():
            if self.is_interrupted or time.monotonic() > end:
                refuse("conflict", "the context still runs an earlier call; interrupt that")
            time.sleep(0.02)
        write(context.path("lock"), str(os.getpid()))
        context.define(self.request)
        if context.is_running():
            self.open_pipes()
            context.adopt()
        else:
            self.start_kernel()
        context.save(count=context.state["count"] + 1)
        emit("started", count=context.state["count"])
        kills_before = oom_kills()
        self.send()
        # A kernel's start is not the code's time.
        ending = self.follow(time.monotonic() + seconds)
        lost = "; the context's state is lost"
        if ending:
            name, value = ending
            value = value.format(seconds) + ("" if context.is_running() else lost)
            fail(name, value, (self.error or {}).get("traceback", ""))
        elif context.is_running():
            if self.error:
                fail(self.error["name"], self.error["value"], self.error["traceback"])
        elif oom_kills() > kills_before:
            fail("OutOfMemory", "the guest ran out of memory" + lost)
        else:
            fail("ContextEnded", "the code ended its own process" + lost)

    def open_pipes(self) -> None:
        for name in ("requests", "events", "stdout", "stderr"):
            self.pipes[name] = os.open(self.context.path(name), os.O_RDWR | os.O_NONBLOCK)

    def start_kernel(self) -> None:
        # Most calls find a kernel, and need not wait for this import.
        import grp
        import subprocess

        context, ends = self.context, {}
        for name in ("requests", "events", "stdout", "stderr"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(context.path(name))
            os.mkfifo(context.path(name), 0o600)
            # With both directions open, the kernel outlives each reader and writer.
            ends[name] = os.open(context.path(name), os.O_RDWR)
        self.open_pipes()
        account, group = find_user(context.state["user"]), context.state["user"].partition(":")[2]
        gid = (int(group) if group.isdigit() else grp.getgrnam(group).gr_gid) if group else None
        variables = {**os.environ, "CAISSON_EVENTS": str(ends["events"])}
        variables.update(HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name)
        for path in (context.path("cell"), context.path("cell.env")):
            write(path, "")
            os.chmod(path, 0o600)
            os.chown(path, account.pw_uid, -1)
        argv, advice = KERNELS[context.state["language"]], "use the image `code`"
        try:
            kernel = subprocess.Popen(
                argv,
                stdin=ends["requests"],
                stdout=ends["stdout"],
                stderr=ends["stderr"],
                pass_fds=[ends["events"]],
                cwd=context.state["cwd"],
                env=variables,
                user=account.pw_uid,
                group=account.pw_gid if gid is None else gid,
                extra_groups=os.getgrouplist(account.pw_name, account.pw_gid),
                start_new_session=True,
            )
        except OSError as error:
            refuse("invalid_request", f"cannot run {argv[0]}: {error}; {advice}")
        context.save(pid=kernel.pid, started=start_time(kernel.pid) or "", count=0)
        self.start_log = []
        # Not every kernel outlives an interrupt as it starts, so that waits for the code.
        while context.is_running() and not self.pump(0.05):
            pass
        self.drain()
        if not context.is_running():
            said = "".join(self.start_log).strip().rpartition("\n")[2]
            refuse("invalid_request", f"the context did not start: {said}; {advice}")
        self.start_log = None

    def send(self) -> None:
        cell, code, variables = self.context.path("cell"), self.request["code"], self.request["env"]
        if self.context.state["language"] == "bash":
            settings = "".join(f"{name}={shlex.quote(text)} " for name, text in variables.items())
            # The shell reads its pipe a byte at a time, so all that is long goes in files.
            write(cell, code + "\n")
            write(cell + ".env", f"{settings}source {shlex.quote(cell)} </dev/null\n")
            line = f"source {shlex.quote(cell)}.env"
        else:
            write(cell, json.dumps({"code": code, "env": variables}))
            line = cell
        os.write(self.pipes["requests"], f"{line}\n".encode())

    def follow(self, deadline: float) -> tuple[str, str] | None:
        """Passes the code's output on until its end, and says so if that was forced."""
        ending, kill_at = None, float("inf")
        while self.context.is_running() and not self.pump(0.1):
            now = time.monotonic()
            if not ending and (self.is_interrupted or now > deadline):
                ending = ("Timeout", "the code was interrupted after {} s")
                if self.is_interrupted:
                    ending = ("Interrupted", "the code was interrupted")
                self.context.signal(signal.SIGINT)
                kill_at = now + GRACE_SECONDS
            elif now > kill_at:
                self.context.kill()
        self.drain()
        return ending

    def pump(self, seconds: float) -> bool:
        """Passes on what has come, and says whether the kernel is done."""
        select.select([self.pipes[name] for name in ("events", "stdout", "stderr")], [], [], seconds)
        events = self.take("events")
        # What was printed before an event is in its pipe by now.
        self.drain()
        self.unread += events
        if b"\n" not in events:
            del self.unread[MAX_EVENT:]
            return False
        *lines, self.unread = self.unread.split(b"\n")
        ends = [self.pass_on(bytes(line)) for line in lines]
        return any(ends)

    def pass_on(self, line: bytes) -> bool:
        if len(line) >= MAX_EVENT:
            emit("stderr", data=f"a result is over {MAX_EVENT >> 20} MiB, and is left out\n")
            return False
        try:
            event = json.loads(line)
        except ValueError:
            # An interrupt has cut it.
            return False
        if event["type"] == "result":
            sys.stdout.buffer.write(line + b"\n")
            sys.stdout.flush()
        elif event["type"] == "error":
            self.error = event
        return bool(event["type"] == "done")

    def drain(self) -> None:
        for name, decoder in self.decoders.items():
            text = decoder.decode(self.take(name))
            if self.start_log is not None:
                self.start_log.append(text)
            elif text:
                emit(name, data=text)

    def take(self, name: str) -> bytes:
        """All that the pipe holds."""
        try:
            return os.read(self.pipes[name], 1 << 20)
        except BlockingIOError:
            return b""


def main() -> None:
    request = json.load(sys.stdin)
    action = request["action"]
    if action == "list":
        return emit("contexts", items=list_contexts())
    context = Context(request["context"])
    if not context.state and request["must_exist"]:
        refuse("not_found", f"context {request['context']!r} was not found")
    if action == "run":
        return Call(context, request).run()
    if action == "create":
        if context.lock():
            context.define(request)
    elif action == "interrupt":
        # The call itself does that, and so can tell its caller why the code has ended.
        if context.is_busy():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(read(context.path("lock"))), signal.SIGINT)
    else:
        context.kill()
        if action == "remove":
            os.unlink(context.path("state"))
    emit("contexts", items=[it for it in list_contexts() if it["name"] == request["context"]])


if __name__ == "__main__":
    main()
