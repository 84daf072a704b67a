// A shell in the sandbox, over the API's WebSocket.

import { apiUrl } from "../lib/api.js";
import { actionButton } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { session } from "../lib/session.js";
import { empty } from "../lib/widgets.js";

/** @import { SandboxView } from '../lib/types.js' */
/** @import { Widget } from './widget.js' */

/** A browser cannot slow a WebSocket down, so output that the screen is this far behind on is dropped. */
const MAX_BACKLOG_BYTES = 4 << 20;
/** The daemon takes messages of up to 1 MiB. */
const MAX_MESSAGE_BYTES = 64 << 10;

/**
 * Joins the widget to a new shell. It gives the words for how that ended.
 * @param {AbortSignal} signal
 * @param {SandboxView} view
 * @param {Widget} terminal
 * @returns {Promise<string>}
 */
function connect(signal, view, terminal) {
  const url = apiUrl(`${view.route}/terminal?rows=${terminal.rows}&cols=${terminal.cols}`);
  url.protocol = url.protocol.replace("http", "ws");
  // Subprotocols are the one header that a page can set on a WebSocket.
  const socket = new WebSocket(url, ["caisson", `bearer.${session()?.token}`]);
  socket.binaryType = "arraybuffer";
  const opened = new Promise((resolve) => socket.addEventListener("open", resolve));
  const send = (/** @type {string | Uint8Array<ArrayBuffer>} */ message) =>
    opened.then(() => socket.readyState === WebSocket.OPEN && socket.send(message));
  terminal.onData((keys) => {
    const input = new TextEncoder().encode(keys);
    for (let at = 0; at < input.length; at += MAX_MESSAGE_BYTES)
      void send(input.subarray(at, at + MAX_MESSAGE_BYTES));
  });
  terminal.onResize(({ rows, cols }) => send(JSON.stringify({ type: "resize", rows, cols })));
  signal.addEventListener("abort", () => socket.close());

  let [ending, backlog, isDropping] = [
    "The shell could not start. The sandbox must be able to run a command.",
    0,
    false,
  ];
  socket.addEventListener("open", () => (ending = "The connection was lost."));
  socket.addEventListener("message", ({ data }) => {
    if (typeof data === "string") {
      const { exit_code, error } = JSON.parse(data);
      ending = error
        ? `The shell was lost: ${error}`
        : `The shell exited with status ${exit_code}.`;
    } else if (backlog < MAX_BACKLOG_BYTES) {
      backlog += data.byteLength;
      isDropping = false;
      terminal.write(new Uint8Array(data), () => (backlog -= data.byteLength));
    } else if (!isDropping) {
      isDropping = true;
      terminal.write("\r\n[caisson: output came too fast, and some was skipped]\r\n");
    }
  });
  return new Promise((resolve) => socket.addEventListener("close", () => resolve(ending)));
}

/**
 * @param {AbortSignal} signal
 * @param {SandboxView} view
 */
export function terminalTab(signal, view) {
  if (view.info.state === "deleted") return empty("A deleted sandbox has no terminal");
  const element = h("div", "stack");
  let last = new AbortController();

  async function open() {
    const { openWidget } = await import("./widget.js");
    last.abort();
    last = new AbortController();
    const until = AbortSignal.any([signal, last.signal]);
    const screen = h("div", "screen");
    const status = h(
      "div",
      { class: "heading", tabindex: -1 },
      h(
        "p",
        "muted",
        h("kbd", {}, "Ctrl"),
        " ",
        h("kbd", {}, "]"),
        " moves the focus out of the terminal.",
      ),
    );
    fill(element, h("div", "terminal-frame", screen), status);
    const terminal = openWidget(until, screen, () => status.focus());
    void connect(until, view, terminal).then((ending) =>
      fill(status, h("p", { role: "status" }, ending), actionButton("Open a new shell", open)),
    );
  }

  // A link must not start a command, or wake a sandbox, so this waits for a click.
  const help = h(
    "p",
    {},
    "It runs inside the sandbox, under its policy, and shows in the timeline like any command.",
  );
  return fill(element, empty("Terminal", help, actionButton("Open a shell", open, "primary")));
}
