// Small read-only pieces that several pages show.

/** @import { Run, Severity } from "../data/types.js" */
import { h } from "../lib/dom.js";
import { formatAgo, formatCount, formatTime, humanize } from "../lib/format.js";
import { icon } from "./icons.js";

/** @param {Severity | "ok"} severity @param {string} [label] */
export const severityBadge = (severity, label = severity === "ok" ? "Healthy" : humanize(severity)) =>
  h("span", { class: `badge ${severity}` }, icon(severity), label);

/** @param {Run} run */
export const statusLabel = ({ status, status_reason }) =>
  h("span", { class: `status ${status}`, title: status_reason }, icon(status), humanize(status));

/** @param {string} text */
export const tag = (text) => h("span", { class: "tag" }, text);

/** @param {number} time Unix seconds */
export const timeAgo = (time) => h("span", { class: "nowrap", title: formatTime(time) }, formatAgo(time));

/** The step reached, with a bar if the total is known. @param {Run} run */
export function progress({ step, total_steps: total }) {
  if (step === null) return h("span", { class: "muted" }, "No steps yet");
  if (!total) return h("span", { class: "number" }, formatCount(step));
  return h(
    "span",
    { class: "progress number" },
    h("span", {}, formatCount(step), h("span", { class: "muted" }, ` / ${formatCount(total)}`)),
    h("progress", { value: step, max: total, "aria-label": "Progress" }),
  );
}
