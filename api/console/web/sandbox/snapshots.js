// A sandbox's snapshots and forks, and all their relatives, as a tree.

import { list } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { bytes, nameOf } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { badge, button, loading, sandboxLink, stateBadge, timeAgo } from "../lib/widgets.js";
import { askToFork, askToForkSnapshot, askToRollBack } from "./actions.js";
import { family } from "./family.js";

/** @import { Sandbox, SandboxView, Snapshot } from '../lib/types.js' */
/** @import { Member } from './family.js' */

/**
 * @param {SandboxView} view
 * @param {Snapshot} snapshot
 */
function snapshotRow(view, snapshot) {
  const { info } = view;
  const canRollBack = info.state !== "deleted" && snapshot.key === info.key;
  const size = bytes(snapshot.memory_bytes + snapshot.disk_bytes);
  return [
    h("strong", {}, nameOf(snapshot)),
    info.snapshot === snapshot.id && badge("current base"),
    snapshot.tainted && badge("tainted", "warn"),
    h(
      "span",
      "muted",
      snapshot.kind === "disk" ? "disk snapshot" : "snapshot",
      ` · ${size} · `,
      timeAgo(snapshot.created_at),
    ),
    h(
      "div",
      "actions",
      button("Fork", () => askToForkSnapshot(view, snapshot), "small"),
      canRollBack && button("Roll back", () => askToRollBack(view, snapshot), "small"),
    ),
  ];
}

/**
 * @param {SandboxView} view
 * @param {Sandbox} sandbox
 */
function sandboxRow(view, sandbox) {
  const isShown = sandbox.id === view.info.id;
  const canFork = isShown && sandbox.state !== "deleted" && sandbox.state !== "failed";
  return [
    h("strong", {}, isShown ? nameOf(sandbox) : sandboxLink(sandbox.id, nameOf(sandbox))),
    stateBadge(sandbox.state),
    h(
      "span",
      "muted",
      isShown ? "this sandbox" : sandbox.parent ? "fork" : "sandbox",
      " · ",
      timeAgo(sandbox.created_at),
    ),
    canFork &&
      h(
        "div",
        "actions",
        button("Fork", () => askToFork(view), "small"),
      ),
  ];
}

/**
 * @param {SandboxView} view
 * @param {Member} member
 * @returns {HTMLElement}
 */
function branch(view, { id, sandbox, snapshot, children }) {
  const gone = [h("strong", {}, sandboxLink(id, id)), stateBadge("deleted")];
  const row = snapshot ? snapshotRow(view, snapshot) : sandbox ? sandboxRow(view, sandbox) : gone;
  const kind = snapshot ? "snapshot" : id === view.info.id ? "machine shown" : "machine";
  const below =
    children.length > 0 &&
    h(
      "ul",
      {},
      children.map((child) => branch(view, child)),
    );
  return h("li", {}, h("div", { class: `member ${kind}`, "data-id": id }, row), below);
}

/**
 * @param {AbortSignal} signal
 * @param {SandboxView} view
 */
export function snapshotsTab(signal, view) {
  const content = h("div", "stack", loading());
  const live = poll(signal, 2000, async () => {
    /** @type {[Sandbox[], Snapshot[]]} */
    const [sandboxes, snapshots] = await Promise.all([
      list("/sandboxes", signal),
      list("/snapshots", signal),
    ]);
    const root = family(
      view.info.id,
      [...sandboxes.filter((it) => it.id !== view.info.id), view.info],
      snapshots,
    );
    const hint =
      "No snapshots or forks yet. A snapshot saves this sandbox so that you can roll it back. A fork is a running copy.";
    redraw(
      content,
      h("ul", "card tree", branch(view, root)),
      root.children.length === 0 && h("p", "muted", hint),
    );
  });
  return h("div", "stack", live.problem, content);
}
