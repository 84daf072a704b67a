// One event of the trace, as a row.

import { actionButton } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { bytes, clock, number, target, words } from "../lib/format.js";
import { badge } from "../lib/widgets.js";
import { showRemedy } from "./remedy.js";

/** @import { SandboxView, TraceEvent } from '../lib/types.js' */

/** @param {TraceEvent} event */
function remarks(event) {
  const isAllowed = event.verdict === "allow";
  return [
    event.reason && words(event.reason),
    event.subject,
    event.bytes_in && `${bytes(event.bytes_in)} in`,
    isAllowed && event.bytes_out && `${bytes(event.bytes_out)} out`,
    event.secret && `secret ${event.secret} injected`,
    event.masked_bytes && `${bytes(event.masked_bytes)} masked`,
    event.rule,
    event.count > 1 && `${number(event.count)} times`,
    event.count === 0 && "continued",
    event.attribution === "time" && "attributed by time",
    isAllowed && event.kind === "connect" && "not inspected",
  ].filter(Boolean);
}

/**
 * @param {SandboxView} view
 * @param {TraceEvent} event
 */
export function eventRow(view, event) {
  const time = h(
    "time",
    { class: "muted", datetime: event.time, title: event.time },
    clock(event.time),
  );
  if (!event.verdict) {
    const what = `${event.reason === "replaced" ? "policy " : ""}${words(event.reason ?? event.kind)}`;
    const times = event.count > 1 && ` (${number(event.count)} times)`;
    return h(
      "li",
      { "data-id": event.seq },
      time,
      h("div", "what", h("strong", {}, what), times, " ", h("span", "muted", event.detail)),
    );
  }
  const isDenied = event.verdict === "deny";
  const attempt = `${event.kind === "dns" ? "DNS" : (event.method ?? "")} ${target(event)}`.trim();
  const verdict = isDenied
    ? badge("denied", "bad")
    : badge(
        String(event.status ?? "allowed"),
        event.reason || (event.status ?? 0) >= 400 ? "warn" : "good",
      );
  return h(
    "li",
    { "data-id": event.seq, class: isDenied && "denial" },
    time,
    h("span", "verdict", verdict),
    h(
      "div",
      "what",
      h("code", { title: attempt }, attempt),
      h("small", { class: "muted", title: event.detail ?? undefined }, remarks(event).join(" · ")),
    ),
    isDenied &&
      view.info.state !== "deleted" &&
      actionButton("Show rule", () => showRemedy(view, event, attempt), "small"),
  );
}
