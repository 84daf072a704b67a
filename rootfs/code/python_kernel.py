"""A context for Python: IPython, with its displays and errors as events. See call.py."""

from __future__ import annotations

import base64
import importlib
import json
import os
import signal
import sys
from typing import Any

# A guest may have any version, or none, so this has no types.
ipython: Any = importlib.import_module("IPython.core.interactiveshell")

EVENTS = os.fdopen(int(os.environ.pop("CAISSON_EVENTS")), "w")
# A table with more cells comes only as text and HTML.
MAX_CELLS = 100_000


def emit(kind: str, **fields: Any) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    # The first newline ends an event that an interrupt has cut.
    EVENTS.write("\n" + json.dumps({"type": kind, **fields}) + "\n")
    EVENTS.flush()


def show(forms: dict[str, Any], is_last: bool = False) -> None:
    data = {}
    for media_type, value in forms.items():
        if isinstance(value, bytes):
            value = base64.b64encode(value).decode()
        # JSON has no NaN, and no dates.
        data[media_type] = json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)
    emit("result", data=data, is_last=is_last)


def table(frame: Any) -> Any:
    """A DataFrame's rows, in the form that Jupyter's table views read."""
    try:
        return json.loads(frame.to_json(orient="table")) if frame.size <= MAX_CELLS else None
    except (ValueError, NotImplementedError, OverflowError):
        return None


def make_shell() -> Any:
    config = importlib.import_module("traitlets.config").Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.cache_size = 0
    shell = ipython.InteractiveShell.instance(config=config)
    shell.run_line_magic("colors", "nocolor")

    def fail(kind: type[BaseException], error: BaseException, lines: list[str]) -> None:
        traceback = shell.InteractiveTB.stb2text(lines)
        emit("error", name=kind.__name__, value=str(error), traceback=traceback)

    shell._showtraceback = fail
    shell.show_usage_error = lambda error: fail(type(error), error, [])
    shell.enable_gui = lambda gui=None: None
    shell.ask_exit = sys.exit
    shell.displayhook.write_output_prompt = lambda: None
    shell.displayhook.write_format_data = lambda forms, _=None: show(forms, is_last=True)
    shell.display_pub.publish = lambda data, *_, **__: show(data)
    shell.display_pub.clear_output = lambda wait=False: None
    formatter = shell.display_formatter
    tables = importlib.import_module("IPython.core.formatters").BaseFormatter(parent=formatter)
    tables.print_method, tables._return_type = "_repr_data_resource_", dict
    for module in ("pandas.core.frame", "pandas"):
        tables.for_type_by_name(module, "DataFrame", table)
    formatter.formatters["application/vnd.dataresource+json"] = tables
    formatter.active_types = formatter.format_types
    return shell


def run(shell: Any, code: str, variables: dict[str, str]) -> None:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            shell.run_cell(code, store_history=True)
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    except KeyboardInterrupt:
        pass
    for name, value in before.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The code's own input is empty, and its imports start in its folder.
    requests = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.path[0] = ""
    # A `print` is then one event, as programs that read Jupyter's expect.
    streams: list[Any] = [sys.stdout, sys.stderr]
    for stream in streams:
        stream.reconfigure(line_buffering=True, write_through=False)
    os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    shell, pid = make_shell(), os.getpid()
    emit("done")
    for line in requests:
        with open(line.strip(), encoding="utf-8") as file:
            request = json.load(file)
        run(shell, request["code"], request["env"])
        # A child of `os.fork` gets here too.
        if os.getpid() != pid:
            os._exit(0)
        emit("done")


if __name__ == "__main__":
    main()
