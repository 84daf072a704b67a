// What fills each host's data folder. Only the operator sees it.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { bytes, number, words } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { button, errorNotice, heading, loading, table } from "../lib/widgets.js";
import { askToPrune } from "./prune.js";

/** @import { Disk, DiskPart, HostDisk } from '../lib/types.js' */

/** @param {DiskPart[]} parts */
function partsTable(parts) {
  const total = parts.reduce((sum, part) => sum + part.bytes, 0);
  const rows = table(["Kind", "Share", "#Count", "#Size", "#Reclaimable"]);
  const cells = (/** @type {DiskPart} */ part) => [
    h("strong", {}, words(part.kind)),
    h("meter", {
      class: "wide",
      value: part.bytes,
      max: total || 1,
      "aria-label": "Share of the total",
    }),
    number(part.count),
    bytes(part.bytes),
    part.reclaimable_bytes > 0 ? bytes(part.reclaimable_bytes) : "–",
  ];
  rows.draw(parts.map((part) => ({ id: part.kind, cells: cells(part) })));
  return rows.element;
}

/** @param {HostDisk} host */
function hostSection(host) {
  const title = h("h2", {}, host.host);
  if (host.error) return h("section", "stack", title, errorNotice(host.error));
  const summary = h(
    "p",
    "muted",
    `${bytes(host.bytes)} used in `,
    h("code", {}, host.folder),
    `, ${bytes(host.free_bytes)} free`,
  );
  const unknown = host.unknown.map((file) =>
    h("li", {}, h("code", {}, file.path), ` ${bytes(file.bytes)}`),
  );
  const strays =
    unknown.length > 0 &&
    h("details", {}, h("summary", {}, "Files that caisson does not know"), h("ul", {}, unknown));
  return h("section", "stack", h("div", {}, title, summary), partsTable(host.parts), strays);
}

/** @param {AbortSignal} signal */
export function diskPage(signal) {
  const content = h("div", "stack", loading("Measuring…"));
  const live = poll(signal, 600_000, async () => {
    /** @type {Disk} */
    const { hosts, bucket } = await get("/disk", signal);
    const title = h(
      "div",
      {},
      h("h2", {}, "The fleet’s bucket"),
      h("p", "muted", "Sizes are before compression."),
    );
    fill(
      content,
      hosts.map(hostSection),
      bucket && h("section", "stack", title, partsTable(bucket)),
    );
  });
  const actions = [
    button("Refresh", live.refresh),
    button("Prune…", () => askToPrune(live.refresh), "primary"),
  ];
  return h(
    "div",
    "stack",
    heading("Disk", "What fills the data folder.", ...actions),
    live.problem,
    content,
  );
}
