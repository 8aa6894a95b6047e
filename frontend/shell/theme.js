// Light or dark: the system's choice, until the reader makes another.

import { recall, remember } from "../lib/preferences.js";

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (systemIsDark.matches ? "dark" : "light");

systemIsDark.addEventListener("change", () => apply(recall("theme") || systemTheme()));

export function toggleTheme() {
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  // Switching back to the system's theme means following the system again.
  remember("theme", theme === systemTheme() ? "" : theme);
  apply(theme);
}

/** @param {string} theme */
function apply(theme) {
  document.documentElement.dataset.theme = theme;
  dispatchEvent(new Event("themechange"));
}
