// Forms that submit to the API, on the page or in a modal dialog.

/** @import { Child } from "../lib/dom.js" */
import { describeError } from "../data/http.js";
import { h } from "../lib/dom.js";
import { button } from "./controls.js";
import { inWordsOf } from "./problems.js";

/** @typedef {(values: Record<string, string>) => Promise<unknown>} Submit */

/**
 * If `onSubmit` fails, the form says why and keeps what was typed.
 * @param {Child[]} fields @param {Child[]} buttons @param {Submit} onSubmit
 */
export function form(fields, buttons, onSubmit) {
  const problem = h("p", { class: "problem", role: "alert" });
  const element = h(
    "form",
    { class: "form" },
    ...fields,
    problem,
    h("div", { class: "actions" }, ...buttons),
  );
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    problem.textContent = "";
    try {
      await onSubmit(
        Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, `${value}`])),
      );
    } catch (error) {
      problem.textContent = inWordsOf(describeError(error), element);
    } finally {
      element.ariaBusy = null;
    }
  });
  return element;
}

/** Gives the function that closes it. @param {string} title @param {(close: () => void) => Node} content */
export function openModal(title, content) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title));
  const close = () => dialog.close();
  dialog.append(content(close));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return close;
}

/** @param {{title: string, fields: Child[], submit: string, danger?: boolean, onSubmit: Submit}} options */
export function openDialog({ title, fields, submit, danger = false, onSubmit }) {
  openModal(title, (close) => {
    const buttons = [
      button("Cancel", close),
      h("button", { class: `button ${danger ? "danger" : "primary"}` }, submit),
    ];
    return form(fields, buttons, (values) => onSubmit(values).then(close));
  });
}

/** @param {string} title @param {string} consequence @param {string} submit @param {() => Promise<unknown>} onSubmit */
export const confirmDanger = (title, consequence, submit, onSubmit) =>
  openDialog({ title, fields: [h("p", {}, consequence)], submit, danger: true, onSubmit });

/** The items of a comma-separated field. @param {string} text */
export const splitList = (text) =>
  text
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean);
