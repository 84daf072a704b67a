// Signs in, and shows the page that the address's fragment names.

import { signInWithCode } from "./lib/api.js";
import { showError } from "./lib/dialog.js";
import { fill } from "./lib/dom.js";
import { session } from "./lib/session.js";
import { applyTheme } from "./lib/theme.js";
import { signInPage } from "./pages/sign-in.js";
import { shell } from "./shell.js";

let signedIn = new AbortController();

/** @param {unknown} [problem] why a session ended, or did not start */
function show(problem) {
  signedIn.abort();
  signedIn = new AbortController();
  if (session()) {
    shell(signedIn.signal);
    if (problem) showError("The link did not sign you in", problem);
    return;
  }
  document.title = "Sign in · caisson";
  fill(document.body, signInPage(problem, show));
  document.querySelector("input")?.focus();
}

/** Whether the address held a code. It leaves the address before anything else happens. */
function takeCode() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code === null) return false;
  history.replaceState(null, "", location.pathname);
  signedIn.abort();
  signInWithCode(code).then(() => show(), show);
  return true;
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const isTyping =
    event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  const box = document.querySelector("input[type=search]");
  if (event.key !== "/" || isTyping || !(box instanceof HTMLElement)) return;
  event.preventDefault();
  box.focus();
}

applyTheme();
addEventListener("hashchange", takeCode);
addEventListener("keydown", focusSearch);
addEventListener("signedout", (event) => show(event instanceof CustomEvent && event.detail));
if (!takeCode()) show();
