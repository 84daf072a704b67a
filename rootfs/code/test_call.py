"""Runs contexts on this machine, which needs root, IPython and Node. `make test` does."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any


class Contexts(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        shutil.copytree(Path(__file__).parent, self.folder / "code")
        self.addCleanup(self.remove_contexts)

    def remove_contexts(self) -> None:
        for context in self.call(action="list")[0]["items"]:
            self.call(action="remove", context=context["name"])

    def start(self, **fields: Any) -> subprocess.Popen[str]:
        request = {"action": "run", "must_exist": False, "timeout_seconds": 120, "env": {}}
        request = {**request, "cwd": str(self.folder), "context": fields.get("language"), **fields}
        (self.folder / "request").write_text(json.dumps(request))
        with open(self.folder / "request") as given:
            argv = [sys.executable, "-I", str(self.folder / "code/call.py")]
            variables = {**os.environ, "IPYTHONDIR": str(self.folder / "ipython")}
            return subprocess.Popen(argv, stdin=given, stdout=-1, text=True, env=variables)

    def call(self, **fields: Any) -> list[Any]:
        return [json.loads(line) for line in self.start(**fields).communicate()[0].splitlines()]

    def said(self, language: str, code: str, **fields: Any) -> str:
        """All that happened, in short."""
        parts = []
        for event in self.call(language=language, code=code, **fields):
            if event["type"] == "result":
                parts.append(f"<{event['data'].get('text/plain') or event['data']}>")
            elif event["type"] in ("error", "refused"):
                parts.append(f"[{event.get('name', event.get('code'))}]")
            elif event["type"] == "stdout":
                parts.append(event["data"])
        return "".join(parts)

    def test_state_lasts_through_errors_and_time_outs_in_each_language(self) -> None:
        for language, steps in {
            "python": [
                ("x = 41\nprint('é'); x + 1", "é\n<42>"),
                ("import os, asyncio; os.system('echo child'); await asyncio.sleep(0, x)", "child\n<41>"),
                ("1 / 0", "[ZeroDivisionError]"),
                ("def (", "[SyntaxError]"),
                ("input()", "[EOFError]"),
                ("import sys; sys.exit(3)", "[SystemExit]"),
                ("while True: pass", "[Timeout]"),
                ("display({'a': 1}); x", "<{'a': 1}><41>"),
            ],
            "javascript": [
                ("const x = 41; console.log('é'); x + 1", "é\n<42>"),
                ("const x = await Promise.resolve(41n); x", "<41n>"),
                ("(await import('node:path')).sep + require('node:os').EOL.length", "<'/1'>"),
                ("'import(' // import(", "<'import('>"),
                ("null.a", "[TypeError]"),
                ("function (", "[SyntaxError]"),
                ("await Promise.reject(new RangeError('no'))", "[RangeError]"),
                ("for (;;);", "[Timeout]"),
                ("await new Promise(() => {})", "[Timeout]"),
                ("display({'image/png': Buffer.from('a')}); ({ x })", "<{'image/png': 'YQ=='}><{ x: 41n }>"),
            ],
            "bash": [
                ("x=41; f() { echo é $((x + 1))!; }; cd /usr; f", "é 42!\n"),
                ("false", "[ExitStatus]"),
                ("if then", "[ExitStatus]"),
                ("cat; echo 'open", "[ExitStatus]"),
                ("while :; do :; done", "[Timeout]"),
                ("sleep 999; echo later", "[Timeout]"),
                ("f; pwd", "é 42!\n/usr\n"),
            ],
        }.items():
            for code, wanted in steps:
                seconds = 1 if wanted == "[Timeout]" else 120
                self.assertEqual(self.said(language, code, timeout_seconds=seconds), wanted, code)

    def test_the_call_after_a_kernels_end_gets_a_new_one(self) -> None:
        stubborn = "import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass"
        for language, code, wanted, seconds in [
            ("python", "import os; os._exit(1)", "[ContextEnded]", 120),
            ("python", stubborn, "[Timeout]", 2),
            ("javascript", "process.exit(0)", "[ContextEnded]", 120),
            ("bash", "exit", "[ContextEnded]", 120),
        ]:
            self.assertEqual(self.said(language, code, timeout_seconds=seconds), wanted)
            self.assertEqual(self.said(language, "echo 7" if language == "bash" else "7").strip("<>\n"), "7")

    def test_variables_are_for_one_call_and_contexts_are_apart(self) -> None:
        for language, code, with_it, without in [
            ("python", "import os; print(os.environ.get('A'))", "a 'b'\n", "None\n"),
            ("javascript", "console.log(process.env.A)", "a 'b'\n", "undefined\n"),
            ("bash", "sh -c 'echo $A'", "a 'b'\n", "\n"),
        ]:
            self.assertEqual(self.said(language, code, env={"A": "a 'b'"}), with_it)
            self.assertEqual(self.said(language, code), without)
        self.said("bash", "x=1")
        self.assertEqual(self.said("bash", "id -un; echo $x", context="b", user="nobody"), "nobody\n\n")
        self.assertEqual(self.said("python", "1", context="b"), "[conflict]")
        self.assertEqual(self.said("bash", "", context="c", must_exist=True), "[not_found]")
        self.assertEqual(self.said("bash", "", context="c", cwd="/missing"), "[invalid_request]")

    def test_output_streams_and_an_interrupt_keeps_the_state(self) -> None:
        for by_signal in (True, False):
            with self.start(language="python", code="x = 5; print('in')\nwhile True: pass") as call:
                assert call.stdout
                events = map(json.loads, call.stdout)
                next(event for event in events if event["type"] == "stdout")
                if by_signal:
                    call.send_signal(signal.SIGINT)
                else:
                    self.call(action="interrupt", context="python")
                self.assertEqual(list(events)[-1]["name"], "Interrupted")
            self.assertEqual(self.said("python", "x"), "<5>")

    def test_all_of_a_long_output_comes_before_the_end(self) -> None:
        self.assertEqual(self.said("python", "print('é' * 999999)"), "é" * 999999 + "\n")
        self.assertEqual(self.said("javascript", "console.log('x'.repeat(999999))"), "x" * 999999 + "\n")


if __name__ == "__main__":
    unittest.main()
