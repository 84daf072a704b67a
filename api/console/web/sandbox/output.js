// A command's output. It is fetched while it is on the screen, until the command has ended.

import { get, isNotFound, route } from "../lib/api.js";
import { openDialog } from "../lib/dialog.js";
import { fill, h, lines } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { button } from "../lib/widgets.js";

/** @import { Command, SandboxView } from '../lib/types.js' */

/** How much of the end of each stream a card shows. */
const TAIL_CHARACTERS = 10_000;
/** An answer holds all the output so far, so a long one is asked for less often. */
const CHARACTERS_PER_MILLISECOND = 200;

/**
 * @param {Command} command
 * @param {(text: string) => string} cut
 */
const streams = ({ stdout, stderr }, cut) => [
  !!stdout && h("samp", {}, lines(cut(stdout))),
  !!stderr && h("samp", { class: "stderr", title: "stderr" }, lines(cut(stderr))),
];

/** @param {Command} command */
function showAll(command) {
  const note =
    command.truncated &&
    h(
      "p",
      "notice warn",
      "Each stream is cut to 1 MiB, in its middle. The HTTP API has every byte.",
    );
  openDialog("Output", [
    note,
    h(
      "pre",
      { class: "whole", tabindex: 0 },
      streams(command, (text) => text),
    ),
  ]);
}

/** @param {Command} command */
const troubles = (command) => [
  command.error,
  command.oom_killed && "A process was killed for want of memory.",
  command.disk_full && "The guest’s disk was full.",
];

/**
 * @param {AbortSignal} signal
 * @param {SandboxView} view
 * @param {string} id
 */
export function outputPane(signal, view, id) {
  const [text, more, done] = [h("pre", "output"), h("div", "more"), new AbortController()];
  let [isOnScreen, notBefore, drawn] = [false, 0, ""];

  /** @param {Command} command */
  function draw(command) {
    const size = command.stdout_bytes + command.stderr_bytes;
    const wasAtEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 8;
    const tail = (/** @type {string} */ all) =>
      all.length > TAIL_CHARACTERS ? `…${all.slice(-TAIL_CHARACTERS)}` : all;
    fill(
      text,
      size > 0
        ? streams(command, tail)
        : h("span", "muted none", command.state === "running" ? "No output yet" : "No output"),
    );
    if (wasAtEnd) text.scrollTop = text.scrollHeight;
    const isCut = Math.max(command.stdout.length, command.stderr.length) > TAIL_CHARACTERS;
    const notes = troubles(command).map((it) => !!it && h("p", "notice warn", it));
    fill(
      more,
      notes,
      isCut && button(`Show all (${bytes(size)})`, () => showAll(command), "small"),
    );
  }

  const until = AbortSignal.any([signal, done.signal]);
  const live = poll(until, 1000, async () => {
    if (
      !isOnScreen ||
      Date.now() < notBefore ||
      (drawn.startsWith("running") && view.info.state === "suspended")
    )
      return;
    /** @type {Promise<Command>} */
    const found = get(view.route + route`/commands/${id}`, signal);
    const command = await found.catch((error) =>
      isNotFound(error) ? null : Promise.reject(error),
    );
    if (command?.state !== "running") done.abort();
    if (!command) return void fill(text, h("span", "muted none", "The output is no longer kept"));
    notBefore =
      Date.now() + (command.stdout.length + command.stderr.length) / CHARACTERS_PER_MILLISECOND;
    const state = `${command.state} ${command.stdout_bytes} ${command.stderr_bytes}`;
    if (state !== drawn) draw(command);
    drawn = state;
  });
  const element = h("section", {}, h("h3", {}, "Output"), live.problem, text, more);
  const observer = new IntersectionObserver(
    (changes) => {
      isOnScreen = changes.at(-1)?.isIntersecting ?? false;
      if (isOnScreen) live.refresh();
    },
    { rootMargin: "600px" },
  );
  observer.observe(element);
  until.addEventListener("abort", () => observer.disconnect());
  return element;
}
