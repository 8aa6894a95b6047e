// The overview's table of runs.

/** @import { Run, Sparkline } from "../../data/types.js" */
/** @import { Sorting } from "./headings.js" */
import { sparkline } from "../../charts/sparkline.js";
import { runLink } from "../../lib/address.js";
import { toggled } from "../../lib/collections.js";
import { h } from "../../lib/dom.js";
import { formatCount, formatPace } from "../../lib/format.js";
import { bothEnds, healthBadge, progress, statusLabel, tag, timeAgo } from "../../ui/badges.js";
import { onsetLink } from "../../ui/incidents.js";
import { unseen } from "../../ui/layout.js";
import { cellOf, statisticOf, titleOf } from "./fields.js";
import { classOf, heading, partsOf } from "./headings.js";

const SPARKLINES = 3;
const TAGS = 3;
const CHARACTER_WIDTH = 8;
const WIDEST_COLUMN = 22;

/**
 * @typedef {object} TableState
 * @property {string[]} columns
 * @property {Map<string, Sparkline[]>} trends
 * @property {string[]} selected
 * @property {Sorting} sorting
 * @property {(ids: string[]) => void} onSelect
 */

/** @param {Run[]} runs @param {TableState} state */
export function runTable(runs, state) {
  const { columns, selected, sorting, onSelect } = state;
  const shown = runs.map((run) => run.id);
  const others = selected.filter((id) => !shown.includes(id));
  const all = shown.every((id) => selected.includes(id));
  const selectAll = h("input", {
    type: "checkbox",
    "aria-label": "Select all runs shown",
    checked: all,
    onchange: () => onSelect(all ? others : [...others, ...shown]),
  });
  const widths = columns.map((column) => widthOf(column, runs));
  const head = h(
    "tr",
    {},
    h("th", { scope: "col", class: "pick" }, selectAll, unseen("Select")),
    heading("name", sorting, { class: "name" }, "Run"),
    heading("health", sorting, { class: "health" }),
    columns.map((column, i) =>
      heading(column, sorting, { class: classOf(column), style: `--width: ${widths[i]}px` }),
    ),
    h("th", { scope: "col", class: "trends" }, "Key metrics"),
    heading("status", sorting, { class: "status" }),
    heading("step", sorting, { class: "step" }),
    heading("last_seen", sorting, { class: "seen" }),
  );
  const rows = runs.map((run) => runRow(run, state));
  const calm = runs.every((run) => run.health === "ok");
  const shape = {
    class: `runs ${calm ? "calm" : ""}`,
    style: `--chosen: ${widths.reduce((sum, width) => sum + width, 0)}px; --sparklines: ${sparklineCount(columns)}`,
  };
  return h(
    "div",
    { class: "card table-scroll", "data-key": "runs" },
    h("table", { ...shape, "aria-label": "Runs" }, h("thead", {}, head), h("tbody", {}, rows)),
  );
}

/** In pixels. A metric's does not depend on its values, so that a live table holds still. @param {string} column @param {Run[]} runs */
function widthOf(column, runs) {
  const headings = partsOf(titleOf(column)).map((part) => part.length + 2);
  const values = statisticOf(column) ? [9] : runs.map((run) => cellOf(run, column).textContent?.length ?? 0);
  return Math.round(20 + CHARACTER_WIDTH * Math.min(WIDEST_COLUMN, Math.max(...headings, ...values)));
}

/** Chosen columns take their room from the sparklines. @param {string[]} columns */
const sparklineCount = (columns) => Math.max(1, SPARKLINES - columns.length);

/** @param {Run} run @param {TableState} state */
function runRow(run, { columns, trends, selected, onSelect }) {
  const checked = selected.includes(run.id);
  const onchange = () => onSelect(toggled(selected, run.id));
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
      h("a", { class: "strong", href: runLink(run.id), "aria-label": run.name }, bothEnds(run.name)),
      h(
        "div",
        { class: "detail clipped" },
        run.project,
        run.group && ` / ${run.group}`,
        run.tags.slice(0, TAGS).map(tag),
      ),
    ),
    h("td", { class: "health" }, health(run)),
    columns.map((column) =>
      h(
        "td",
        { class: classOf(column), "data-key": column, "data-title": titleOf(column) },
        cellOf(run, column),
      ),
    ),
    h(
      "td",
      { class: "trends" },
      h("div", {}, trends.get(run.id)?.slice(0, sparklineCount(columns)).map(sparkline)),
    ),
    h("td", { class: "status" }, statusLabel(run), detail(run.host)),
    h(
      "td",
      { class: "step" },
      progress(run),
      detail(run.status === "running" && !!run.pace && formatPace(run.pace)),
    ),
    h("td", { class: "seen muted" }, timeAgo(run.last_seen)),
  );
}

/** @param {Run} run */
function health(run) {
  const { id, worst_alert: alert } = run;
  if (!alert) return healthBadge(run);
  return [
    h(
      "div",
      { class: "alert-line" },
      healthBadge(run),
      h("a", { class: "strong two-lines", href: onsetLink(id, alert), title: alert.title }, alert.title),
    ),
    h(
      "div",
      { class: "detail two-lines", title: alert.message },
      `Since step ${formatCount(alert.onset_step)}. ${alert.message}`,
    ),
  ];
}
