// The table of rules, the reader's own first.

/** @import { Rule } from "../../data/types.js" */
import { rules } from "../../data/api.js";
import { describeError } from "../../data/http.js";
import { canEdit } from "../../data/session.js";
import { link } from "../../lib/address.js";
import { h } from "../../lib/dom.js";
import { formatValue } from "../../lib/format.js";
import { tag } from "../../ui/badges.js";
import { button } from "../../ui/controls.js";
import { confirmDanger } from "../../ui/dialog.js";
import { card, listTable, note, row, unseen } from "../../ui/layout.js";
import { toast } from "../../ui/toast.js";

/** @param {Rule[]} all @param {() => unknown} onChanged */
export function ruleLists(all, onChanged) {
  /** @param {string} title @param {boolean} builtin @param {string} whenEmpty */
  function list(title, builtin, whenEmpty) {
    const rows = all.filter((rule) => rule.builtin === builtin).map((rule) => ruleRow(rule, onChanged));
    const content = rows.length
      ? listTable(`List of ${title.toLowerCase()}`, ["On", "Rule", "Fires when", unseen("Actions")], rows)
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
  const { name, builtin, saved, enabled, error } = rule;
  const toggle = () =>
    rules
      .save(name, { ...saved, enabled: !enabled })
      .catch((problem) => toast(describeError(problem), "critical"))
      .then(onChanged);
  const isTuned = builtin && Object.keys(saved ?? {}).some((key) => key !== "enabled");
  const verb = builtin ? "Reset" : "Delete";
  const consequence = builtin
    ? "Its tuning is dropped, and it goes back to its defaults."
    : "Its past alerts are kept. If the rules file defines it too, that definition applies again.";
  const remove = () =>
    confirmDanger(`${verb} ${name}?`, consequence, `${verb} rule`, () => rules.remove(name).then(onChanged));
  return row(
    name,
    h("input", {
      type: "checkbox",
      "aria-label": `${name} is on`,
      checked: enabled,
      disabled: !canEdit(),
      onchange: toggle,
    }),
    h(
      "div",
      { class: "title-line" },
      h("code", { class: "strong" }, name),
      isTuned && tag("Tuned"),
      rule.origin === "file" && tag("Rules file"),
    ),
    [rule.description || summary(rule), error && h("div", { class: "fault" }, error)],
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

/** @param {Rule} rule */
const summary = ({ definition }) =>
  Object.entries(definition.when ?? {})
    .filter(([, value]) => value !== false)
    .map(([key, value]) => (key === "type" ? value : `${key} ${formatValue(value)}`))
    .join(", ");
