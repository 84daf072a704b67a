// Builds the pages. Every string goes in as a text node, with its hidden characters made visible, so
// no caller has to know which text a guest wrote.

import { visible, visibleLines } from "./text.js";

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * An element. A function among its attributes listens to the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} attributes or only its class
 * @param {...(Child | Child[])} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(
    typeof attributes === "string" ? { class: attributes } : attributes,
  )) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined)
      element.setAttribute(name, visible(String(value)));
  }
  return fill(element, ...children);
}

/**
 * Replaces an element's children.
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {...(Child | Child[])} children
 */
export function fill(parent, ...children) {
  const wanted = children
    .flat()
    .filter((child) => child !== false && child !== null && child !== undefined);
  const nodes = wanted.map((child) =>
    child instanceof Node ? child : new Text(visible(String(child))),
  );
  // A node that stays is not touched, so it keeps its focus, selection and scroll position.
  const staying = new Set(nodes);
  for (const old of [...parent.childNodes]) if (!staying.has(old)) old.remove();
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
  return parent;
}

/**
 * Text of several lines, as a child.
 * @param {string} text
 */
export const lines = (text) => new Text(visibleLines(text));

/** @type {WeakMap<Element, string>} how each child of `redraw` looked when it was made */
const looks = new WeakMap();

/**
 * Like `fill`, for what is drawn again and again: a child that looks as the old one did is not replaced.
 * Equal children must have equal listeners, so give a row the `data-id` of what it acts on.
 * @param {Element} parent
 * @param {...(Element | false | null | undefined | Element[])} children
 */
export function redraw(parent, ...children) {
  const old = new Map([...parent.children].map((child) => [looks.get(child), child]));
  const reuse = (/** @type {Element} */ child) => {
    const look = child.outerHTML;
    const same = old.get(look) ?? child;
    old.delete(look);
    looks.set(same, look);
    return same;
  };
  const focused = parent.contains(document.activeElement) && document.activeElement;
  fill(
    parent,
    children.flat().map((child) => child && reuse(child)),
  );
  if (!focused || focused.isConnected) return;
  const identity = (/** @type {Element} */ it) =>
    `${it.closest("[data-id]")?.getAttribute("data-id")} ${it.textContent}`;
  const twin = [...parent.querySelectorAll("a, button")].find(
    (it) => identity(it) === identity(focused),
  );
  if (twin instanceof HTMLElement) twin.focus({ preventScroll: true });
}
