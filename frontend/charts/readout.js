// A chart's numbers in text: the legend, and the tooltip at the cursor.

/** @import { Figure, Line } from "./types.js" */
/** @import { XAxis } from "./x-axis.js" */
import { h } from "../lib/dom.js";
import { formatNumber } from "../lib/format.js";
import { icon } from "../ui/icons.js";
import { nearestIndex } from "./curves.js";
import { MOMENTS, NON_FINITE } from "./marks.js";
import { swatch } from "./palette.js";

const TOOLTIP_LINES = 12;

/**
 * Each line with its value at the cursor, or its latest. Clicking one hides it.
 * @param {Figure} figure @param {number | null} cursor @param {Set<string>} hidden @param {(label: string) => void} onToggle
 */
export function legend({ lines, bands = [] }, cursor, hidden, onToggle) {
  const entries = lines
    .filter((line) => !line.faint)
    .map((line) =>
      h(
        "button",
        { type: "button", "aria-pressed": !hidden.has(line.label), onclick: () => onToggle(line.label) },
        swatch(line),
        h("span", { class: "clipped", title: line.label }, line.label),
        number(cursor === null ? line.values.at(-1) : valueAt(line, cursor)),
      ),
    );
  const shaded = [...new Map(bands.map((band) => [band.label, band])).values()];
  const faults = NON_FINITE.filter(({ value }) => lines.some((line) => line.values.includes(value)));
  return [
    ...entries,
    ...shaded.map((band) => h("span", {}, swatch(band, "band"), band.label)),
    ...faults.map(({ value, glyph }) => h("span", { class: "key" }, `${glyph} ${formatNumber(value)}`)),
  ];
}

/** @param {Figure} figure @param {XAxis} axis @param {number} step */
export function tooltip({ lines, spans = [], moments = [] }, axis, step) {
  const near = (axis.steps[1] - axis.steps[0]) / 80;
  const alerts = spans.filter(({ from, to, elsewhere }) =>
    elsewhere ? Math.abs(from - step) <= near : step >= from - near && step <= (to ?? Infinity),
  );
  const present = lines
    .filter((line) => valueAt(line, step) !== undefined)
    .sort((a, b) => +!!a.faint - +!!b.faint);
  return [
    h("div", { class: "strong" }, axis.describe(step)),
    ...present
      .slice(0, TOOLTIP_LINES)
      .map((line) =>
        h(
          "div",
          {},
          swatch(line),
          h("span", { class: "clipped" }, line.label),
          number(valueAt(line, step), 6),
        ),
      ),
    ...alerts.slice(0, 3).map(({ severity, label }) => h("div", { class: severity }, icon(severity), label)),
    ...moments
      .filter((moment) => Math.abs(moment.step - step) <= near)
      .slice(0, 3)
      .map(({ kind, label }) => h("div", { class: "muted" }, `${MOMENTS[kind].glyph} ${label}`)),
  ];
}

/** Undefined where the line has not begun or has ended. @param {Line} line @param {number} step */
function valueAt({ steps, values }, step) {
  const outside = step < steps[0] || step > steps[steps.length - 1];
  return outside ? undefined : values[nearestIndex(steps, step)];
}

/** @param {number | undefined} value @param {number} [digits] */
const number = (value, digits) =>
  h(
    "span",
    { class: value === undefined || Number.isFinite(value) ? "value" : "value fault" },
    value === undefined ? "–" : formatNumber(value, digits),
  );
