// The timeline: each command beside its output, requests and denials, newest first.

import { fill, h, redraw } from "../lib/dom.js";
import { counted, number } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { empty, loading, pager, searchBox } from "../lib/widgets.js";
import { commandCard } from "./command.js";
import { eventRow } from "./event.js";
import { Trace, matches } from "./trace.js";

/** @import { SandboxView, TraceEvent } from '../lib/types.js' */
/** @import { Entry } from './trace.js' */

const PAGE_SIZE = 25;
/** In a fleet, reading the trace of a sandbox that does not run makes a host load it. So that is done seldom. */
const IDLE_MILLISECONDS = 30_000;

/**
 * The events of an entry that the filters let through, or null if the entry is left out.
 * @param {Entry} entry
 * @param {string} wanted
 * @param {boolean} onlyDenied
 */
function narrow(entry, wanted, onlyDenied) {
  if (onlyDenied && entry.denied === 0) return null;
  const events = onlyDenied
    ? entry.events.filter((event) => event.verdict === "deny")
    : entry.events;
  if (!wanted || (entry.start && matches(entry.start, wanted))) return events;
  const found = events.filter((event) => matches(event, wanted));
  return found.length > 0 ? found : null;
}

/**
 * An event that belongs to no command.
 * @param {SandboxView} view
 * @param {Entry} entry
 */
const note = (view, entry) => ({
  element: h("ul", "events note", eventRow(view, entry.first)),
  update: () => {},
  close: () => {},
});

/**
 * @param {AbortSignal} signal
 * @param {SandboxView} view
 */
export function timelineTab(signal, view) {
  const trace = new Trace(view.route);
  /** @type {Map<Entry, { element: HTMLElement, update: (events: TraceEvent[]) => void, close: () => void }>} */
  let cards = new Map();
  let [shown, readAt, readState] = [0, 0, ""];
  const [content, totals] = [h("div", "timeline", loading()), h("div", "muted totals")];
  const pages = pager(PAGE_SIZE, () => (draw(), element.scrollIntoView({ block: "start" })));
  const refilter = () => (pages.rewind(), draw());
  const [search, onlyDenied] = [
    searchBox("Filter by command or URL", refilter),
    h("input", { type: "checkbox", change: refilter }),
  ];
  const noMatch = empty("Nothing matches");

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    /** @type {{ entry: Entry, events: TraceEvent[] }[]} */
    const matching = [];
    for (const entry of trace.entries) {
      const events = narrow(entry, wanted, onlyDenied.checked);
      if (events) matching.push({ entry, events });
    }
    const [old, page] = [cards, pages.cut(matching.reverse(), matching.length - shown)];
    shown = matching.length;
    const create = (/** @type {Entry} */ entry) =>
      entry.first.command_id ? commandCard(signal, view, entry) : note(view, entry);
    cards = new Map(page.map(({ entry }) => [entry, old.get(entry) ?? create(entry)]));
    old.forEach((card, entry) => cards.has(entry) || card.close());
    page.forEach(({ entry, events }) => cards.get(entry)?.update(events));
    fill(content, cards.size > 0 ? [...cards.values()].map((card) => card.element) : noMatch);
    const denied = trace.entries.reduce((sum, entry) => sum + entry.denied, 0);
    redraw(totals, h("span", {}, `${counted(trace.size, "event")} · ${number(denied)} denied`));
  }

  const live = poll(signal, 1000, async () => {
    const state = JSON.stringify([view.info, view.changes]);
    const isIdle =
      view.info.state !== "running" &&
      state === readState &&
      Date.now() - readAt < IDLE_MILLISECONDS;
    if (isIdle || element.hidden) return;
    const progress = () =>
      redraw(totals, h("span", {}, `Reading… ${counted(trace.size, "event")}`));
    if ((await trace.catchUp(signal, progress)) || !readAt) draw();
    readAt = Date.now();
    readState = state;
  });
  const toolbar = h(
    "div",
    "toolbar",
    search,
    h("label", "check", onlyDenied, "Denials only"),
    totals,
  );
  const element = h("div", "stack", toolbar, live.problem, content, pages.element);
  return element;
}
