// A sandbox's trace in memory, with each command's events gathered under it.

import { get, list, route } from "../lib/api.js";
import { target, words } from "../lib/format.js";

/** @import { TraceEvent } from '../lib/types.js' */

/**
 * A command with its events, or one event that belongs to no command.
 * @typedef {object} Entry
 * @property {TraceEvent} first
 * @property {TraceEvent} [start]
 * @property {TraceEvent} [end]
 * @property {TraceEvent[]} events all but the start and the end
 * @property {number} denied
 */

/** The daemon folds a trace at 100,000 events. A copy that has grown well past that is read anew. */
const MAX_EVENTS = 150_000;
/** Past this many of a command's denials, the daemon raises the counts of events that it has sent before. */
const UNFOLDED_DENIALS = 100;
/** How far back the start of a request is looked for. */
const MAX_LOOK_BACK = 64;
const ENDINGS = ["exited", "timed_out", "lost"];

/** @type {WeakMap<TraceEvent, string>} */
const searchable = new WeakMap();

/**
 * @param {TraceEvent} event
 * @param {string} wanted in lower case
 */
export function matches(event, wanted) {
  let text = searchable.get(event);
  if (text === undefined) {
    const { method, status, reason, detail, subject, rule, tool_call_id, command_id } = event;
    const fields = [
      method,
      event.host && target(event),
      status,
      reason,
      words(reason ?? ""),
      detail,
      subject,
      rule,
      tool_call_id,
      command_id,
    ];
    searchable.set(event, (text = fields.join(" ").toLowerCase()));
  }
  return text.includes(wanted);
}

/** @param {TraceEvent[]} events */
const countDenied = (events) =>
  events.reduce((sum, it) => sum + (it.verdict === "deny" ? it.count : 0), 0);

/**
 * A request that outlasts its command, or many seconds, is traced twice. The second event has its outcome
 * and a count of 0. This merges that into the first, and says whether it has.
 * @param {TraceEvent[]} events
 * @param {TraceEvent} outcome
 */
function complete(events, outcome) {
  if (outcome.count > 0 || outcome.verdict !== "allow") return false;
  const recent = events.slice(-MAX_LOOK_BACK);
  const alike = recent.filter(
    (it) =>
      it.verdict === "allow" && it.method === outcome.method && target(it) === target(outcome),
  );
  const first = alike.find((it) => !it.status && !it.reason) ?? alike.at(-1);
  if (!first) return false;
  const sum = (/** @type {'bytes_in' | 'bytes_out' | 'masked_bytes'} */ field) =>
    (first[field] ?? 0) + (outcome[field] ?? 0);
  const { seq, time, count } = first;
  const totals = {
    bytes_in: sum("bytes_in"),
    bytes_out: sum("bytes_out"),
    masked_bytes: sum("masked_bytes"),
  };
  Object.assign(first, outcome, { seq, time, count, ...totals });
  searchable.delete(first);
  return true;
}

export class Trace {
  /** @type {Entry[]} oldest first */
  entries = [];
  size = 0;
  #lastSeq = 0;
  /** @type {Map<string, Entry>} */
  #commands = new Map();
  /** @type {Set<Entry>} commands whose counts may have risen since they were read */
  #stale = new Set();
  #route;

  /** @param {string} sandboxRoute */
  constructor(sandboxRoute) {
    this.#route = `${sandboxRoute}/trace`;
  }

  /**
   * Reads what is new, and says whether there was anything.
   * @param {AbortSignal} signal
   * @param {() => void} progress called between pages
   */
  async catchUp(signal, progress) {
    if (this.size > MAX_EVENTS)
      [this.entries, this.size, this.#lastSeq, this.#commands] = [[], 0, 0, new Map()];
    const before = this.#lastSeq;
    for (;;) {
      /** @type {{ items: TraceEvent[], next: string | null }} */
      const page = await get(`${this.#route}?after=${this.#lastSeq}`, signal);
      page.items.forEach((event) => this.#add(event));
      if (!page.next) break;
      progress();
    }
    for (const entry of before > 0 ? this.#stale : []) await this.#recount(entry, signal);
    this.#stale.clear();
    return this.#lastSeq > before;
  }

  /** @param {TraceEvent} event */
  #add(event) {
    this.#lastSeq = event.seq;
    this.size += 1;
    let entry = event.command_id ? this.#commands.get(event.command_id) : undefined;
    if (!entry) {
      entry = { first: event, events: [], denied: 0 };
      this.entries.push(entry);
      if (event.command_id) this.#commands.set(event.command_id, entry);
    }
    const step = event.command_id && event.kind === "command" ? (event.reason ?? "") : "";
    if (step === "started") entry.start = event;
    else if (ENDINGS.includes(step)) entry.end = event;
    else if (!complete(entry.events, event)) entry.events.push(event);
    entry.denied += countDenied([event]);
    if (entry.end === event && entry.denied >= UNFOLDED_DENIALS) this.#stale.add(entry);
  }

  /**
   * @param {Entry} entry
   * @param {AbortSignal} signal
   */
  async #recount(entry, signal) {
    /** @type {TraceEvent[]} */
    const denials = await list(
      this.#route + route`?verdict=deny&command_id=${entry.first.command_id ?? ""}`,
      signal,
    );
    const fresh = new Map(denials.map((event) => [event.seq, event]));
    entry.events = entry.events.map((event) => fresh.get(event.seq) ?? event);
    entry.denied = countDenied(entry.events);
  }
}
