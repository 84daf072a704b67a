// The live list of sandboxes.

import { list, post } from "../lib/api.js";
import { openDialog } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { mebibytes, nameOf, number } from "../lib/format.js";
import { ownerNames } from "../lib/owners.js";
import { poll } from "../lib/poll.js";
import { isOperator } from "../lib/session.js";
import {
  badge,
  button,
  empty,
  field,
  heading,
  loading,
  pager,
  sandboxLink,
  searchBox,
  stateBadge,
  table,
  timeAgo,
} from "../lib/widgets.js";

/** @import { Sandbox } from '../lib/types.js' */

const STATES = ["running", "paused", "suspended", "failed", "deleted"];
const PAGE_SIZE = 50;

/** @param {Sandbox} sandbox */
const labelsOf = (sandbox) =>
  Object.entries(sandbox.labels).map(([key, value]) => `${key}=${value}`);

/**
 * @param {Sandbox} sandbox
 * @param {string} owner
 */
const cells = (sandbox, owner) => [
  [
    h("strong", {}, sandboxLink(sandbox.id, nameOf(sandbox))),
    h(
      "div",
      "labels",
      labelsOf(sandbox).map((label) => h("code", { title: label }, label)),
    ),
  ],
  [stateBadge(sandbox.state), sandbox.tainted && badge("tainted", "warn")],
  ...(isOperator() ? [owner] : []),
  sandbox.image,
  sandbox.host ?? "–",
  `${sandbox.vcpus} vCPU · ${mebibytes(sandbox.memory_mib)}`,
  number(sandbox.spent.requests),
  timeAgo(sandbox.created_at),
];

function askToCreate() {
  const [name, image, allow] = [
    h("input"),
    h("input", { value: "busybox", required: true }),
    h("input", { spellcheck: "false" }),
  ];
  const run = async () => {
    const policy = { allow: allow.value.split(/[\s,]+/).filter(Boolean) };
    /** @type {Sandbox} */
    const made = await post("/sandboxes", {
      name: name.value.trim() || null,
      image: image.value.trim(),
      policy,
    });
    location.hash = `#/sandboxes/${made.id}`;
  };
  const hosts = field(
    "Allowed hosts",
    allow,
    "Such as example.com, with spaces between. It can reach nothing else.",
  );
  openDialog("New sandbox", [field("Name", name, "Optional."), field("Image", image), hosts], {
    label: "Create",
    run,
  });
}

/** @param {AbortSignal} signal */
export function sandboxesPage(signal) {
  /** @type {{ sandbox: Sandbox, owner: string }[]} */
  let all = [];
  const rows = table([
    "Name",
    "State",
    ...(isOperator() ? ["Owner"] : []),
    "Image",
    "Host",
    "Size",
    "#Requests",
    "#Created",
  ]);
  const [content, pages] = [h("div", {}, loading()), pager(PAGE_SIZE, draw)];
  const search = searchBox("Filter sandboxes", () => (pages.rewind(), draw()));
  const options = [
    h("option", { value: "" }, "All but deleted"),
    ...STATES.map((value) => h("option", {}, value)),
  ];
  const state = h(
    "select",
    { "aria-label": "State", change: () => (pages.rewind(), live.refresh()) },
    options,
  );
  const noMatch = empty("No sandbox matches");
  const none = empty(
    "No sandboxes yet",
    h("p", {}, "Each one shows up here as soon as it is created."),
    h("pre", "example", "caisson create --name job --allow example.com"),
  );

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    const matching = all.filter(({ sandbox: it, owner }) =>
      [it.id, it.name, it.image, it.host, owner, ...labelsOf(it)].some((text) =>
        text?.toLowerCase().includes(wanted),
      ),
    );
    rows.draw(
      pages
        .cut(matching)
        .map(({ sandbox, owner }) => ({ id: sandbox.id, cells: cells(sandbox, owner) })),
    );
    fill(
      content,
      matching.length > 0 ? [rows.element, pages.element] : wanted || state.value ? noMatch : none,
    );
  }

  const live = poll(signal, 2000, async () => {
    /** @type {Promise<Sandbox[]>} */
    const sandboxes = list(state.value ? `/sandboxes?state=${state.value}` : "/sandboxes", signal);
    const [found, ownerOf] = await Promise.all([sandboxes, ownerNames(signal)]);
    all = found.reverse().map((sandbox) => ({ sandbox, owner: ownerOf(sandbox.key) }));
    draw();
  });
  const top = heading(
    "Sandboxes",
    "Each is a microVM with its own network policy.",
    button("New sandbox", askToCreate, "primary"),
  );
  return h("div", "stack", top, live.problem, h("div", "toolbar", search, state), content);
}
