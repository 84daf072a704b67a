// A sandbox's page: what it is, what can be done to it, and its tabs.

import { get, isNotFound, list, route } from "../lib/api.js";
import { fill, h, lines, redraw } from "../lib/dom.js";
import { bytes, duration, mebibytes, nameOf, secondsUntil } from "../lib/format.js";
import { ownerNames } from "../lib/owners.js";
import { poll } from "../lib/poll.js";
import { isOperator } from "../lib/session.js";
import { visible } from "../lib/text.js";
import { badge, facts, loading, sandboxLink, stateBadge, timeAgo } from "../lib/widgets.js";
import { actionButtons } from "./actions.js";
import { filesTab } from "./files.js";
import { policyTab } from "./policy.js";
import { snapshotsTab } from "./snapshots.js";
import { terminalTab } from "./terminal.js";
import { timelineTab } from "./timeline.js";

/** @import { Sandbox, SandboxView } from '../lib/types.js' */

const TABS = [
  { path: "timeline", title: "Timeline", draw: timelineTab, stays: true },
  { path: "snapshots", title: "Snapshots", draw: snapshotsTab },
  { path: "files", title: "Files", draw: filesTab },
  { path: "policy", title: "Policy", draw: policyTab },
  { path: "terminal", title: "Terminal", draw: terminalTab, stays: true },
];

/**
 * @param {AbortSignal} signal
 * @param {string} key
 * @returns {Promise<Sandbox>}
 */
async function describe(signal, key) {
  try {
    return await get(route`/sandboxes/${key}`, signal);
  } catch (error) {
    if (!isNotFound(error)) throw error;
    // Only a list describes a deleted sandbox. Its usage tells cheaply whether it is on that list.
    await get(route`/sandboxes/${key}/usage`, signal);
    /** @type {Sandbox[]} */
    const deleted = await list("/sandboxes?state=deleted", signal);
    return deleted.findLast((it) => it.id === key || it.name === key) ?? Promise.reject(error);
  }
}

/**
 * @param {SandboxView} view
 * @param {string} owner
 */
function summary(view, owner) {
  const it = view.info;
  const title = h(
    "div",
    "title",
    h("h1", {}, nameOf(it)),
    stateBadge(it.state),
    it.tainted && badge("tainted", "warn"),
  );
  const isLive = it.state !== "deleted";
  return [
    h("header", "heading", title, h("div", "actions", actionButtons(view))),
    facts({
      Id: h("code", {}, it.id),
      Owner: isOperator() && owner,
      Image: it.image,
      Host: it.host,
      Size: `${it.vcpus} vCPU · ${mebibytes(it.memory_mib)}`,
      Traffic: `${bytes(it.usage?.bytes_in ?? 0)} in · ${bytes(it.usage?.bytes_out ?? 0)} out`,
      Created: timeAgo(it.created_at),
      Expires:
        isLive &&
        it.expires_at &&
        `in ${duration(Math.max(1, Math.round(secondsUntil(it.expires_at))))}`,
      "Fork of": it.parent && sandboxLink(it.parent, h("code", {}, it.parent)),
    }),
    ...(it.error ? [h("pre", { class: "notice bad", tabindex: 0 }, lines(it.error))] : []),
    ...(it.tainted
      ? [h("p", "notice warn", `Tainted: it has read untrusted content (${it.taint_reason}).`)]
      : []),
  ];
}

/**
 * @param {AbortSignal} signal
 * @param {SandboxView} view
 */
function tabs(signal, view) {
  const links = TABS.map(({ path, title }) =>
    h("a", { href: `#/sandboxes/${view.info.id}/${path}` }, title),
  );
  const panel = h("div");
  /** @type {Map<string, HTMLElement>} */
  const kept = new Map();
  let leaving = new AbortController();
  const show = () => {
    const wanted = TABS.findIndex((tab) => tab.path === location.hash.split("/")[3]);
    const tab = TABS[Math.max(wanted, 0)];
    if (!tab) return;
    leaving.abort();
    leaving = new AbortController();
    links.forEach((link, index) => (link.ariaCurrent = TABS[index] === tab ? "page" : null));
    if (tab.stays && !kept.has(tab.path)) kept.set(tab.path, tab.draw(signal, view));
    kept.forEach((element, path) => (element.hidden = path !== tab.path));
    fill(
      panel,
      [...kept.values()],
      !tab.stays && tab.draw(AbortSignal.any([signal, leaving.signal]), view),
    );
  };
  addEventListener("hashchange", show, { signal });
  show();
  return [h("nav", { class: "tabs", "aria-label": "Sandbox" }, links), panel];
}

/**
 * @param {AbortSignal} signal
 * @param {string} key its id or its name
 */
export function sandboxPage(signal, key) {
  const [top, rest] = [h("div", "stack"), h("div", "stack", loading())];
  /** @type {SandboxView | undefined} */
  let view;
  let owner = "";
  const live = poll(signal, 1000, async () => {
    if (view?.info.state === "deleted") return;
    const info = await describe(signal, view?.info.id ?? key).finally(() => view ?? fill(rest));
    if (!view) {
      owner = (await ownerNames(signal))(info.key);
      view = { info, route: route`/sandboxes/${info.id}`, changes: 0, changed };
      fill(rest, tabs(signal, view));
    }
    view.info = info;
    document.title = `${visible(nameOf(info))} · caisson`;
    redraw(top, summary(view, owner));
  });
  function changed() {
    if (view) view.changes += 1;
    live.refresh();
  }
  return h("div", "stack", live.problem, top, rest);
}
