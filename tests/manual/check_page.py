"""Type a page's commands into one shell, and compare what they print with what the page shows.

Usage: check_page.py [--console-only] PAGE

In a `console` block, a command follows `$ `, and its output is below it. A `sh` block is one
command that prints nothing. A command with no output must succeed. In shown output, `…` is any text
within a line, or alone on a line any lines. The caller provides the machine: see ./run.
"""

import argparse
import difflib
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

END = "\x1eended with "
# Lines that depend on the machine and on its speed.
NOTICES = ("caisson: emulating a KVM host", "image busybox: ", "image base: ")
# What differs from one run to the next.
VARYING = {
    r"\b([a-z]{3})[_-][0-9a-f]{20}\b": r"\1_ID",
    r"\b\d\d:\d\d:\d\d\.\d{3}\b": "TIME",
    r"\b\d+[smh] ago\b": "AGO",
    r"\b[0-9a-f]{64}\b": "TOKEN",
    r"(?<=\S) {2,}": "  ",
}


@dataclass
class Step:
    line: int
    command: str
    shown: list[str]


def steps(page: str, console_only: bool) -> Iterator[Step]:
    for block in re.finditer(r"^```(console|sh)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL):
        if block[1] == "sh":
            if not console_only:
                yield Step(page.count("\n", 0, block.start(2)) + 1, block[2], [])
            continue
        for step in re.finditer(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", block[2], re.MULTILINE):
            line = page.count("\n", 0, block.start(2) + step.start()) + 1
            yield Step(line, step[1], step[2].splitlines())


def comparable(lines: list[str]) -> list[str]:
    kept: list[str] = []
    for line in lines:
        for pattern, name in VARYING.items():
            line = re.sub(pattern, name, line.rstrip())
        # A resolver asks again when it is slow to get its answer.
        repeated = " lookup of " in line and kept[-1:] == [line]
        if not repeated and not line.startswith(NOTICES):
            kept.append(line)
    # A denial and the command's own output come by different ways, so either may be first.
    return sorted(kept, key=lambda line: not line.startswith("denied: "))


def matches(shown: list[str], printed: list[str]) -> bool:
    pattern = "".join(
        r"(?:.*\n)*" if line == "…" else re.escape(line).replace("…", ".*") + r"\n"
        for line in comparable(shown)
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in comparable(printed))) is not None


def type_in(todo: list[Step]) -> Iterator[tuple[list[str], int]]:
    """Yield each step's output and status."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as script:
        for step in todo:
            # A failure inside a block of several commands must not be hidden by its last one.
            script.write(f"failed=0; trap 'failed=$?' ERR\n{step.command}")
            script.write(f"echo '{END}'$(($? | failed))\n")
        script.flush()
        with subprocess.Popen(
            ["bash", script.name],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        ) as shell:
            assert shell.stdout
            for _ in todo:
                printed = ""
                while END not in printed:
                    line = shell.stdout.readline()
                    if not line:
                        sys.exit(f"{printed}error: the shell ended before the page did")
                    printed += line
                output, _end, status = printed.partition(END)
                yield output.splitlines(), int(status)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--console-only", action="store_true")
    parser.add_argument("page", type=Path)
    arguments = parser.parse_args()
    todo = list(steps(arguments.page.read_text("utf-8"), arguments.console_only))
    wrong = 0
    for (printed, status), step in zip(type_in(todo), todo, strict=True):
        if matches(step.shown, printed) and (step.shown or status == 0):
            continue
        wrong += 1
        print(f"{arguments.page.name}:{step.line}: status {status} from $ {step.command}", end="")
        difference = difflib.unified_diff(step.shown, printed, "shown", "printed", lineterm="")
        print(*difference, sep="\n", flush=True)
    print(f"{arguments.page.name}: {len(todo) - wrong} of {len(todo)} steps are as shown")
    sys.exit(1 if wrong or not todo else 0)


if __name__ == "__main__":
    main()
