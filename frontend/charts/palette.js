// Colours come from theme.css, so that charts and page agree in both themes.

/** @import { Line } from "./types.js" */
import { h } from "../lib/dom.js";

const SERIES_COLORS = 10;

/** @type {Map<string, string>} */
const resolved = new Map();
addEventListener("themechange", () => resolved.clear());

/** A CSS variable's value. @param {string} name without the dashes */
export function themeValue(name) {
  const value = resolved.get(name) ?? getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
  resolved.set(name, value);
  return value;
}

/** The look of the nth line. Once the colours run out, dashes keep lines apart. @param {number} index @returns {Pick<Line, "color" | "dash">} */
export const lineStyle = (index) => ({
  color: `series-${index % SERIES_COLORS}`,
  dash: /** @type {const} */ ([undefined, "dash", "dot"])[Math.floor(index / SERIES_COLORS) % 3],
});

/** @param {Pick<Line, "color" | "dash">} style @param {string} [shape] */
export const swatch = ({ color, dash }, shape = dash ?? "solid") =>
  h("span", { class: `swatch ${shape}`, style: `color: var(--${color})` });
