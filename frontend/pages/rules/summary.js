// A rule's definition in words.

/** @import { Definition, Rule } from "../../data/types.js" */
import { formatValue, spellOut } from "../../lib/format.js";

/** @type {Record<string, (when: Record<string, unknown>) => string>} */
const MEASURES = {
  threshold: () => "",
  change: ({ over = 1, relative }) => `: its ${relative ? "relative " : ""}change over ${over} samples`,
  ratio: ({ window = 50 }) => `: its ratio to the median of ${window} samples`,
  zscore: ({ window = 50 }) => `: its z-score over ${window} samples`,
  compare: ({ to_metric, to_role, relative }) =>
    ` ${relative ? "over" : "minus"} ${to_metric ?? `role ${to_role}`}`,
};

/** A reader's own condition. @param {Record<string, unknown>} when @returns {string} */
function condition(when) {
  const { type, metric, role, above, below, of: parts } = when;
  const lasting = Number(when.for) > 1 ? ` for ${when.for} samples` : "";
  if (Array.isArray(parts)) {
    return parts.map((part) => `(${condition(part)})`).join(type === "all" ? " and " : " or ") + lasting;
  }
  const subject = metric ?? `role ${role}`;
  if (type === "absence") return `${subject} is not logged for ${when.steps} steps`;
  if (!Object.hasOwn(MEASURES, String(type))) return settings(when);
  const limits = Object.entries({ above, below }).filter(([, limit]) => limit !== undefined);
  return `${subject}${MEASURES[String(type)](when)} is ${limits.map((pair) => pair.join(" ")).join(" or ")}${lasting}`;
}

/** @param {Record<string, unknown>} when */
const settings = (when) =>
  Object.entries(when)
    .map(([key, value]) => (key === "type" ? value : `${spellOut(key)} ${formatValue(value)}`))
    .join(", ");

/** What a built-in rule has had tuned, or the whole condition of another. @param {Rule} rule */
export function conditionOf({ builtin, definition: { when = {} }, defaults }) {
  if (!builtin) return condition(when);
  const tuned = Object.entries(when).filter(
    ([key, value]) => key !== "type" && formatValue(value) !== formatValue(defaults[key]),
  );
  return settings(Object.fromEntries(tuned));
}

/** Empty if it is for every run. @param {Definition} definition */
export function scopeOf({ scope }) {
  const { project = [], tag = [], config = {} } = scope ?? {};
  /** @param {string} what @param {unknown} names */
  const anyOf = (what, names) => ([names].flat().length ? [`${what} ${[names].flat().join(" or ")}`] : []);
  const values = Object.entries(/** @type {object} */ (config)).map(
    ([key, value]) => `${key}=${formatValue(value)}`,
  );
  return [...anyOf("project", project), ...anyOf("tag", tag), ...values].join(", ");
}

/** Whether its condition is the reader's own, and not a built-in one, which judges its own severity. @param {Definition} definition */
export const isComparison = ({ when }) =>
  [...Object.keys(MEASURES), "absence", "all", "any"].includes(String(when?.type));
