// Text with what was searched for picked out.

import { h } from "../lib/dom.js";

const MOST_MARKS = 200;

/** @param {string} search */
const patternOf = (search) => new RegExp(`(${search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");

/** @param {string} text @param {string} search */
export function marked(text, search) {
  if (!search) return [text];
  const parts = text.split(patternOf(search));
  const shown = parts.slice(0, 2 * MOST_MARKS).map((part, i) => (i % 2 ? h("mark", {}, part) : part));
  return [...shown, parts.slice(2 * MOST_MARKS).join("")];
}

/** The start of a text or, if the first match lies further on, the stretch around that. @param {string} text @param {string} search @param {number} length */
export function excerpt(text, search, length) {
  const match = search ? text.search(patternOf(search)) : 0;
  const start = match > length / 4 ? match - 30 : 0;
  const end = start + length;
  return marked(`${start ? "… " : ""}${text.slice(start, end)}${end < text.length ? " …" : ""}`, search);
}
