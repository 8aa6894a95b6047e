// Brief messages about an action's result.

import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {string} message @param {"ok" | "critical"} [kind] */
export function toast(message, kind = "ok") {
  const element = h("div", { class: `toast ${kind}` }, icon(kind), message);
  toasts.append(element);
  setTimeout(() => element.remove(), kind === "ok" ? 3500 : 9000);
}
