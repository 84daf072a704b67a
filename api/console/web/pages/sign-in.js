// The page of a tab that has no session.

import { signInWithToken } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { errorNotice, field } from "../lib/widgets.js";

/**
 * @param {unknown} problem why the last session ended, or a link failed
 * @param {() => void} signedIn
 */
export function signInPage(problem, signedIn) {
  const notice = h("div", {}, problem ? errorNotice(problem) : null);
  const token = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    spellcheck: "false",
  });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    signInWithToken(token.value.trim()).then(signedIn, (error) => fill(notice, errorNotice(error)));
  };
  return h(
    "main",
    "sign-in",
    h(
      "form",
      { class: "card", submit },
      h("img", { src: "console/icon.svg", alt: "" }),
      h("h1", {}, "Sign in to caisson"),
      notice,
      h("p", "muted", "Run this, and open the link that it prints."),
      h("pre", "example", "caisson ui"),
      h("p", "divider", "or"),
      field("API key", token, "The token of a key, or the operator’s. It is not stored."),
      h("button", "primary", "Sign in"),
    ),
  );
}
