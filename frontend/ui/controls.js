// Buttons, fields and menus.

/** @import { Attributes, Child } from "../lib/dom.js" */
/** @import { IconName } from "./icons.js" */
import { describeError } from "../data/http.js";
import { h } from "../lib/dom.js";
import { icon } from "./icons.js";
import { toast } from "./toast.js";

/** A value, or a value and its label. @typedef {string | [string, string]} Choice */

/**
 * If `action` fails, a toast says why. Clicks are ignored while it is under way.
 * @param {Child} label @param {() => unknown} action @param {Attributes} [attributes]
 */
export function button(label, action, attributes = {}) {
  /** @param {{currentTarget: HTMLElement}} event */
  async function onclick({ currentTarget: element }) {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(describeError(error), "critical");
    } finally {
      element.ariaBusy = null;
    }
  }
  return h("button", { type: "button", class: "button", ...attributes, onclick }, label);
}

/** @param {IconName} name @param {string} label @param {() => unknown} action @param {Attributes} [attributes] */
export const iconButton = (name, label, action, attributes = {}) =>
  button(icon(name), action, { class: "icon-button", "aria-label": label, title: label, ...attributes });

/** @param {string} text @param {string} label */
export function copyButton(text, label) {
  // Browsers offer the clipboard only on HTTPS and localhost.
  if (!navigator.clipboard) return null;
  return iconButton("copy", label, () => navigator.clipboard.writeText(text).then(() => toast("Copied")));
}

/** @param {Choice[]} choices @param {string} chosen @param {Attributes} attributes */
export function select(choices, chosen, attributes) {
  const pairs = choices.map((choice) => (typeof choice === "string" ? [choice, choice] : choice));
  // A shared link may name something that is gone. Showing it explains why nothing matches.
  if (chosen && !pairs.some(([value]) => value === chosen)) pairs.push([chosen, chosen]);
  const options = pairs.map(([value, label]) => h("option", { value, selected: value === chosen }, label));
  return h("select", attributes, options);
}

/** A drop-down that acts at once. @param {string} label @param {Choice[]} choices @param {string} chosen @param {(value: string) => void} onChoose */
export const picker = (label, choices, chosen, onChoose) =>
  select(choices, chosen, { "aria-label": label, onchange: (event) => onChoose(event.target.value) });

/** @param {string} label @param {string} value @param {(text: string) => void} onType @param {string} [placeholder] */
export const searchBox = (label, value, onType, placeholder = label) =>
  h("input", {
    type: "search",
    "aria-label": label,
    "aria-keyshortcuts": "/",
    placeholder,
    value,
    oninput: (event) => onType(event.target.value),
  });

/** @param {string} label @param {boolean} checked @param {(checked: boolean) => void} onToggle */
export const checkbox = (label, checked, onToggle) =>
  h(
    "label",
    { class: "inline" },
    h("input", { type: "checkbox", checked, onchange: (event) => onToggle(event.target.checked) }),
    label,
  );

/** A control with its label beside it, for toolbars. @param {string} label @param {...Child} control */
export const inline = (label, ...control) => h("label", { class: "inline" }, label, ...control);

/** A control with its label above it, for forms. @param {string} label @param {Child} control @param {string} [hint] */
export const field = (label, control, hint) =>
  h("div", { class: "field" }, h("label", {}, h("span", {}, label), control), hint && h("small", {}, hint));

/** @param {string} label @param {Child[]} items buttons and links */
export function menu(label, items) {
  /** @param {Event & {currentTarget: HTMLElement}} event */
  const close = (event) => event.currentTarget.closest("details")?.removeAttribute("open");
  return h(
    "details",
    { class: "menu", onkeydown: (event) => event.key === "Escape" && close(event) },
    h("summary", { class: "button", "aria-label": label, title: label }, icon("more")),
    h("div", { class: "menu-backdrop", onclick: close }),
    h("div", { class: "menu-items", onclick: close }, ...items),
  );
}

/** @param {string} label @param {[string, Child][]} choices @param {string} chosen @param {(value: string) => void} onChoose */
export const tabs = (label, choices, chosen, onChoose) =>
  h(
    "nav",
    { class: "tabs", "aria-label": label },
    choices.map(([value, text]) =>
      button(text, () => onChoose(value), { class: "tab", "aria-current": value === chosen }),
    ),
  );
