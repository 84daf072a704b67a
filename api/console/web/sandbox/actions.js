// What can be done to a sandbox.

import { get, post, send } from "../lib/api.js";
import { actionButton, openDialog, toast } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { nameOf, number } from "../lib/format.js";
import { session } from "../lib/session.js";
import { button, field, sandboxLink } from "../lib/widgets.js";

/** @import { Sandbox, SandboxView, Snapshot } from '../lib/types.js' */

/** @param {HTMLInputElement} input */
const optional = (input) => input.value.trim() || null;

/** @param {Sandbox} sandbox */
const toastCreated = (sandbox) => toast("Created ", sandboxLink(sandbox.id, nameOf(sandbox)));

/** @param {SandboxView} view */
function askToSnapshot(view) {
  const name = h("input");
  const run = async () => {
    const kind = view.info.state === "failed" ? "disk" : "full";
    toast(`Saved ${nameOf(await post(`${view.route}/snapshots`, { name: optional(name), kind }))}`);
    view.changed();
  };
  const effect = h(
    "p",
    {},
    "Saves its state, so that you can roll back to it or start other sandboxes from it.",
  );
  openDialog(`Snapshot ${nameOf(view.info)}`, [effect, field("Name", name, "Optional.")], {
    label: "Save",
    run,
  });
}

/** @param {SandboxView} view */
export function askToFork(view) {
  const [name, count] = [
    h("input"),
    h("input", { type: "number", min: 1, max: 256, value: 1, required: true }),
  ];
  const run = async () => {
    /** @type {{ items: Sandbox[] }} */
    const { items } = await post(`${view.route}/fork`, {
      name: optional(name),
      count: count.valueAsNumber,
    });
    if (items.length === 1) items.forEach(toastCreated);
    else toast(`Created ${number(items.length)} forks`);
    view.changed();
  };
  const effect = h("p", {}, "Each copy has its files, its running processes and its policy.");
  openDialog(
    `Fork ${nameOf(view.info)}`,
    [effect, field("Name", name, "Optional."), field("Copies", count)],
    { label: "Fork", run },
  );
}

/** @param {SandboxView} view */
function askToDelete(view) {
  const effect = h(
    "p",
    {},
    "Its files and processes go for good. Its snapshots stay, and so does its timeline for a while.",
  );
  const run = () => send("DELETE", view.route).then(view.changed);
  openDialog(`Delete ${nameOf(view.info)}?`, [effect], { label: "Delete", run, isDangerous: true });
}

/**
 * @param {SandboxView} view
 * @param {Snapshot} snapshot
 */
export function askToRollBack(view, snapshot) {
  const effect = h(
    "p",
    {},
    "What it has done since its last snapshot is lost, and its running commands end. Its policy, taint and spent budget stay.",
  );
  const run = async () => {
    await post(`${view.route}/rollback`, { snapshot: snapshot.id });
    toast(`Rolled back to ${nameOf(snapshot)}`);
    view.changed();
  };
  openDialog(`Roll ${nameOf(view.info)} back to ${nameOf(snapshot)}?`, [effect], {
    label: "Roll back",
    run,
    isDangerous: true,
  });
}

/**
 * @param {SandboxView} view
 * @param {Snapshot} snapshot
 */
export function askToForkSnapshot(view, snapshot) {
  // The new sandbox is the caller's, so another owner's policy would name the caller's secrets.
  const inherits = (view.info.key ?? null) === session()?.key && view.info.state !== "deleted";
  const name = h("input");
  const run = async () => {
    const policy = inherits ? await get(`${view.route}/policy`) : null;
    toastCreated(await post("/sandboxes", { snapshot: snapshot.id, name: optional(name), policy }));
    view.changed();
  };
  const network = inherits
    ? `It gets the policy that ${nameOf(view.info)} has now.`
    : "It is yours, and has no network.";
  const effect = h("p", {}, `Starts a new sandbox from this snapshot. ${network}`);
  openDialog(`Fork from ${nameOf(snapshot)}`, [effect, field("Name", name, "Optional.")], {
    label: "Fork",
    run,
  });
}

/** @param {SandboxView} view */
export function actionButtons(view) {
  const { state } = view.info;
  if (state === "deleted") return [];
  const change = (/** @type {string} */ verb) => () =>
    post(`${view.route}/${verb}`).then(view.changed);
  return [
    button("Snapshot", () => askToSnapshot(view)),
    state !== "failed" && button("Fork", () => askToFork(view)),
    state === "running" && actionButton("Suspend", change("suspend")),
    (state === "paused" || state === "suspended") && actionButton("Resume", change("resume")),
    button("Delete", () => askToDelete(view), "risky"),
  ];
}
