// xterm.js, set up for a hostile guest and for a policy that allows no inline style.

/**
 * The part of xterm.js that is used.
 * @typedef {object} Widget
 * @property {number} rows
 * @property {number} cols
 * @property {(data: string | Uint8Array, done?: () => void) => void} write
 * @property {(listener: (keys: string) => void) => void} onData
 * @property {(listener: (size: { rows: number, cols: number }) => void) => void} onResize
 */

// The build fetches these, so they are named in a way that no type checker tries to follow.
const load = (/** @type {string} */ name) => import(`../xterm/${name}.mjs`);
const [{ Terminal }, { FitAddon }] = await Promise.all([load("xterm"), load("addon-fit")]);

/** The escape sequences with which a guest would make a link, or read or set the clipboard. */
const IGNORED_OSC = [8, 52];
const THEME = {
  background: "#0d1117",
  foreground: "#dde3ea",
  cursor: "#5eead4",
  selectionBackground: "#2f5560",
};

const createElement = document.createElement.bind(document);

function styleElement() {
  const sheet = new CSSStyleSheet();
  document.adoptedStyleSheets.push(sheet);
  return Object.defineProperty(createElement("template"), "textContent", {
    set: sheet.replaceSync.bind(sheet),
  });
}

/** @param {string} tag */
function plainElement(tag) {
  const element = createElement(tag);
  const setAttribute = element.setAttribute.bind(element);
  element.setAttribute = (name, value) =>
    name === "style" ? void (element.style.cssText = value) : setAttribute(name, value);
  return element;
}

// xterm.js makes `<style>` elements and `style` attributes, which the content security policy blocks.
// This sends both through the CSS object model. Its option `documentOverride` misses some of them.
Object.assign(document, {
  createElement: (/** @type {string} */ tag) =>
    tag === "style" ? styleElement() : plainElement(tag),
});

/**
 * @param {AbortSignal} signal
 * @param {HTMLElement} parent
 * @param {() => void} leave called for Ctrl+], since Tab goes to the shell
 * @returns {Widget}
 */
export function openWidget(signal, parent, leave) {
  const fontFamily = getComputedStyle(parent).fontFamily;
  const terminal = new Terminal({ theme: THEME, fontFamily, fontSize: 13, scrollback: 5000 });
  IGNORED_OSC.forEach((code) => terminal.parser.registerOscHandler(code, () => true));
  terminal.attachCustomKeyEventHandler((/** @type {KeyboardEvent} */ event) => {
    const isLeaving = event.ctrlKey && event.key === "]";
    if (isLeaving) leave();
    return !isLeaving;
  });
  const fitter = new FitAddon();
  terminal.loadAddon(fitter);
  terminal.open(parent);
  fitter.fit();
  terminal.focus();
  const observer = new ResizeObserver(() => parent.clientWidth > 0 && fitter.fit());
  observer.observe(parent);
  signal.addEventListener("abort", () => {
    observer.disconnect();
    terminal.dispose();
    document.adoptedStyleSheets = [];
  });
  return terminal;
}
