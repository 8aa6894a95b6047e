// The rule form's fields. Each reads one key of the draft definition and writes it back.

/** @import { Definition, Rule } from "../../data/types.js" */
/** @import { Choice } from "../../ui/controls.js" */
import { h } from "../../lib/dom.js";
import { formatValue, humanize } from "../../lib/format.js";
import { checkbox, field, select } from "../../ui/controls.js";
import { splitList } from "../../ui/dialog.js";
import { generalOf, scopeOf } from "../../ui/rule-words.js";

/** The conditions that the form can build. `all` and `any` are written as JSON. @type {Record<string, {label: string, keys: string[], hint: string}>} */
const CONDITIONS = {
  threshold: {
    label: "Value passes a limit",
    keys: ["above", "below", "for"],
    hint: "The limits apply to the value itself.",
  },
  change: {
    label: "Value changes",
    keys: ["above", "below", "over", "for", "relative"],
    hint: "The limits apply to the latest value minus an earlier one, or to that change as a share.",
  },
  ratio: {
    label: "Multiple of its baseline",
    keys: ["above", "below", "window", "for"],
    hint: "The limits apply to the value divided by its recent median.",
  },
  zscore: {
    label: "Deviations from its baseline",
    keys: ["above", "below", "window", "for"],
    hint: "The limits are in standard deviations from its recent mean.",
  },
  compare: {
    label: "Against another metric",
    keys: ["to_metric", "above", "below", "for", "relative"],
    hint: "The limits apply to the value minus the other metric, or divided by it if relative.",
  },
  absence: {
    label: "Stops being logged",
    keys: ["steps"],
    hint: "Fires once the run has gone on for this many steps without it.",
  },
};
/** @type {Record<string, string>} */
const LABELS = {
  for: "For (samples)",
  over: "Over (samples)",
  window: "Baseline (samples)",
  to_metric: "Other metric",
};
/** @type {Record<string, unknown>} */
const DEFAULTS = { for: 1, over: 1, window: 50, relative: false, to_metric: "" };

/** Whether the form has a field for every part of the condition. @param {Definition} draft @param {Rule | undefined} rule */
export const fitsForm = ({ when }, rule) =>
  !!rule?.builtin || (Object.hasOwn(CONDITIONS, String(when?.type)) && !when?.to_role);

/** @param {Definition} draft @param {Rule | undefined} rule */
export const isOn = (draft, rule) =>
  Boolean(draft.enabled ?? (rule?.builtin ? rule.enabled_elsewhere : rule?.enabled) ?? true);

/** Whether enough is filled in to be worth trying. @param {Definition} draft @param {Rule | undefined} rule */
export function isComplete(draft, rule) {
  if (rule?.builtin || !fitsForm(draft, rule)) return true;
  const { type, metric, role, above, below, steps, to_metric } = draft.when ?? {};
  return !!(metric || role) && (above ?? below ?? steps) !== undefined && (type !== "compare" || !!to_metric);
}

/**
 * @param {Definition} draft changed in place
 * @param {{rule: Rule | undefined, roles: Record<string, string>, metrics: string[], onEdit: () => void}} context
 */
