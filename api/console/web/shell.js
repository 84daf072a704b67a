// The bar at the top, and the choice of the page below it.

import { list, signOut } from "./lib/api.js";
import { actionButton, toasts } from "./lib/dialog.js";
import { fill, h } from "./lib/dom.js";
import { poll } from "./lib/poll.js";
import { isOperator, session } from "./lib/session.js";
import { themeButton } from "./lib/theme.js";
import { button, empty } from "./lib/widgets.js";
import { approvalsPage } from "./pages/approvals.js";
import { diskPage } from "./pages/disk.js";
import { hostsPage } from "./pages/hosts.js";
import { sandboxesPage } from "./pages/sandboxes.js";
import { usagePage } from "./pages/usage.js";
import { sandboxPage } from "./sandbox/page.js";

const PAGES = [
  { path: "sandboxes", title: "Sandboxes", draw: sandboxesPage },
  { path: "approvals", title: "Approvals", draw: approvalsPage },
  { path: "hosts", title: "Hosts", draw: hostsPage, needsOperator: true },
  { path: "usage", title: "Usage", draw: usagePage },
  { path: "disk", title: "Disk", draw: diskPage, needsOperator: true },
];

/**
 * The number of requests that wait for an approval.
 * @param {AbortSignal} signal
 */
function waitingCount(signal) {
  const element = h("span", { class: "count", role: "status" });
  poll(signal, 2000, async () => {
    const count = String((await list("/approvals", signal)).length || "");
    if (element.textContent !== count) fill(element, count || null);
  });
  return element;
}

/** @param {AbortSignal} signal fires when the session ends */
export function shell(signal) {
  const pages = PAGES.filter((page) => !page.needsOperator || isOperator());
  const links = pages.map(({ path, title }) =>
    h("a", { href: `#/${path}` }, title, path === "approvals" && waitingCount(signal)),
  );
  const main = h("main", { tabindex: -1 });
  const who = session()?.key_name ?? session()?.key ?? "operator";
  const bar = h(
    "header",
    "bar",
    button("Skip to content", () => main.focus(), "skip"),
    h(
      "a",
      { class: "brand", href: "#/sandboxes" },
      h("img", { src: "console/icon.svg", alt: "" }),
      "caisson",
    ),
    h("nav", { class: "tabs", "aria-label": "Main" }, links),
    h(
      "div",
      "account",
      h("span", { class: "who", title: "Signed in as" }, who),
      themeButton(),
      actionButton("Sign out", signOut, "quiet"),
    ),
  );
  fill(document.body, bar, main, toasts);

  let [shown, leaving] = ["", new AbortController()];
  const navigate = (/** @type {Event | undefined} */ event) => {
    const [, path = "sandboxes", id = ""] = location.hash.split("/");
    // A sandbox's page changes its own tabs, so that its terminal stays open.
    if (shown === `${path}/${id}`) return;
    shown = `${path}/${id}`;
    leaving.abort();
    leaving = new AbortController();
    document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
    const [page, until] = [
      pages.find((it) => it.path === path),
      AbortSignal.any([signal, leaving.signal]),
    ];
    links.forEach((link, index) => (link.ariaCurrent = pages[index] === page ? "page" : null));
    document.title = `${page?.title ?? "Not found"} · caisson`;
    if (!page)
      fill(
        main,
        empty("No such page", h("p", {}, "It does not exist, or only the operator can see it.")),
      );
    else fill(main, path === "sandboxes" && id ? sandboxPage(until, id) : page.draw(until));
    if (event) main.focus({ preventScroll: true });
    scrollTo(0, 0);
  };
  addEventListener("hashchange", navigate, { signal });
  navigate(undefined);
}
