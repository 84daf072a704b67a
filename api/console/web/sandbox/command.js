// One command in the timeline: its line, and then its output beside its network events.

import { fill, h, lines, redraw } from "../lib/dom.js";
import { clock, counted, duration, number, words } from "../lib/format.js";
import { badge, pager } from "../lib/widgets.js";
import { eventRow } from "./event.js";
import { outputPane } from "./output.js";

/** @import { SandboxView, TraceEvent } from '../lib/types.js' */
/** @import { Entry } from './trace.js' */

const PAGE_SIZE = 8;

/** @param {Entry} entry */
function outcome({ start, end }) {
  if (!end) return start ? [h("span", "badge state good", "running")] : [];
  const status = end.detail?.replace("status", "exit") ?? "exited";
  const result =
    end.reason === "exited"
      ? badge(status, status === "exit 0" ? "plain" : "bad")
      : badge(words(end.reason ?? ""), "warn");
  return start
    ? [result, h("span", "muted", duration((Date.parse(end.time) - Date.parse(start.time)) / 1000))]
    : [result];
}

/**
 * @param {AbortSignal} signal
 * @param {SandboxView} view
 * @param {Entry} entry
 */
export function commandCard(signal, view, entry) {
  const { first } = entry;
  const closing = new AbortController();
  const output = outputPane(
    AbortSignal.any([signal, closing.signal]),
    view,
    first.command_id ?? "",
  );
  /** @type {TraceEvent[]} */
  let events = [];
  const [status, rows, pages] = [
    h("div", "outcome"),
    h("ul", "events"),
    pager(PAGE_SIZE, () => drawEvents()),
  ];
  const [title, none] = [h("h3"), h("li", "muted none", "No requests")];

  function drawEvents() {
    redraw(
      rows,
      events.length > 0 ? pages.cut(events).map((event) => eventRow(view, event)) : none,
    );
    fill(
      title,
      "Network",
      events.length > PAGE_SIZE &&
        ` · ${counted(events.length, "event")}${entry.denied ? ", denials first" : ""}`,
    );
  }

  /** @param {TraceEvent[]} shown */
  function update(shown) {
    // Among many requests, a denial must not be left on a page that nobody turns to.
    const isDenial = (/** @type {TraceEvent} */ event) => event.verdict === "deny";
    events =
      shown.length > PAGE_SIZE && entry.denied > 0
        ? shown.filter(isDenial).concat(shown.filter((it) => !isDenial(it)))
        : shown;
    element.classList.toggle("denied", entry.denied > 0);
    redraw(
      status,
      entry.denied > 0 && badge(`${number(entry.denied)} denied`, "bad"),
      outcome(entry),
    );
    drawEvents();
  }

  const header = h(
    "header",
    {},
    h("time", { class: "muted", datetime: first.time, title: first.time }, clock(first.time)),
    first.tool_call_id &&
      h(
        "code",
        { class: "tool-call", title: `Tool call ${first.tool_call_id}` },
        first.tool_call_id,
      ),
    h("h2", {}, lines(entry.start?.detail ?? first.command_id ?? "")),
    status,
  );
  const element = h(
    "article",
    "card command",
    header,
    h("div", "panes", output, h("section", {}, title, rows, pages.element)),
  );
  return { element, update, close: () => closing.abort() };
}
