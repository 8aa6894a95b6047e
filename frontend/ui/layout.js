// Headings, cards and tables.

/** @import { Child } from "../lib/dom.js" */
import { h } from "../lib/dom.js";

/** @param {string} title @param {Child} summary @param {...Child} actions */
export const pageHeading = (title, summary, ...actions) =>
  h(
    "div",
    { class: "page-heading" },
    h("div", {}, h("h1", {}, title), h("p", { class: "muted" }, summary)),
    h("div", { class: "actions" }, ...actions),
  );

/** @param {string} title @param {Child} actions @param {...Child} content */
export const card = (title, actions, ...content) =>
  h(
    "section",
    { class: "card", "aria-label": title },
    h("header", {}, h("h2", {}, title), h("div", { class: "actions" }, actions)),
    ...content,
  );

/** A line of explanation inside a card. @param {...Child} content */
export const note = (...content) => h("p", { class: "note" }, ...content);

/** Text for screen readers alone. @param {string} text */
export const unseen = (text) => h("span", { class: "unseen" }, text);

/** A table that scrolls sideways where it must. @param {string} label @param {Child[]} headings @param {Node[]} rows */
export function table(label, headings, rows) {
  const head = headings.map((heading) => h("th", { scope: "col" }, heading));
  return h(
    "div",
    { class: "table-scroll", tabindex: 0, role: "group", "aria-label": label },
    h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows)),
  );
}

/** A table whose cells make sense without their headings, so that on a phone its rows can wrap. @param {string} label @param {Child[]} headings @param {Node[]} rows */
export const listTable = (label, headings, rows) =>
  h("div", { class: "list-table" }, table(label, headings, rows));

/** @param {string | number} key @param {...Child} cells */
export const row = (key, ...cells) =>
  h(
    "tr",
    { "data-key": key },
    cells.map((cell) => h("td", {}, cell)),
  );
