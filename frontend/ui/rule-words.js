// A rule's definition in words.

/** @import { Definition, Rule } from "../data/types.js" */
import { formatValue, spellOut } from "../lib/format.js";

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

/** @param {Definition} definition */
export const conditionOf = ({ when = {} }) => condition(when);

/** What a tuning changes, apart from whether the rule is on. @param {Definition} definition */
export function changesOf({ when, ...rest }) {
  const changed = Object.entries({ ...when, ...rest }).filter(
    ([key]) => !["type", "scope", "enabled"].includes(key),
  );
  return settings(Object.fromEntries(changed));
}

/** Empty if it is for every run, and the same for scopes that say the same. @param {Definition} definition */
export function scopeOf({ scope }) {
  const named = ["project", "group", "run", "tag"].flatMap((part) => {
    const names = [scope?.[part] ?? []].flat().toSorted();
    return names.length ? `${part} ${names.join(" or ")}` : [];
  });
  const values = Object.entries(scope?.config ?? {}).map(([key, value]) => `${key}=${formatValue(value)}`);
  return [...named, ...values.toSorted()].join(", ");
}

/** What was saved for every run, through the API. @param {Rule} rule @returns {Definition} */
export function generalOf({ tunings, saved }) {
  const own = tunings.filter(({ origin }) => origin === "api");
  return (own.length ? own.find(({ key }) => key === "all")?.definition : saved) ?? {};
}

/** Whether its condition is the reader's own, and not a built-in one, which judges its own severity. @param {Definition} definition */
export const isComparison = ({ when }) =>
  [...Object.keys(MEASURES), "absence", "all", "any"].includes(String(when?.type));
