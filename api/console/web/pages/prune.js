// Prunes in two steps: a dry run shows what would go, and then only that goes.

import { post } from "../lib/api.js";
import { openDialog, toast } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { bytes, counted, words } from "../lib/format.js";
import { ownerNames } from "../lib/owners.js";
import { field, pager, table } from "../lib/widgets.js";

/** @import { Pruned } from '../lib/types.js' */

const CHOICES = {
  images: "Unshared images that nothing uses",
  snapshots: "Snapshots with no name or TTL, whose sandboxes are gone",
  traces: "Traces and output of deleted sandboxes",
};
const PAGE_SIZE = 8;

/**
 * @param {object} request
 * @param {() => void} pruned
 */
async function preview(request, pruned) {
  /** @type {Pruned} */
  const plan = await post("/prune", { ...request, dry_run: true });
  const notes = plan.skipped.map((host) => h("p", "notice warn", `Skipped: ${host}`));
  if (plan.items.length === 0) return openDialog("Nothing to prune", notes);
  if (plan.truncated)
    notes.push(h("p", "notice warn", "There is more than this. Prune again afterwards."));

  const [rows, pages, ownerOf] = [
    table(["Name", "Kind", "Owner", "#Size"]),
    pager(PAGE_SIZE, draw),
    await ownerNames(),
  ];
  function draw() {
    rows.draw(
      pages.cut(plan.items).map((it) => ({
        id: it.id,
        cells: [it.name || it.id, words(it.kind), ownerOf(it.key), bytes(it.bytes)],
      })),
    );
  }
  draw();
  const run = async () => {
    /** @type {Pruned} */
    const done = await post("/prune", { ...request, only: plan.items.map((item) => item.id) });
    toast(`Freed ${bytes(done.bytes)}`);
    pruned();
  };
  const title = `Delete ${counted(plan.items.length, "item")} to free ${bytes(plan.bytes)}?`;
  openDialog(title, [rows.element, pages.element, ...notes], {
    label: "Delete",
    run,
    isDangerous: true,
  });
}

/** @param {() => void} pruned */
export function askToPrune(pruned) {
  const boxes = Object.entries(CHOICES).map(([name, label]) => ({
    name,
    label,
    box: h("input", { type: "checkbox" }),
  }));
  const days = h("input", { type: "number", min: 0, value: 0, required: true });
  const run = () => {
    const chosen = Object.fromEntries(boxes.map(({ name, box }) => [name, box.checked]));
    return preview(
      {
        ...chosen,
        ...(days.valueAsNumber > 0 && { older_than_seconds: days.valueAsNumber * 86400 }),
      },
      pruned,
    );
  };
  const content = [
    h(
      "p",
      {},
      "Caches always go. Choose what else may, of every key. You see the list before anything is deleted.",
    ),
    ...boxes.map(({ label, box }) => h("label", "check", box, label)),
    field("Older than, in days", days),
  ];
  openDialog("Prune", content, { label: "Preview", run });
}
