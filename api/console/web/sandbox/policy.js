// A sandbox's policy: its rules, the daemon's warnings about them, and an editor.

import { get, post, send } from "../lib/api.js";
import { openDialog, toast } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { inlineToml } from "../lib/toml.js";
import {
  badge,
  button,
  empty,
  errorNotice,
  field,
  loading,
  message,
  pager,
  table,
} from "../lib/widgets.js";

/** @import { Finding, SandboxView } from '../lib/types.js' */
/** @typedef {string | Record<string, unknown>} Rule */
/** @typedef {{ deny?: Rule[], allow?: Rule[], grants?: Rule[], budget?: object }} Policy */

const PAGE_SIZE = 50;
const MAX_FINDINGS = 20;

/**
 * In the order in which the gateway tries them, and with the names that the timeline uses.
 * @param {Policy} policy
 */
function rulesOf(policy) {
  const each = (/** @type {'deny' | 'allow' | 'grants'} */ section) =>
    (policy[section] ?? []).map((rule, index) => {
      const { host, tool, ...rest } =
        typeof rule === "string" ? { host: rule, tool: undefined } : rule;
      const effect =
        section === "deny"
          ? badge("deny", "bad")
          : "ask" in rest && rest.ask
            ? badge("ask", "warn")
            : badge("allow", "good");
      const terms = Object.entries(rest).map(([name, value]) =>
        h("div", {}, h("code", {}, `${name} = ${inlineToml(value)}`)),
      );
      const id = `${section}[${index}]`;
      return {
        id,
        cells: [
          h("strong", {}, String(host ?? tool)),
          effect,
          terms.length > 0 ? terms : "–",
          h("code", "muted", id),
        ],
      };
    });
  return [...each("deny"), ...each("allow"), ...each("grants")];
}

/**
 * @param {SandboxView} view
 * @param {() => void} saved
 * @param {Policy} policy
 */
function edit(view, saved, policy) {
  const editor = h("textarea", { rows: 16, spellcheck: "false" });
  editor.value = JSON.stringify(policy, null, 2);
  const run = async () => {
    const body = JSON.parse(editor.value);
    if (JSON.stringify(await get(`${view.route}/policy`)) !== JSON.stringify(policy)) {
      throw new Error(
        "Someone has changed the policy meanwhile. Copy your text, and open the editor again.",
      );
    }
    await send("PUT", `${view.route}/policy`, { body });
    toast("The new policy is in force");
    view.changed();
    saved();
  };
  const hint =
    'Such as {"allow": ["example.com"], "grants": ["pip"]}. It applies at once, to open connections too.';
  openDialog("Edit the policy", [field("Policy, as JSON", editor, hint)], { label: "Save", run });
}

/** @param {Policy} policy */
async function warnings(policy) {
  /** @type {{ items: Finding[] }} */
  const { items } = await post("/policy/check", { policy });
  const shown = items
    .slice(0, MAX_FINDINGS)
    .map((it) =>
      h("p", "notice warn", it.rule && h("code", {}, `${it.rule}: `), message(it.message)),
    );
  const more =
    items.length > MAX_FINDINGS &&
    h("p", "muted", h("code", {}, "caisson policy check"), " lists the rest.");
  return items.length > 0 ? [h("h2", {}, "Warnings"), ...shown, more] : [];
}

/**
 * @param {AbortSignal} signal
 * @param {SandboxView} view
 */
export function policyTab(signal, view) {
  if (view.info.state === "deleted") return empty("Its policy went with it");
  /** @type {Policy | undefined} */
  let policy;
  const [content, findings] = [h("div", "stack", loading()), h("div", "stack")];
  const [rows, pages] = [
    table(["Host or grant", "Effect", "Conditions", "Rule"]),
    pager(PAGE_SIZE, draw),
  ];

  function draw() {
    const rules = rulesOf(policy ?? {});
    rows.draw(pages.cut(rules));
    const none = empty(
      "No network",
      h("p", {}, "The policy has no rules, so every request is denied."),
    );
    const budget =
      policy?.budget && h("p", {}, "Budget: ", h("code", {}, inlineToml(policy.budget)));
    fill(content, rules.length > 0 ? [rows.element, pages.element] : none, budget);
  }

  const live = poll(signal, 10_000, async () => {
    /** @type {Policy} */
    const now = await get(`${view.route}/policy`, signal);
    if (JSON.stringify(now) === JSON.stringify(policy)) return;
    policy = now;
    draw();
    fill(findings, await warnings(now).catch(errorNotice));
  });
  const editButton = button("Edit", () => policy && edit(view, live.refresh, policy));
  const summary = h(
    "p",
    "muted",
    "What this sandbox may reach. The first rule that matches decides, and all else is denied.",
  );
  return h(
    "div",
    "stack",
    h("div", "heading", summary, editButton),
    live.problem,
    content,
    findings,
  );
}
