// The files that a sandbox has added, changed or removed.

import { list, route, send } from "../lib/api.js";
import { actionButton, openDialog } from "../lib/dialog.js";
import { fill, h, lines } from "../lib/dom.js";
import { bytes, nameOf } from "../lib/format.js";
import {
  badge,
  button,
  empty,
  errorNotice,
  loading,
  pager,
  searchBox,
  table,
} from "../lib/widgets.js";

/** @import { Change, SandboxView, Snapshot } from '../lib/types.js' */

const PAGE_SIZE = 100;
const MAX_PREVIEW_BYTES = 256 * 1024;
const TONES = /** @type {const} */ ({ added: "good", changed: "warn", removed: "bad" });

/**
 * Reads no more than the limit, whatever size the guest has claimed.
 * @param {SandboxView} view
 * @param {string} path
 */
async function preview(view, path) {
  const reader = (await send("GET", view.route + route`/files?path=${path}`)).body?.getReader();
  const pieces = [];
  let size = 0;
  while (reader && size <= MAX_PREVIEW_BYTES) {
    const { value } = await reader.read();
    if (!value) break;
    pieces.push(value);
    size += value.length;
  }
  await reader?.cancel();
  const text = await new Blob(pieces).slice(0, MAX_PREVIEW_BYTES).text();
  const note =
    size > MAX_PREVIEW_BYTES &&
    h("p", "notice warn", `Only the first ${bytes(MAX_PREVIEW_BYTES)} are shown.`);
  openDialog(path, [note, h("pre", { class: "whole", tabindex: 0 }, lines(text))]);
}

/**
 * @param {SandboxView} view
 * @param {Change} file
 */
const cells = (view, { path, change, kind, size }) => [
  h("code", {}, path, kind === "dir" && "/"),
  badge(change, TONES[change]),
  kind === "file" ? bytes(size) : kind === "dir" ? "folder" : kind,
  kind === "file" &&
    change !== "removed" &&
    actionButton("View", () => preview(view, path), "small"),
];

/**
 * @param {AbortSignal} signal
 * @param {SandboxView} view
 */
export function filesTab(signal, view) {
  if (view.info.state === "deleted")
    return empty(
      "Its files went with it",
      h("p", {}, "Fork one of its snapshots to get them back."),
    );
  /** @type {Change[] | undefined} */
  let all;
  let reading = new AbortController();
  const [content, rows, pages] = [
    h("div"),
    table(["Path", "Change", "#Size", "#"]),
    pager(PAGE_SIZE, draw),
  ];
  const search = searchBox("Filter by path", () => (pages.rewind(), draw()));
  const since = h(
    "select",
    { "aria-label": "Compare with", change: compare },
    h("option", { value: "" }, "Since it was created"),
  );

  function draw() {
    if (!all) return;
    const matching = all.filter((file) => file.path.includes(search.value.trim()));
    rows.draw(pages.cut(matching).map((file) => ({ id: file.path, cells: cells(view, file) })));
    fill(
      content,
      matching.length > 0
        ? [rows.element, pages.element]
        : empty(all.length > 0 ? "No path matches" : "No file has changed"),
    );
  }

  // Each comparison boots a throwaway machine, so this tab is not live.
  async function compare() {
    reading.abort();
    reading = new AbortController();
    const until = AbortSignal.any([signal, reading.signal]);
    all = undefined;
    fill(content, loading("Comparing disks…"));
    try {
      all = await list(
        `${view.route}/changes${since.value && route`?since=${since.value}`}`,
        until,
      );
      draw();
    } catch (error) {
      if (!until.aborted) fill(content, errorNotice(error));
    }
  }

  const offer = (/** @type {Snapshot[]} */ snapshots) => {
    const own = snapshots.filter(
      (it) => it.sandbox === view.info.id || it.id === view.info.snapshot,
    );
    since.append(...own.map((it) => h("option", { value: it.id }, `Since ${nameOf(it)}`)));
  };
  const problem = h("div");
  list("/snapshots", signal).then(offer, (error) => fill(problem, errorNotice(error)));
  void compare();
  return h(
    "div",
    "stack",
    h("div", "toolbar", search, since, button("Refresh", compare)),
    problem,
    content,
  );
}
