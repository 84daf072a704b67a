// The small parts that pages share.

import { fill, h, lines, redraw } from "./dom.js";
import { ago, number } from "./format.js";

/** @import { Child } from './dom.js' */
/** @typedef {'good' | 'bad' | 'warn' | 'plain'} Tone */

/** @type {Record<string, Tone>} */
const STATE_TONES = {
  running: "good",
  ready: "good",
  paused: "warn",
  draining: "warn",
  failed: "bad",
  lost: "bad",
};

/**
 * @param {string} text
 * @param {Tone} tone
 */
export const badge = (text, tone = "plain") => h("span", `badge ${tone}`, text);

/** @param {string} state a sandbox's or a host's */
export const stateBadge = (state) =>
  h("span", `badge state ${STATE_TONES[state] ?? "plain"}`, state);

/** @param {string} time */
export const timeAgo = (time) =>
  h("time", { datetime: time, title: new Date(time).toLocaleString() }, ago(time));

/**
 * A link to a sandbox's page.
 * @param {string} id
 * @param {Child} label
 */
export const sandboxLink = (id, label) =>
  h("a", { href: `#/sandboxes/${encodeURIComponent(id)}` }, label);

/**
 * One of the daemon's messages, with what it quotes in backticks as code.
 * @param {string} text
 */
export const message = (text) =>
  text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : lines(part)));

/** @param {unknown} error */
export function errorNotice(error) {
  const text = error instanceof Error ? error.message : String(error);
  return h("p", { class: "notice bad", role: "alert" }, message(text));
}

/**
 * What stands in place of an empty list.
 * @param {string} title
 * @param {...Child} help
 */
export const empty = (title, ...help) => h("div", "empty", h("h2", {}, title), help);

export const loading = (text = "Loading…") => h("p", { class: "loading", role: "status" }, text);

/**
 * @param {string} title
 * @param {string} summary
 * @param {...Child} actions
 */
export const heading = (title, summary, ...actions) =>
  h(
    "header",
    "heading",
    h("div", {}, h("h1", {}, title), h("p", "muted", summary)),
    h("div", "actions", actions),
  );

/**
 * @param {string} label
 * @param {() => unknown} click
 */
export function button(label, click, style = "") {
  // `aria-disabled` in place of `disabled`, which would drop the focus.
  /** @type {HTMLButtonElement} */
  const element = h(
    "button",
    { type: "button", class: style, click: () => element.ariaDisabled === "true" || click() },
    label,
  );
  return element;
}

/**
 * The box that narrows a list. `/` moves the focus to it.
 * @param {string} label
 * @param {() => void} input
 */
export const searchBox = (label, input) =>
  h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    spellcheck: "false",
    input,
  });

/**
 * A control with its label.
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 */
export const field = (label, control, hint) =>
  h(
    "div",
    "field",
    h("label", {}, h("span", {}, label), control),
    hint && h("small", "muted", hint),
  );

/**
 * Pairs of a term and its value. One with no value is left out.
 * @param {Record<string, Child>} pairs
 */
export const facts = (pairs) =>
  h(
    "dl",
    "facts",
    Object.entries(pairs).map(
      ([term, value]) => !!value && h("div", {}, h("dt", {}, term), h("dd", {}, value)),
    ),
  );

/**
 * A table that can be drawn again without a loss of focus. On a narrow screen each row becomes a card.
 * @param {string[]} columns a name that starts with `#` is that of a column of numbers
 */
export function table(columns) {
  const names = columns.map((column) => column.replace(/^#/, ""));
  const kind = (/** @type {number} */ index) =>
    columns[index]?.startsWith("#") ? "numeric" : undefined;
  const body = h("tbody");
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      names.map((name, index) => h("th", { scope: "col", class: kind(index) }, name)),
    ),
  );
  const cell = (/** @type {Child | Child[]} */ content, /** @type {number} */ index) =>
    h("td", { "data-label": names[index], class: kind(index) }, h("div", {}, content));
  return {
    element: h("div", "card table", h("table", {}, head, body)),
    /** @param {{ id: string, cells: (Child | Child[])[] }[]} rows */
    draw: (rows) =>
      redraw(
        body,
        rows.map(({ id, cells }) => h("tr", { "data-id": id }, cells.map(cell))),
      ),
  };
}

/**
 * Shows a long list a page at a time, so that its length costs nothing to draw.
 * @param {number} size
 * @param {() => void} draw called when the page is turned
 */
export function pager(size, draw) {
  let [start, total] = [0, 0];
  const element = h("nav", { class: "pager", "aria-label": "Pages", hidden: true });
  const position = h("span", "muted");
  const lastStart = () => Math.max(0, Math.ceil(total / size) - 1) * size;
  const turn = (/** @type {string} */ label, /** @type {() => number} */ to) =>
    button(label, () => ((start = to()), draw()), "small");
  const back = [turn("First", () => 0), turn("Previous", () => start - size)];
  const onward = [turn("Next", () => start + size), turn("Last", lastStart)];
  fill(element, position, back, onward);
  return {
    element,
    /**
     * @template T
     * @param {T[]} items
     * @param {number} added how many have come in at the front; a later page then stays as it is
     */
    cut(items, added = 0) {
      total = items.length;
      start = start > 0 ? Math.max(0, start + added) : 0;
      if (start >= total) start = lastStart();
      const end = Math.min(start + size, total);
      element.hidden = start === 0 && end === total;
      fill(position, `${number(start + 1)}–${number(end)} of ${number(total)}`);
      back.forEach((it) => (it.ariaDisabled = String(start === 0)));
      onward.forEach((it) => (it.ariaDisabled = String(end === total)));
      return items.slice(start, end);
    },
    rewind: () => void (start = 0),
  };
}
