// Arranges sandboxes and snapshots as a tree. Under a sandbox are its snapshots and its forks, and under
// a snapshot the sandboxes that were started from it.

/** @import { Sandbox, Snapshot } from '../lib/types.js' */

/**
 * With neither `sandbox` nor `snapshot`, it stands for a sandbox that has been deleted.
 * @typedef {{ id: string, time: string, sandbox?: Sandbox, snapshot?: Snapshot, parent?: Member, children: Member[] }} Member
 */

/**
 * The root of the tree that holds the sandbox with this id.
 * @param {string} id
 * @param {Sandbox[]} sandboxes
 * @param {Snapshot[]} snapshots oldest first
 */
export function family(id, sandboxes, snapshots) {
  /** @type {Map<string, Member>} */
  const members = new Map();
  for (const sandbox of sandboxes)
    members.set(sandbox.id, { id: sandbox.id, time: sandbox.created_at, sandbox, children: [] });
  for (const snapshot of snapshots)
    members.set(snapshot.id, {
      id: snapshot.id,
      time: snapshot.created_at,
      snapshot,
      children: [],
    });
  const member = (/** @type {string} */ id) => {
    const found = members.get(id) ?? { id, time: "", children: [] };
    members.set(id, found);
    return found;
  };
  const attach = (/** @type {Member} */ child, /** @type {Member} */ parent) => {
    child.parent = parent;
    parent.children.push(child);
  };

  for (const snapshot of snapshots) attach(member(snapshot.id), member(snapshot.sandbox));
  for (const sandbox of sandboxes) {
    const own = member(sandbox.id);
    // `sandbox.snapshot` moves on with each snapshot, and the first of those remembers where it began.
    const firstSnapshot = own.children.find((child) => child.snapshot)?.snapshot;
    const origin = members.get((firstSnapshot ? firstSnapshot.parent : sandbox.snapshot) ?? "");
    if (sandbox.parent) attach(own, member(sandbox.parent));
    // A snapshot that is younger than the sandbox is one that it was rolled back to.
    else if (origin && origin.time < own.time) attach(own, origin);
  }
  members.forEach((it) => it.children.sort((a, b) => a.time.localeCompare(b.time)));

  // Clocks of a fleet's hosts can differ, so even that check leaves a circle possible.
  const passed = new Set([member(id)]);
  let root = member(id);
  while (root.parent && !passed.has(root.parent)) passed.add((root = root.parent));
  if (root.parent) root.parent.children = root.parent.children.filter((child) => child !== root);
  return root;
}
