// From a denial to the narrowest change of the policy that would allow it.

import { get, send } from "../lib/api.js";
import { openDialog, toast } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { inlineToml } from "../lib/toml.js";
import { message } from "../lib/widgets.js";

/** @import { PolicyChange, SandboxView, TraceEvent } from '../lib/types.js' */

/**
 * @param {SandboxView} view
 * @param {TraceEvent} denial
 * @param {string} attempt
 */
export async function showRemedy(view, denial, attempt) {
  /** @type {{ change: PolicyChange | null }} */
  const { change } = await get(`${view.route}/policy/remedy?seq=${denial.seq}`);
  const denied = [
    h("p", {}, `Denied: ${words(denial.reason ?? "")}`),
    h("pre", "example", attempt),
  ];
  if (!change) {
    const why =
      "The policy allows it by now, a deny rule forbids it, or the program itself must change.";
    return openDialog("No rule to add", [
      ...denied,
      h("p", {}, message(denial.detail ?? "")),
      h("p", "muted", why),
    ]);
  }
  const { allow = [], grants = [], set = [] } = change;
  const rules = [
    ...allow.map((rule) => `allow = [${inlineToml(rule)}]`),
    ...grants.map((grant) => `grants = [${inlineToml(grant)}]`),
    ...set,
  ];
  const content = [
    ...denied,
    h("p", {}, "The narrowest addition to the policy that allows it:"),
    h(
      "pre",
      "example rule",
      rules.map((line) => h("div", {}, line)),
    ),
    h(
      "p",
      "notice warn",
      "The sandbox chose this request. Add the rule only if you trust where it goes.",
    ),
  ];
  const run = async () => {
    await send("PATCH", `${view.route}/policy`, { body: change });
    toast("Added to the policy");
    view.changed();
  };
  openDialog("The rule that would allow it", content, { label: "Add to policy", run });
}