export function ruleFields(draft, { rule, roles, metrics, onEdit }) {
  /** An empty field leaves its key out. @param {"when" | "scope" | null} section @param {string} key @param {unknown} value */
  function set(section, key, value) {
    const target = section ? { ...draft[section] } : draft;
    if (value === "" || value === undefined || Number.isNaN(value)) delete target[key];
    else target[key] = value;
    if (section) draft[section] = Object.keys(target).length ? target : undefined;
    onEdit();
  }

  /** The field suits the type of the key's default. @param {string} key @param {unknown} fallback */
  function parameter(key, fallback) {
    const value = draft.when?.[key];
    const label = LABELS[key] ?? humanize(key);
    if (typeof fallback === "boolean")
      return checkbox(label, Boolean(value ?? fallback), (on) => set("when", key, on));
    const isText = typeof fallback === "string";
    const input = h("input", {
      ...(isText ? { list: "metric-names" } : { type: "number", step: "any" }),
      "data-key": key,
      name: key,
      value: value === undefined ? "" : formatValue(value),
      placeholder: fallback != null && formatValue(fallback),
      oninput: ({ target }) => set("when", key, isText ? target.value : target.valueAsNumber),
    });
    return field(label, input);
  }

  /** @param {string} label @param {string} key @param {Choice[]} choices */
  const choice = (label, key, choices) =>
    field(
      label,
      select(choices, String(draft[key] ?? ""), {
        name: key,
        onchange: ({ target }) => set(null, key, target.value),
      }),
    );

  /** @param {string} label @param {string} key @param {string} placeholder */
  function scope(label, key, placeholder) {
    const value = [draft.scope?.[key] ?? []].flat().join(", ");
    /** @param {{target: HTMLInputElement}} event */
    const oninput = ({ target }) => set("scope", key, target.value.trim() && splitList(target.value));
    return field(label, h("input", { name: key, value, placeholder, oninput }));
  }

  function condition() {
    const { type, metric, role } = draft.when ?? {};
    const { keys, hint } = CONDITIONS[String(type)];
    /** @param {{target: HTMLSelectElement}} event */
    function changeType({ target }) {
      const kept = ["metric", "role", ...CONDITIONS[target.value].keys];
      draft.when = Object.fromEntries(Object.entries(draft.when ?? {}).filter(([key]) => kept.includes(key)));
      set("when", "type", target.value);
    }
    /** @param {string} key @returns {(event: {target: HTMLInputElement}) => void} */
    const watch =
      (key) =>
      ({ target }) => {
        delete draft.when?.[key === "role" ? "metric" : "role"];
        set("when", key, target.value);
      };
    const types = Object.entries(CONDITIONS).map(
      ([name, { label }]) => /** @type {Choice} */ ([name, label]),
    );
    const name = {
      name: "metric",
      value: String(metric ?? ""),
      list: "metric-names",
      placeholder: "kl, or gpu/*/power",
    };
    return [
      field("Condition", select(types, String(type), { onchange: changeType }), hint),
      fieldRow(
        field("Metric", h("input", { ...name, oninput: watch("metric") })),
        field(
          "Or role",
          select([["", "None"], ...Object.entries(roles)], String(role ?? ""), { onchange: watch("role") }),
        ),
      ),
      fieldRow(...keys.map((key) => parameter(key, DEFAULTS[key]))),
    ];
  }

  // What a scoped tuning leaves empty comes from the one for all runs.
  const inherited = rule?.builtin && scopeOf(draft) ? generalOf(rule).when : {};
  const tuning = Object.entries({ ...rule?.defaults, ...inherited }).filter(
    ([key, value]) => key !== "type" && (value === null || typeof value !== "object"),
  );
  return [
    rule?.builtin ? fieldRow(...tuning.map(([key, value]) => parameter(key, value))) : condition(),
    fieldRow(
      choice("Severity", "severity", [
        ["", rule?.builtin ? "As the rule judges" : "Warning (default)"],
        ["critical", "Critical"],
        ["warning", "Warning"],
        ["info", "Info"],
      ]),
      choice("When critical", "action", [
        ["", "Only alert"],
        ["checkpoint", "Ask to checkpoint"],
        ["stop", "Ask to stop"],
      ]),
    ),
    fieldRow(scope("Projects", "project", "All"), scope("Groups", "group", "All")),
    fieldRow(scope("Run ids", "run", "All"), scope("Tags", "tag", "Any")),
    rule?.builtin &&
      h(
        "small",
        { class: "muted" },
        "A tuning for some runs is kept beside the others. Where several apply, the narrowest has the last word.",
      ),
    checkbox("On for these runs", isOn(draft, rule), (on) => set(null, "enabled", on)),
    !rule?.builtin &&
      field(
        "Description",
        h("input", {
          value: String(draft.description ?? ""),
          oninput: ({ target }) => set(null, "description", target.value),
        }),
      ),
    h(
      "datalist",
      { id: "metric-names" },
      metrics.map((value) => h("option", { value })),
    ),
  ];
}

/** @param {...Node} fields */
const fieldRow = (...fields) => h("div", { class: "field-row" }, fields);
