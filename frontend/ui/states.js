// What a view shows while it loads, when it is empty and when it fails.

/** @import { Resource } from "../data/resource.js" */
/** @import { Child } from "../lib/dom.js" */
import { describeError } from "../data/http.js";
import { h } from "../lib/dom.js";
import { button } from "./controls.js";
import { icon } from "./icons.js";

/** @param {string} subject */
export const loadingState = (subject) =>
  h(
    "div",
    { class: "skeleton", role: "status", "aria-label": `Loading ${subject}`, "data-key": "loading" },
    Array.from({ length: 4 }, () => h("div")),
  );

/** @param {string} title @param {Child} explanation @param {...Child} actions */
export const emptyState = (title, explanation, ...actions) =>
  h("div", { class: "state", "data-key": "empty" }, h("h2", {}, title), h("p", {}, explanation), ...actions);

/** @param {string} subject @param {unknown} error @param {() => unknown} retry */
export const errorState = (subject, error, retry) =>
  h(
    "div",
    { class: "state", role: "alert", "data-key": "error" },
    h("h2", {}, icon("warning"), `Could not load ${subject}`),
    h("p", {}, describeError(error)),
    button("Try again", retry),
  );

/**
 * The resource's value through `view`, or else its loading or error state.
 * @template Value
 * @param {Resource<Value>} resource @param {string} subject @param {(value: Value) => Child} view
 */
export function whenLoaded(resource, subject, view) {
  if (resource.value !== undefined) return view(resource.value);
  return resource.error
    ? errorState(subject, resource.error, () => resource.reload())
    : loadingState(subject);
}
