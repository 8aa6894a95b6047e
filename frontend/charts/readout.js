// A chart's numbers in text: the legend, and the tooltip at the cursor. A value that does not belong to the
// cursor's own steps says where it does.

/** @import { Cursor, Figure, Line, SmoothedSample } from "./types.js" */
/** @import { XAxis } from "./x-axis.js" */
import { h } from "../lib/dom.js";
import { formatCount, formatNumber, plural } from "../lib/format.js";
import { bothEnds } from "../ui/badges.js";
import { icon } from "../ui/icons.js";
import { MOMENTS, NON_FINITE } from "./marks.js";
import { swatch } from "./palette.js";

const TOOLTIP_LINES = 12;
const LINES_WITH_RANGES = 4;
/** A bucket this near the cursor, as a share of the axis, lies under it. */
const BUCKET_REACH = 1 / 200;

/**
 * Each line with its value at the cursor, or its latest. Clicking one hides it.
 * @param {Figure} figure @param {{axis: XAxis, cursor: Cursor} | null} pointed
 * @param {(label: string) => boolean} isHidden @param {(label: string) => void} onToggle
 */
export function legend({ lines, bands = [], bare, caveat }, pointed, isHidden, onToggle) {
  /** @param {Line} line */
  function reading(line) {
    if (!pointed) return number(line.values.at(-1));
    const sample = pointed.axis.sampleAt(line, pointed.cursor);
    return [number(sample?.mean), sample && aside(whereabouts(sample, pointed.axis, pointed.cursor))];
  }
  const entries = lines
    .filter((line) => !line.faint && !bare)
    .map((line) =>
      h(
        "button",
        { type: "button", "aria-pressed": !isHidden(line.label), onclick: () => onToggle(line.label) },
        swatch(line),
        bothEnds(line.label),
        reading(line),
      ),
    );
  const shaded = [...new Map(bands.map((band) => [band.label, band])).values()];
  const faults = NON_FINITE.filter(({ value }) =>
    lines.some((line) => !line.seeds && line.values.includes(value)),
  );
  return [
    ...entries,
    ...shaded.map((band) => h("span", {}, swatch(bare ? { color: "muted" } : band, "band"), band.label)),
    ...faults.map(({ value, glyph }) => h("span", { class: "key" }, `${glyph} ${formatNumber(value)}`)),
    caveat && h("span", { class: "caveat" }, icon("info"), caveat),
  ];
}

/** @param {Figure} figure @param {XAxis} axis @param {Cursor} cursor */
export function tooltip({ lines, spans = [], moments = [] }, axis, cursor) {
  const { step } = cursor.sample;
  const near = (axis.steps[1] - axis.steps[0]) / 80;
  const alerts = spans.filter(({ from, to }) => step >= from - near && step <= to + (from === to ? near : 0));
  const readings = lines
    .toSorted((a, b) => +!!a.faint - +!!b.faint)
    .flatMap((line) => {
      const sample = axis.sampleAt(line, cursor);
      return sample ? [{ line, sample }] : [];
    });
  const shareSteps = readings.every(({ sample }) => !sample.seeds && haveSameSteps(sample, cursor.sample));
  const place = axis.describe(cursor.sample.x);
  const heading =
    axis.goesByStep || shareSteps
      ? [stepsOf(cursor.sample).replace(/^./, (first) => first.toUpperCase()), place]
      : [readings.some(({ sample }) => isBucket(sample)) ? `Means around ${place}` : place];
  const rows = readings.slice(0, TOOLTIP_LINES).map(({ line, sample }) => {
    const notes = [
      whereabouts(sample, axis, cursor),
      ...contentsOf(sample, line, readings.length <= LINES_WITH_RANGES),
    ];
    return h(
      "div",
      { class: "reading" },
      swatch(line),
      bothEnds(line.label),
      number(sample.mean, sample.count > 1 || sample.seeds ? 4 : 6),
      aside(notes.filter(Boolean).join(", ")),
    );
  });
  return [
    h("div", { class: "strong" }, heading.filter(Boolean).join(" · ")),
    ...rows,
    ...alerts.slice(0, 3).map(({ severity, label }) => h("div", { class: severity }, icon(severity), label)),
    ...moments
      .filter((moment) => Math.abs(moment.step - step) <= near)
      .slice(0, 3)
      .map(({ kind, label }) => h("div", { class: "muted" }, `${MOMENTS[kind].glyph} ${label}`)),
  ];
}

/** @typedef {Pick<SmoothedSample, "first" | "last">} Steps */

/** @param {Steps} a @param {Steps} b */
const haveSameSteps = (a, b) => a.first === b.first && a.last === b.last;

/** An arm's steps also span several where its seeds reach a place at different steps. @param {SmoothedSample} sample */
const isBucket = ({ first, last, seeds }) => first < last && !seeds;

/** @param {Steps} steps */
const stepsOf = ({ first, last }) =>
  first === last ? `step ${formatCount(first)}` : `mean of steps ${formatCount(first)}–${formatCount(last)}`;

/** Where a sample belongs, if that is not where the cursor is. @param {SmoothedSample} sample @param {XAxis} axis @param {Cursor} cursor */
function whereabouts(sample, axis, cursor) {
  if (axis.goesByStep) return haveSameSteps(sample, cursor.sample) ? "" : stepsOf(sample);
  const reach = isBucket(sample) ? BUCKET_REACH * (axis.range[1] - axis.range[0]) : 0;
  return Math.abs(sample.x - axis.locate(cursor)) <= reach ? "" : axis.describe(sample.x);
}

/** What a mean was taken over. @param {SmoothedSample} sample @param {Line} line @param {boolean} withRange */
function contentsOf({ first, last, count, mean, low, high, seeds }, line, withRange) {
  const faults = NON_FINITE.filter(
    ({ value }) =>
      !Object.is(value, mean) &&
      line.values.some((own, i) => Object.is(own, value) && line.steps[i] >= first && line.steps[i] <= last),
  );
  return [
    seeds !== undefined && `${seeds === line.seeds ? "" : `${seeds} of `}${plural(line.seeds ?? 0, "seed")}`,
    !seeds && count > 1 && first === last && `mean of ${formatCount(count)}`,
    withRange && low < high && `${formatNumber(low, 3)} to ${formatNumber(high, 3)}`,
    ...(line.seeds ? [] : faults.map(({ value }) => `some ${formatNumber(value)}`)),
  ];
}

/** @param {string} text */
const aside = (text) => text && h("span", { class: "aside" }, text);

/** @param {number | undefined} value @param {number} [digits] */
const number = (value, digits) =>
  h(
    "span",
    { class: value === undefined || Number.isFinite(value) ? "value" : "value fault" },
    value === undefined ? "–" : formatNumber(value, digits),
  );
