// Text that may run to many lines, such as an error with its traceback.

import { h } from "../../lib/dom.js";

/** The first line, which unfolds to the rest as it was printed. @param {string} text */
export function longText(text) {
  const [first, ...rest] = text.trim().split("\n");
  if (!rest.length) return h("p", {}, first);
  const printed = h("pre", { tabindex: 0 }, rest.join("\n").replace(/^\n+/, ""));
  return h("details", { class: "long-text" }, h("summary", {}, first), printed);
}
