// The table of rules, the reader's own first.

/** @import { Rule, Severity } from "../../data/types.js" */
import { rules } from "../../data/api.js";
import { describeError } from "../../data/http.js";
import { canEdit } from "../../data/session.js";
import { link } from "../../lib/address.js";
import { h } from "../../lib/dom.js";
import { formatCount, plural } from "../../lib/format.js";
import { severityBadge, tag } from "../../ui/badges.js";
import { button } from "../../ui/controls.js";
import { confirmDanger } from "../../ui/dialog.js";
import { card, listTable, note, row, unseen } from "../../ui/layout.js";
import { toast } from "../../ui/toast.js";
import { conditionOf, isComparison, scopeOf } from "./summary.js";

const HEADINGS = ["On", "Rule", "Fires when", "Severity", "Record"];
/** @type {Record<string, string>} */
const ACTIONS = { stop: "Asks the run to stop", checkpoint: "Asks for a checkpoint" };

/** @param {Rule[]} all @param {() => unknown} onChanged */
export function ruleLists(all, onChanged) {
  /** @param {string} title @param {boolean} builtin @param {string} whenEmpty */
  function list(title, builtin, whenEmpty) {
    const rows = all.filter((rule) => rule.builtin === builtin).map((rule) => ruleRow(rule, onChanged));
    const content = rows.length
      ? listTable(`List of ${title.toLowerCase()}`, [...HEADINGS, unseen("Actions")], rows)
      : note(whenEmpty);
    return card(title, null, content);
  }
  return h(
    "div",
    { class: "stack rules", "data-key": "rules" },
    list("Your rules", false, "None yet. A new rule can be tried on stored runs before it is saved."),
    list("Built-in rules", true, "None."),
  );
}

/** @param {Rule} rule @param {() => unknown} onChanged */
function ruleRow(rule, onChanged) {
  const { name, builtin, saved, error } = rule;
  const isTuned = builtin && Object.keys(saved ?? {}).some((key) => key !== "enabled");
  const verb = builtin ? "Reset" : "Delete";
  const consequence = builtin
    ? "Its tuning is dropped, and it goes back to its defaults."
    : "Its alerts on live runs end, and stay in the history. If the rules file defines it too, that definition applies again.";
  const remove = () =>
    confirmDanger(`${verb} ${name}?`, consequence, `${verb} rule`, () => rules.remove(name).then(onChanged));
  return row(
    name,
    onBox(rule, onChanged),
    h(
      "div",
      { class: "title-line" },
      h("code", { class: "strong" }, name),
      isTuned && tag("Tuned"),
      rule.origin === "file" && tag("Rules file"),
    ),
    error ? h("div", { class: "fault" }, error) : firesWhen(rule),
    consequences(rule),
    record(rule),
    canEdit() &&
      h(
        "div",
        { class: "actions" },
        (builtin ? isTuned : saved) && button(verb, remove, { "aria-label": `${verb} ${name}` }),
        h(
          "a",
          {
            class: "button",
            href: link("rules", { edit: name }),
            "aria-label": `${builtin ? "Tune" : "Edit"} ${name}`,
          },
          builtin ? "Tune" : "Edit",
        ),
      ),
  );
}

/** Ticked while the rule is on for any run, and unticking it switches it off for all. @param {Rule} rule @param {() => unknown} onChanged */
function onBox({ name, saved, definition, enabled, enabled_elsewhere }, onChanged) {
  const isOn = enabled || enabled_elsewhere;
  async function toggle() {
    if (enabled_elsewhere && scopeOf(definition)) {
      confirmDanger(
        `Switch ${name} off everywhere?`,
        `This replaces its tuning for ${scopeOf(definition)}. To switch it off only there, tune it instead.`,
        "Switch off",
        () => rules.save(name, { enabled: false }).then(onChanged),
      );
    } else {
      await rules
        .save(name, { ...saved, enabled: !isOn })
        .catch((error) => toast(describeError(error), "critical"));
    }
    onChanged();
  }
  return h("input", {
    type: "checkbox",
    "aria-label": `${name} is on`,
    checked: isOn,
    disabled: !canEdit(),
    onchange: toggle,
  });
}

/** @param {Rule} rule */
function firesWhen(rule) {
  const condition = conditionOf(rule);
  return [
    rule.description && h("div", {}, rule.description),
    condition && h("div", { class: rule.description && "detail" }, rule.builtin && "Tuned: ", condition),
    h("div", { class: "detail" }, reach(rule)),
  ];
}

/** Where it applies, if not simply everywhere. @param {Rule} rule */
function reach({ definition, enabled, enabled_elsewhere }) {
  const scope = scopeOf(definition);
  if (!scope) return "";
  if (!enabled_elsewhere) return `Only for ${scope}`;
  return enabled ? `Tuned for ${scope}; as usual elsewhere` : `Off for ${scope}; on elsewhere`;
}

/** @param {Rule} rule */
function consequences({ definition }) {
  const severity = /** @type {Severity | undefined} */ (definition.severity);
  return [
    severity || isComparison(definition)
      ? severityBadge(severity ?? "warning")
      : h("span", { class: "muted nowrap" }, "By how bad it is"),
    h("div", { class: "detail" }, ACTIONS[String(definition.action)]),
  ];
}

/** @param {Rule} rule */
function record({ record: { incidents, real, false_alarm, expected }, name }) {
  if (!incidents) return h("span", { class: "muted nowrap" }, "No incidents");
  const given = [
    real && `${formatCount(real)} real`,
    false_alarm && plural(false_alarm, "false alarm"),
    expected && `${formatCount(expected)} expected`,
  ];
  return [
    h(
      "a",
      { class: "nowrap", href: link("alerts", { tab: "history", rule: name }) },
      plural(incidents, "incident"),
    ),
    h("div", { class: "detail" }, given.filter(Boolean).join(", ")),
  ];
}
