// Runs gathered by the values of some keys, with each metric's mean and spread.

/** @import { Group, Spread, Value } from "../../data/table-types.js" */
/** @import { Sorting } from "./headings.js" */
import { h } from "../../lib/dom.js";
import { formatCount, formatNumber, plural } from "../../lib/format.js";
import { icon } from "../../ui/icons.js";
import { figure, missing, setting } from "./fields.js";
import { heading } from "./headings.js";

export const STANDINGS = /** @type {const} */ ({
  critical: "critical",
  warning: "warning",
  ok: "healthy",
  unjudged: "not judged",
});

/**
 * @param {Group[]} groups
 * @param {{by: string[], metrics: string[], sorting: Sorting, linkTo: (search: string) => string}} state
 */
export function groupTable(groups, { by, metrics, sorting, linkTo }) {
  const head = h(
    "tr",
    {},
    by.map((field) => heading(field, sorting, { class: "key" })),
    metrics.map((field) => heading(field, sorting, { class: "figure" })),
    heading("count", sorting, { class: "members" }, "Runs"),
    h("th", { scope: "col" }, "Health"),
  );
  const rows = groups.map(({ values, count, health, columns }) =>
    h(
      "tr",
      { "data-key": JSON.stringify(values) },
      values.map((value) => h("td", { class: "key strong" }, setting(value))),
      metrics.map((field) => h("td", { class: "figure" }, spreadOf(columns[field], count))),
      h(
        "td",
        { class: "members" },
        h(
          "a",
          { class: "nowrap", href: linkTo(by.map((field, i) => term(field, values[i])).join(" ")) },
          plural(count, "run"),
        ),
      ),
      h(
        "td",
        {},
        Object.entries(STANDINGS).map(([standing, words]) => {
          const runs = Reflect.get(health, standing);
          return (
            runs &&
            h(
              "span",
              { class: `badge ${standing}` },
              icon(/** @type {keyof typeof STANDINGS} */ (standing)),
              `${formatCount(runs)} ${words}`,
            )
          );
        }),
      ),
    ),
  );
  return h(
    "div",
    { class: "card table-scroll", "data-key": "groups" },
    h("table", { class: "groups", "aria-label": "Groups" }, h("thead", {}, head), h("tbody", {}, rows)),
  );
}

/** @param {Spread | null} spread @param {number} runs */
function spreadOf(spread, runs) {
  if (!spread) return missing();
  const { count, mean, deviation, min, max } = spread;
  return [
    figure(mean),
    deviation !== null && h("span", { class: "muted number" }, ` ± ${formatNumber(Number(deviation), 2)}`),
    count > 1 && h("div", { class: "detail number" }, `${formatNumber(min)} to ${formatNumber(max)}`),
    count < runs &&
      h("div", { class: "detail fault nowrap" }, `only ${formatCount(count)} of ${plural(runs, "run")}`),
  ];
}

/** The search that finds the runs with this value. @param {string} field @param {Value} value */
const term = (field, value) =>
  value === null ? `${quoted(field)}!=` : `${quoted(field)}=${quoted(String(value))}`;

/** @param {string} text */
const quoted = (text) => (/^[^\s=<>!"']+$/.test(text) ? text : `"${text.replaceAll('"', '""')}"`);
