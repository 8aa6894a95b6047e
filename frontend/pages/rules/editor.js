// Writing a new rule, or editing or tuning one, beside its backtest.

/** @import { Definition, Rule } from "../../data/types.js" */
import { rules } from "../../data/api.js";
import { describeError } from "../../data/http.js";
import { navigate, query } from "../../lib/address.js";
import { h, morph } from "../../lib/dom.js";
import { button, field } from "../../ui/controls.js";
import { form } from "../../ui/dialog.js";
import { card, pageHeading } from "../../ui/layout.js";
import { scopeOf } from "../../ui/rule-words.js";
import { toast } from "../../ui/toast.js";
import { Backtest } from "./backtest.js";
import { fitsForm, isComplete, isOn, ruleFields } from "./rule-fields.js";

/**
 * @param {Rule | undefined} rule undefined for a new one
 * @param {{all: Rule[], roles: Record<string, string>}} known @param {AbortSignal} signal
 */
export function ruleEditor(rule, { all, roles }, signal) {
  const saved = rule?.builtin ? rule.tunings.filter(({ origin }) => origin === "api") : [];
  const opened = saved.find(({ key }) => key === (query.get("tuning") || "all"));
  let draft = offeredDraft() ?? structuredClone(opened?.definition ?? startingDraft(rule));
  let name = rule?.name ?? "";
  /** The draft as text while it is edited that way, which can express any rule. @type {string | null} */
  let json = fitsForm(draft, rule) ? null : JSON.stringify(draft, null, 2);
  let syntaxError = "";

  const fields = h("div", { class: "form" });
  const backtest = new Backtest(
    () =>
      !syntaxError && isComplete(draft, rule)
        ? { name: rule?.name ?? "draft", definition: draft, isOff: !isOn(draft, rule) }
        : null,
    { onRunsLoaded: render, fields, signal },
  );

  function onEdit() {
    render();
    backtest.refresh();
  }

  function render() {
    const modeSwitch = button(json === null ? "Edit as JSON" : "Back to the form", switchMode);
    morph(
      fields,
      !rule && field("Name", nameInput(), "Letters, digits, dots, dashes and underscores."),
      json === null
        ? ruleFields(draft, { rule, roles, metrics: backtest.metricNames, onEdit })
        : jsonField(json),
      (json === null || (!syntaxError && fitsForm(draft, rule))) &&
        h("div", { "data-key": "mode" }, modeSwitch),
    );
  }

  function nameInput() {
    /** @param {{target: HTMLInputElement}} event */
    const oninput = ({ target }) => {
      name = target.value;
    };
    return h("input", { name: "name", value: name, required: true, placeholder: "kl_too_high", oninput });
  }

  /** @param {string} text */
  function jsonField(text) {
    /** @param {{target: HTMLTextAreaElement}} event */
    function oninput({ target }) {
      json = target.value;
      try {
        draft = { ...JSON.parse(json) };
        syntaxError = "";
      } catch (error) {
        syntaxError = describeError(error);
      }
      onEdit();
    }
    const area = h("textarea", { rows: 18, spellcheck: "false", oninput }, text);
    return field("Definition", area, syntaxError || "The same shape as a rule in the rules file.");
  }

  function switchMode() {
    json = json === null ? JSON.stringify(draft, null, 2) : null;
    render();
  }

  async function save() {
    if (syntaxError) throw new Error(syntaxError);
    if (!rule && all.some((other) => other.name === name))
      throw new Error(`A rule called ${name} already exists.`);
    const replaced = saved.find(({ definition }) => scopeOf(definition) === scopeOf(draft));
    if (replaced && replaced !== opened)
      throw new Error(`${name} has a tuning for ${scopeOf(draft) || "all runs"} already. Edit that one.`);
    await rules.save(name, draft);
    // A scoped tuning moves with its scope. The one for all runs is only where a new one starts from.
    if (opened && !replaced && opened.key !== "all") await rules.remove(name, opened.key);
    navigate("rules");
    toast(`Saved ${name}`);
  }

  render();
  const buttons = [
    h("a", { class: "button", href: "rules" }, "Cancel"),
    h("button", { class: "button primary" }, "Save rule"),
  ];
  const title = rule ? `${rule.builtin ? "Tune" : "Edit"} ${rule.name}` : "New rule";
  return [
    pageHeading(
      title,
      rule?.builtin
        ? rule.description
        : "The backtest follows as you type. It saves nothing and pages nobody.",
    ),
    h("div", { class: "rule-editor" }, card("Rule", null, form([fields], buttons, save)), backtest.element),
  ];
}

/** A built-in rule's draft holds only its tuning, so that the rest keeps following the defaults. @param {Rule | undefined} rule @returns {Definition} */
function startingDraft(rule) {
  if (!rule) return { when: { type: "threshold" } };
  return rule.builtin ? {} : rule.definition;
}

/** The tuning that was offered for a false alarm. @returns {Definition | null} */
function offeredDraft() {
  try {
    return { ...JSON.parse(query.get("draft")) };
  } catch {
    return null;
  }
}
