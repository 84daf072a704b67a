// Dialogs, and short messages on what was done.

import { fill, h } from "./dom.js";
import { button, errorNotice } from "./widgets.js";

/** @import { Child } from './dom.js' */

const TOAST_MILLISECONDS = 6000;

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {...Child} content */
export function toast(...content) {
  const message = h("p", {}, content);
  toasts.append(message);
  setTimeout(() => message.remove(), TOAST_MILLISECONDS);
}

/**
 * Opens a modal dialog. With an action, it closes when that succeeds, and else shows why it failed.
 * @param {string} title
 * @param {Child[]} content
 * @param {{ label: string, run: () => Promise<unknown>, isDangerous?: boolean }} [action]
 */
export function openDialog(title, content, action) {
  const problem = h("div");
  const cancel = button(action ? "Cancel" : "Close", () => dialog.close());
  const confirm = action && h("button", action.isDangerous ? "danger" : "primary", action.label);
  const submit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (!action || !confirm || confirm.ariaBusy) return;
    confirm.ariaBusy = "true";
    try {
      await action.run();
      dialog.close();
    } catch (error) {
      if (dialog.open) fill(problem, errorNotice(error));
      else showError(title, error);
    }
    confirm.ariaBusy = null;
  };
  const form = h(
    "form",
    { submit },
    h("h2", {}, title),
    content,
    problem,
    h("footer", "actions", cancel, confirm),
  );
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": title, close: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * @param {string} title
 * @param {unknown} error
 */
export function showError(title, error) {
  openDialog(title, [errorNotice(error)]);
}

/**
 * A button that calls the daemon at once, and is busy until it has the answer.
 * @param {string} label
 * @param {() => Promise<unknown>} run
 */
export function actionButton(label, run, style = "") {
  const click = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    await run().catch((error) => showError(label, error));
    element.ariaBusy = null;
  };
  const element = button(label, click, style);
  return element;
}
