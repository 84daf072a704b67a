// Light or dark: the system's choice, unless the user has made another.

import { button } from "./widgets.js";

const ITEM = "caisson.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (system.matches ? "dark" : "light");
const theme = () => localStorage.getItem(ITEM) ?? systemTheme();

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(ITEM) ?? "";
}

export function themeButton() {
  const toggle = () => {
    const next = theme() === "dark" ? "light" : "dark";
    if (next === systemTheme()) localStorage.removeItem(ITEM);
    else localStorage.setItem(ITEM, next);
    applyTheme();
  };
  const element = button("", toggle, "quiet theme");
  element.title = element.ariaLabel = "Switch between light and dark";
  return element;
}
