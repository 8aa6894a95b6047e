// The overview's table of runs.

/** @import { Run, Sparkline } from "../../data/types.js" */
import { sparkline } from "../../charts/sparkline.js";
import { runLink } from "../../lib/address.js";
import { h } from "../../lib/dom.js";
import { formatCount, formatPace } from "../../lib/format.js";
import { progress, severityBadge, statusLabel, tag, timeAgo } from "../../ui/badges.js";
import { button } from "../../ui/controls.js";
import { icon } from "../../ui/icons.js";
import { onsetLink } from "../../ui/incidents.js";
import { unseen } from "../../ui/layout.js";

const SPARKLINES = 3;
const TAGS = 3;

/**
 * @typedef {object} TableState
 * @property {Map<string, Sparkline[]>} trends
 * @property {string[]} selected
 * @property {string} order
 * @property {boolean} reversed
 * @property {(ids: string[]) => void} onSelect
 * @property {(order: string) => void} onSort
 */

/** @param {Run[]} runs @param {TableState} state */
export function runTable(runs, state) {
  const { selected, order, reversed, onSelect, onSort } = state;
  /** @param {string} name @param {string} label */
  const sortable = (name, label) =>
    h(
      "th",
      {
        scope: "col",
        class: name,
        "aria-sort": name === order ? (reversed ? "descending" : "ascending") : null,
      },
      button([label, name === order && icon(reversed ? "up" : "down")], () => onSort(name), {
        class: "sort",
      }),
    );
  const all = runs.every((run) => selected.includes(run.id));
  const selectAll = h("input", {
    type: "checkbox",
    "aria-label": "Select all runs shown",
    checked: all,
    onchange: () => onSelect(all ? [] : runs.map((run) => run.id)),
  });
  const head = h(
    "tr",
    {},
    h("th", { scope: "col", class: "pick" }, selectAll, unseen("Select")),
    sortable("name", "Run"),
    sortable("health", "Health"),
    sortable("status", "Status"),
    sortable("step", "Step"),
    h("th", { scope: "col", class: "trends" }, "Key metrics"),
    sortable("seen", "Last seen"),
  );
  const rows = runs.map((run) => runRow(run, state));
  return h(
    "div",
    { class: "card", "data-key": "runs" },
    h("table", { class: "runs", "aria-label": "Runs" }, h("thead", {}, head), h("tbody", {}, rows)),
  );
}

/** @param {Run} run @param {TableState} state */
function runRow(run, { trends, selected, onSelect }) {
  const checked = selected.includes(run.id);
  const onchange = () => onSelect(checked ? selected.filter((id) => id !== run.id) : [...selected, run.id]);
  /** @param {string | number | false | null} text */
  const detail = (text) => text && h("div", { class: "detail clipped", title: text }, text);
  return h(
    "tr",
    { class: run.health, "data-key": run.id },
    h(
      "td",
      { class: "pick" },
      h("input", { type: "checkbox", "aria-label": `Select ${run.name}`, checked, onchange }),
    ),
    h(
      "td",
      { class: "name" },
      h("a", { class: "strong clipped", href: runLink(run.id), title: run.name }, run.name),
      h("div", { class: "detail clipped" }, run.project, run.tags.slice(0, TAGS).map(tag)),
    ),
    h("td", { class: "health" }, health(run)),
    h("td", { class: "status" }, statusLabel(run), detail(run.host)),
    h(
      "td",
      { class: "step" },
      progress(run),
      detail(run.status === "running" && !!run.pace && formatPace(run.pace)),
    ),
    h("td", { class: "trends" }, h("div", {}, trends.get(run.id)?.slice(0, SPARKLINES).map(sparkline))),
    h("td", { class: "seen muted" }, timeAgo(run.last_seen)),
  );
}

/** @param {Run} run */
function health({ id, health, worst_alert: alert }) {
  if (!alert || health === "ok") return severityBadge(health);
  return [
    h(
      "div",
      { class: "alert-line" },
      severityBadge(health),
      h("a", { class: "strong clipped", href: onsetLink(id, alert), title: alert.title }, alert.title),
    ),
    h(
      "div",
      { class: "detail alert-message", title: alert.message },
      `Since step ${formatCount(alert.onset_step)}. ${alert.message}`,
    ),
  ];
}
