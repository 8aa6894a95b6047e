// The table of rules, the reader's own first.

/** @import { Definition, Rule, Severity, Tuning } from "../../data/types.js" */
import { rules } from "../../data/api.js";
import { describeError } from "../../data/http.js";
import { canEdit } from "../../data/session.js";
import { link } from "../../lib/address.js";
import { h } from "../../lib/dom.js";
import { formatCount, plural } from "../../lib/format.js";
import { severityBadge, tag } from "../../ui/badges.js";
import { button, iconButton } from "../../ui/controls.js";
import { confirmDanger } from "../../ui/dialog.js";
import { icon } from "../../ui/icons.js";
import { card, listTable, note, row, unseen } from "../../ui/layout.js";
import { changesOf, conditionOf, generalOf, isComparison, scopeOf } from "../../ui/rule-words.js";
import { toast } from "../../ui/toast.js";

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
  const isTuned = builtin && rule.tunings.some((one) => one.origin === "api" && isMoreThanASwitch(one));
  const verb = builtin ? "Reset" : "Delete";
  const consequence = builtin
    ? "All its tunings are dropped, and it goes back to its defaults."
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
    error ? h("div", { class: "fault" }, error) : firesWhen(rule, onChanged),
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
function onBox(rule, onChanged) {
  const { name, tunings, enabled, enabled_elsewhere } = rule;
  const isOn = enabled || enabled_elsewhere || tunings.some((one) => one.enabled);
  const holdouts = tunings.filter(
    (one) => one.origin === "api" && one.key !== "all" && one.definition.enabled,
  );
  async function save() {
    await rules.save(name, { ...generalOf(rule), enabled: !isOn });
    for (const { definition } of holdouts) await rules.save(name, { ...definition, enabled: undefined });
  }
  async function toggle() {
    if (isOn && holdouts.length) {
      const scopes = holdouts.map(({ definition }) => scopeOf(definition)).join("; ");
      const consequence = `This also switches it off for ${scopes}, where a tuning has switched it on.`;
      confirmDanger(`Switch ${name} off everywhere?`, consequence, "Switch off", () =>
        save().then(onChanged),
      );
    } else {
      await save().catch((error) => toast(describeError(error), "critical"));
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

/** The On box says all there is to say of one that only switches the rule for every run. @param {Tuning} tuning */
const isMoreThanASwitch = ({ key, definition }) => key !== "all" || changesOf(definition) !== "";

/** @param {Rule} rule @param {() => unknown} onChanged */
function firesWhen(rule, onChanged) {
  const { builtin, description, definition, tunings, enabled_elsewhere } = rule;
  const where = tunings.filter(({ enabled }) => enabled).map((one) => scopeOf(one.definition));
  const only = enabled_elsewhere ? "" : builtin ? where.join("; ") : scopeOf(definition);
  return [
    description && h("div", {}, description),
    !builtin && h("div", { class: description && "detail" }, conditionOf(definition)),
    only && h("div", { class: "detail" }, `Only for ${only}`),
    tunings.filter(isMoreThanASwitch).map((tuning) => tuningLine(rule, tuning, onChanged)),
  ];
}

/** @param {Rule} rule @param {Tuning} tuning @param {() => unknown} onChanged */
function tuningLine({ name, builtin, enabled_elsewhere }, { key, origin, definition, enabled }, onChanged) {
  const scope = scopeOf(definition);
  const state = enabled === enabled_elsewhere ? "" : enabled ? "on" : "off";
  const changes = [state, changesOf(definition)].filter(Boolean).join(", ") || "as elsewhere";
  const which = `the tuning of ${name} for ${scope || "all runs"}`;
  const remove = () =>
    confirmDanger(`Remove ${which}?`, "The rule's other tunings stay.", "Remove tuning", () =>
      rules.remove(name, key).then(onChanged),
    );
  const edit = {
    class: "icon-button",
    href: link("rules", { edit: name, tuning: key }),
    "aria-label": `Edit ${which}`,
  };
  return h(
    "div",
    { class: "detail tuning", "data-key": `${origin} ${key}` },
    h(
      "span",
      {},
      `${scope ? `For ${scope}` : "Tuned"}${origin === "file" ? " in the rules file" : ""}: ${changes}`,
    ),
    origin === "api" &&
      canEdit() && [builtin && h("a", edit, icon("edit")), iconButton("close", `Remove ${which}`, remove)],
  );
}

/** For the runs that no scoped tuning covers. @param {Rule} rule */
function consequences(rule) {
  const general = rule.tunings.filter(({ key }) => key === "all").map((one) => one.definition);
  /** @type {Definition} */
  const definition = rule.builtin ? Object.assign({}, ...general) : rule.definition;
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
