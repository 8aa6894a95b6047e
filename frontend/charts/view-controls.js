// The toolbar controls for a board's shared view.

/** @import { Board } from "./board.js" */
import { h } from "../lib/dom.js";
import { button, checkbox, inline } from "../ui/controls.js";

/** @param {Board} board */
export function viewControls(board) {
  const { range, smoothing, clipOutliers } = board.view;
  const slider = h("input", {
    type: "range",
    min: 0,
    max: 0.99,
    step: 0.01,
    value: smoothing,
    onchange: (event) => board.setView({ smoothing: event.target.valueAsNumber }),
  });
  return [
    h("button", { type: "button", class: "button phone-only", onclick: unfold }, "View"),
    inline("Smoothing", slider),
    checkbox("Clip outliers", clipOutliers, (checked) => board.setView({ clipOutliers: checked })),
    rangeFields(board),
    range && button("Reset zoom", () => board.zoom(null), { class: "button primary", "data-key": "reset" }),
  ];
}

/** A phone's toolbar hides these controls until asked. @param {{currentTarget: HTMLElement}} event */
const unfold = ({ currentTarget }) => currentTarget.parentElement?.classList.toggle("unfolded");

/** Zooming by number, which is also how a touch screen zooms. @param {Board} board */
function rangeFields(board) {
  /** @param {{currentTarget: HTMLElement}} event */
  function onchange({ currentTarget }) {
    const [from, to] = [...currentTarget.querySelectorAll("input")].map((input) => input.valueAsNumber);
    board.zoom(from || !Number.isNaN(to) ? [from || 0, Number.isNaN(to) ? Infinity : to] : null);
  }
  /** @param {string} label @param {string} placeholder @param {number | undefined} value */
  const end = (label, placeholder, value) =>
    h("input", { type: "number", class: "short", min: 0, "aria-label": label, placeholder, value });
  const [from, to] = board.view.range ?? [];
  return h(
    "span",
    { class: "inline", "data-key": "range", onchange },
    "Steps",
    end("From step", "first", from),
    "to",
    end("To step", "last", Number.isFinite(to) ? to : undefined),
  );
}
