// The inbox of requests that wait for an approval. The guest wrote all that a card shows of a request.

import { get, isNotFound, list, route, send } from "../lib/api.js";
import { actionButton, toast } from "../lib/dialog.js";
import { fill, h, lines } from "../lib/dom.js";
import { duration, nameOf, secondsUntil, target } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { isOperator } from "../lib/session.js";
import { badge, empty, facts, heading, loading, pager, sandboxLink } from "../lib/widgets.js";

/** @import { Approval, Sandbox } from '../lib/types.js' */

const PAGE_SIZE = 20;
/** A guest can time a request to slide under the pointer. A card that moves takes no click for this long. */
const SETTLE_MILLISECONDS = 700;

/**
 * @param {Approval} approval
 * @param {() => void} answered
 */
function answerButtons({ id, host, port }, answered) {
  const answer = (/** @type {string} */ decision, /** @type {string} */ scope) => async () => {
    await send("POST", route`/approvals/${id}`, { body: { decision, scope } }).finally(answered);
    toast(
      `${decision === "allow" ? "Allowed" : "Denied"} ${scope === "host" ? "all requests" : "one request"} to ${host}:${port}`,
    );
  };
  return [
    actionButton("Allow once", answer("allow", "once"), "primary"),
    actionButton("Deny", answer("deny", "once")),
    actionButton("Always allow this host", answer("allow", "host"), "quiet"),
    actionButton("Never allow this host", answer("deny", "host"), "quiet"),
  ];
}

/**
 * @param {Approval} approval
 * @param {Sandbox | null} sandbox null if this key only answers for it, and so cannot see it
 * @param {() => void} answered
 */
function card(approval, sandbox, answered) {
  const { method, query, headers, body } = approval;
  const countdown = h("span", "muted countdown");
  const part = (/** @type {string} */ title, /** @type {Node[]} */ text) =>
    h("section", {}, h("h3", {}, title), h("pre", { tabindex: 0 }, text));
  const element = h(
    "article",
    "card approval",
    h(
      "header",
      {},
      h("h2", {}, `${approval.host}:${approval.port}`),
      approval.tainted && badge("tainted", "warn"),
      countdown,
    ),
    h(
      "pre",
      { class: "request", tabindex: 0 },
      h("strong", {}, method ?? "Connection"),
      " ",
      target(approval),
      query ? `?${query}` : null,
    ),
    facts({
      Sandbox: sandbox ? sandboxLink(sandbox.id, nameOf(sandbox)) : approval.sandbox_id,
      "Tool call": approval.tool_call_id,
      Rule: approval.rule,
    }),
    h(
      "div",
      "parts",
      headers.length > 0 &&
        part(
          "Headers",
          headers.map((it) => h("div", {}, it)),
        ),
      !!body && part("Body", [lines(body)]),
    ),
    approval.body_truncated &&
      h(
        "p",
        "notice warn",
        "The body goes on past what is shown. Allowing it sends the rest unseen.",
      ),
    !method && h("p", "notice warn", "The gateway cannot see what this connection will carry."),
    sandbox && !isOperator()
      ? h(
          "p",
          "muted",
          "A key cannot answer for its own sandboxes. The operator can, or a key that approves for this one.",
        )
      : h("footer", "actions", answerButtons(approval, answered)),
  );
  const tick = () =>
    fill(
      countdown,
      `denied in ${duration(Math.max(1, Math.ceil(secondsUntil(approval.expires_at))))}`,
    );
  let settling = 0;
  const holdClicks = () => {
    const buttons = element.querySelectorAll("button");
    buttons.forEach((it) => (it.ariaDisabled = "true"));
    clearTimeout(settling);
    settling = setTimeout(
      () => buttons.forEach((it) => (it.ariaDisabled = null)),
      SETTLE_MILLISECONDS,
    );
  };
  return { element, tick, holdClicks };
}

/** @param {AbortSignal} signal */
export function approvalsPage(signal) {
  /** @type {Map<string, ReturnType<typeof card>>} */
  let cards = new Map();
  const [content, pages] = [h("div", "stack", loading()), pager(PAGE_SIZE, () => live.refresh())];
  const none = empty(
    "Nothing waits for an approval",
    h("p", {}, "A policy rule with ask = true holds each request here until you allow or deny it."),
    h("pre", "example", "caisson create --name job --ask"),
  );
  const newCard = async (/** @type {Approval} */ approval) => {
    /** @type {Promise<Sandbox>} */
    const sandbox = get(route`/sandboxes/${approval.sandbox_id}`, signal);
    return card(
      approval,
      await sandbox.catch((error) => (isNotFound(error) ? null : Promise.reject(error))),
      live.refresh,
    );
  };

  const live = poll(signal, 1000, async () => {
    /** @type {Approval[]} */
    const waiting = pages.cut(await list("/approvals", signal));
    const before = [...cards.keys()];
    cards = new Map(
      await Promise.all(
        waiting.map(
          async (it) => /** @type {const} */ ([it.id, cards.get(it.id) ?? (await newCard(it))]),
        ),
      ),
    );
    cards.forEach((it) => it.tick());
    fill(content, cards.size > 0 ? [...cards.values()].map((it) => it.element) : none);
    waiting.forEach(({ id }, index) => id === before[index] || cards.get(id)?.holdClicks());
  });
  const top = heading(
    "Approvals",
    "Requests that a policy holds until someone answers. Nothing has been sent yet.",
  );
  return h("div", "stack", top, live.problem, content, pages.element);
}
