// The toolbar controls for the view that a page's charts share.

/** @import { Child } from "../lib/dom.js" */
/** @import { ChartState } from "./view.js" */
import { h } from "../lib/dom.js";
import { button, checkbox, inline, picker, searchBox } from "../ui/controls.js";
import { addChartButton } from "./chosen.js";
import { zoomed } from "./view.js";
import { axisTitle } from "./x-axis.js";

const MOST_X_METRICS = 100;
/** Names of metrics that count work done, which make good x axes and are offered first. */
const COUNTER = /token|epoch|sample|frame|episode|step|iter|flop/i;

/** @param {ChartState} state @param {string[]} metrics @param {...Child} own the page's own controls */
export function viewControls(state, metrics, ...own) {
  const { search, smooth, clip, from, to } = state.now;
  const slider = h("input", {
    type: "range",
    min: 0,
    max: 0.99,
    step: 0.01,
    value: smooth,
    onchange: (event) => state.set({ smooth: event.target.valueAsNumber }),
  });
  const reset = () => state.set(zoomed(null));
  return [
    searchBox("Search metrics", search, (search) => state.set({ search })),
    h("button", { type: "button", class: "button phone-only", onclick: unfold }, "Options"),
    inline("X axis", xPicker(state, metrics)),
    ...own,
    inline("Smoothing", slider),
    checkbox("Clip outliers", clip, (clip) => state.set({ clip })),
    rangeFields(state),
    (from ?? to) !== null && button("Reset zoom", reset, { class: "button primary", "data-key": "reset" }),
    h("span", { "data-key": "add" }, addChartButton(state, metrics)),
  ];
}

/** A phone's toolbar hides these controls until asked. @param {{currentTarget: HTMLElement}} event */
const unfold = ({ currentTarget }) => currentTarget.parentElement?.classList.toggle("unfolded");

/** @param {ChartState} state @param {string[]} metrics */
function xPicker(state, metrics) {
  const offered = [...new Set([...metrics.filter((name) => COUNTER.test(name)), ...metrics])];
  const axes = ["", "elapsed", "time", ...offered.slice(0, MOST_X_METRICS).map((name) => `metric:${name}`)];
  return picker(
    "X axis",
    axes.map((axis) => [axis, axisTitle(axis)]),
    state.now.x,
    (x) => state.set({ x, xfrom: null, xto: null }),
  );
}

/** Zooming by number, which is also how a touch screen zooms. Each field keeps what was typed in it. @param {ChartState} state */
function rangeFields(state) {
  const { from, to } = state.now;
  const backwards = from !== null && to !== null && to < from;
  /** @param {"from" | "to"} end @param {string} label @param {string} placeholder */
  const field = (end, label, placeholder) =>
    h("input", {
      type: "number",
      class: "short",
      min: 0,
      "aria-label": label,
      "aria-invalid": end === "to" && backwards,
      title: end === "to" && backwards && "Before the first step, so it is not applied",
      placeholder,
      value: state.now[end],
      onchange: (event) => state.set({ [end]: event.target.value, xfrom: null, xto: null }),
    });
  return h(
    "span",
    { class: "inline", "data-key": "range" },
    "Steps",
    field("from", "From step", "first"),
    "to",
    field("to", "To step", "last"),
  );
}
