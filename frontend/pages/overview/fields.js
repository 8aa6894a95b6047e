// A column's name, such as "config:optim.lr", "metric:reward", "max:reward" or "owner", and its values.

/** @import { Run } from "../../data/types.js" */
import { flatten } from "../../lib/collections.js";
import { h } from "../../lib/dom.js";
import { formatNumber, formatValue, humanize } from "../../lib/format.js";
import { timeAgo } from "../../ui/badges.js";

export const STATISTICS = /** @type {const} */ ({ metric: "last", min: "min", max: "max" });

/** @param {string} field @returns {{kind: string, name: string}} a run's own field has no kind */
export function parse(field) {
  const [, kind = "", name = field] = /^(config|metric|min|max):(.+)$/s.exec(field) ?? [];
  return { kind, name };
}

/** Which of a metric's figures it is, if it is one. @param {string} field */
export const statisticOf = (field) =>
  Object.entries(STATISTICS).find(([kind]) => kind === parse(field).kind)?.[1];

/** @param {string} field */
export function titleOf(field) {
  const { kind, name } = parse(field);
  return kind === "min" || kind === "max" ? `${name} (${kind})` : kind ? name : humanize(name);
}

/** Whether a first click on its heading should put the greatest first. @param {string} field */
export function leadsWithGreatest(field) {
  const { kind, name } = parse(field);
  if (kind === "metric") return !/loss|error|perplexity/i.test(name);
  return kind === "max" || ["step", "last_seen", "created", "count"].includes(field);
}

/** @param {Run} run @param {string} field */
export function cellOf(run, field) {
  const { kind, name } = parse(field);
  const statistic = statisticOf(field);
  if (statistic) {
    const value = run.summary[name]?.[statistic];
    return value == null ? missing() : figure(Number(value));
  }
  if (field === "created") return timeAgo(run.created);
  return setting(kind ? flatten(run.config).get(name) : Reflect.get(run, name));
}

/** @param {number} value */
export const figure = (value) =>
  h("span", { class: Number.isFinite(value) ? "number" : "fault", title: value }, formatNumber(value));

/** As it was written, but for a fraction with more digits than a column holds. @param {unknown} value */
export function setting(value) {
  if (value == null) return missing();
  const text = formatValue(value);
  const shown = /^-?\d*\.\d{7,}(e-?\d+)?$/.test(text) ? formatNumber(Number(text)) : text;
  return h("span", { class: "clipped", title: text }, shown);
}

export const missing = () => h("span", { class: "muted" }, "–");
