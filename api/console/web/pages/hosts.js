// The live list of hosts. Only the operator sees it.

import { list, post, route } from "../lib/api.js";
import { actionButton, openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { mebibytes, number } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { button, heading, stateBadge, table } from "../lib/widgets.js";

/** @import { Host } from '../lib/types.js' */

/** @param {Host} host */
function drainButton({ name, state }) {
  if (state === "draining")
    return actionButton("Undrain", () => post(route`/hosts/${name}/undrain`), "small");
  const effect = h(
    "p",
    {},
    "It takes no new sandboxes, and moves those that it has to other hosts.",
  );
  const ask = () =>
    openDialog(`Drain ${name}?`, [effect], {
      label: "Drain",
      run: () => post(route`/hosts/${name}/drain`),
    });
  return state === "ready" && button("Drain", ask, "small");
}

/** @param {AbortSignal} signal */
export function hostsPage(signal) {
  const rows = table(["Host", "State", "Version", "#Sandboxes", "#Free memory", "#"]);
  const live = poll(signal, 2000, async () => {
    /** @type {Host[]} */
    const hosts = await list("/hosts", signal);
    const cells = (/** @type {Host} */ host) => [
      h("strong", {}, host.name),
      stateBadge(host.state),
      host.version,
      number(host.sandboxes),
      mebibytes(host.free_memory_mib),
      (hosts.length > 1 || host.state === "draining") && drainButton(host),
    ];
    rows.draw(hosts.map((host) => ({ id: host.name, cells: cells(host) })));
  });
  return h(
    "div",
    "stack",
    heading("Hosts", "The machines that run sandboxes."),
    live.problem,
    rows.element,
  );
}
