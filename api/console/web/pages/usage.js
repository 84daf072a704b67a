// What each key holds and has used. A key sees its own row alone.

import { list } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, duration, mebibytes, number } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { badge, button, heading, table } from "../lib/widgets.js";

/** @import { KeyUsage } from '../lib/types.js' */

/**
 * @param {number} used
 * @param {number | null | undefined} quota
 * @param {(amount: number) => string} write
 */
function againstQuota(used, quota, write) {
  if (quota === null || quota === undefined) return write(used);
  const meter = h("meter", {
    value: used,
    max: quota,
    high: quota * 0.9,
    optimum: 0,
    "aria-label": "Share of the quota",
  });
  return [write(used), h("span", "muted", ` of ${write(quota)}`), meter];
}

/** @param {KeyUsage} it */
const cells = (it) => [
  [h("strong", {}, it.name ?? it.key ?? "operator"), it.revoked && badge("revoked", "bad")],
  againstQuota(it.sandboxes, it.quota.sandboxes, number),
  againstQuota(it.memory_mib, it.quota.memory_mib, mebibytes),
  againstQuota(it.snapshots, it.quota.snapshots, number),
  againstQuota(it.volume_mib, it.quota.volume_mib, mebibytes),
  bytes(it.disk_bytes),
  duration(it.cpu_seconds),
  number(it.requests),
  bytes(it.bytes_in),
  bytes(it.bytes_out),
];

/** @param {AbortSignal} signal */
export function usagePage(signal) {
  const rows = table([
    "Key",
    "#Sandboxes",
    "#Memory",
    "#Snapshots",
    "#Volumes",
    "#Disk",
    "#CPU",
    "#Requests",
    "#Received",
    "#Sent",
  ]);
  const live = poll(signal, 60_000, async () => {
    /** @type {KeyUsage[]} */
    const owners = await list("/usage", signal);
    rows.draw(owners.map((it) => ({ id: it.key ?? "", cells: cells(it) })));
  });
  const top = heading(
    "Usage",
    "What each key holds now, and what its sandboxes have used.",
    button("Refresh", live.refresh),
  );
  const note = h(
    "p",
    "muted",
    "CPU and traffic include deleted sandboxes whose trace is still kept. Disk counts what no other key shares.",
  );
  return h("div", "stack", top, live.problem, rows.element, note);
}
