// Small read-only pieces that several pages show.

/** @import { Run, Severity } from "../data/types.js" */
import { h } from "../lib/dom.js";
import { formatAgo, formatCount, formatTime, humanize } from "../lib/format.js";
import { icon } from "./icons.js";

/** The end of a long name, which is clipped last: its last words, or else its last characters. */
const NAME_TAIL = /(?<=.{8}[\s_/,-]).{10,22}$|(?<=.{14}).{9}$/su;

/** @param {Severity | "ok"} severity @param {string} [label] */
export const severityBadge = (severity, label = severity === "ok" ? "Healthy" : humanize(severity)) =>
  h("span", { class: `badge ${severity}` }, icon(severity), label);

export const UNJUDGED_MEANS =
  "No rule knows what this run's metrics mean, so only NaN and silence would be noticed. Give them roles on the run's page.";

/** "Healthy" only if rules have looked. @param {Pick<Run, "health" | "judged">} run */
export const healthBadge = ({ health, judged }) =>
  health === "ok" && !judged
    ? h("span", { class: "badge unjudged", title: UNJUDGED_MEANS }, icon("unjudged"), "No rule can judge")
    : severityBadge(health);

/** A long name gives way in its middle, since a sweep's names differ at their end. @param {string} name */
export function bothEnds(name) {
  const cut = name.search(NAME_TAIL);
  const parts = cut < 0 ? [name] : [name.slice(0, cut), name.slice(cut)];
  return h(
    "span",
    { class: "both-ends", title: name },
    parts.map((part) => h("span", {}, part)),
  );
}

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
