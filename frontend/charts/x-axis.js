// The horizontal axis. Zoom, cursor and marks are all kept in steps, and placed through it.

/** @import { Figure, Line, View } from "./types.js" */
import { formatCount, formatNumber } from "../lib/format.js";
import { extent, interpolate, nearestIndex } from "./curves.js";
import { multiples, roundTicks } from "./scale.js";

/**
 * @typedef {object} XAxis
 * @property {[number, number]} range
 * @property {[number, number]} steps the steps at its two ends
 * @property {(curve: Pick<Line, "steps" | "x">) => number[]} positions
 * @property {(step: number) => number} place NaN if the step has no place on this axis
 * @property {(position: number) => number} stepAt
 * @property {(count: number) => [number, string][]} ticks
 * @property {(step: number) => string} describe
 */

const DAY = 86_400;
const TIME_STRIDES = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21_600, 43_200, DAY, 2 * DAY];

/** @param {Figure} figure @param {View} view @returns {XAxis} */
export function makeXAxis({ lines }, view) {
  const logged = extent(lines.map((line) => line.steps)) ?? [0, 1];
  const [from, to] = view.range ?? logged;
  const shown = widened([from, Number.isFinite(to) ? to : Math.max(from, logged[1])]);
  if (!view.x) {
    return {
      range: shown,
      steps: shown,
      positions: (curve) => curve.steps,
      place: (step) => step,
      stepAt: (position) => position,
      ticks: (count) => labelled(roundTicks(...shown, count).filter(Number.isInteger)),
      describe: (step) => `Step ${formatCount(step)}`,
    };
  }

  // The longest line that is not mere context translates between steps and positions.
  const [guide] = lines.filter((line) => !line.faint).sort((a, b) => b.steps.length - a.steps.length);
  const steps = guide?.steps.filter((_, i) => Number.isFinite(guide.x?.[i])) ?? [];
  const places = guide?.x?.filter(Number.isFinite) ?? [];
  const range = widened(extent(lines.map((line) => line.x ?? [])) ?? [0, 1]);
  /** @param {number} step */
  const place = (step) => interpolate(steps, places, step);
  /** @param {number} position */
  const describe = (position) =>
    view.x === "time"
      ? new Date(position * 1000).toLocaleString()
      : `${view.x.replace("metric:", "")} ${formatNumber(position)}`;
  return {
    range,
    steps: shown,
    positions: (curve) => curve.x ?? [],
    place,
    stepAt: (position) => steps[nearestIndex(places, position)],
    ticks: (count) => (view.x === "time" ? timeTicks(range, count) : labelled(roundTicks(...range, count))),
    describe: (step) =>
      `Step ${formatCount(step)}${Number.isNaN(place(step)) ? "" : ` · ${describe(place(step))}`}`,
  };
}

/** Short labels such as 20k, with as many digits as it takes to tell them apart. @param {number[]} ticks @returns {[number, string][]} */
export function labelled(ticks) {
  /** @param {number} value @param {number} digits */
  function short(value, digits) {
    const size = Math.abs(value);
    if (size < 1e4 || size >= 1e12 || digits > 4) return formatNumber(value, digits);
    const thousands = Math.floor(Math.log10(size) / 3);
    return formatNumber(value / 1000 ** thousands, digits) + " kMB"[thousands];
  }
  /** @param {number} digits */
  const exact = (digits) =>
    ticks.every((tick) => Math.abs(Number(tick.toPrecision(digits)) - tick) <= Math.abs(tick) * 1e-12);
  const digits = [4, 6, 9].find(exact) ?? 12;
  return ticks.map((tick) => [tick, short(tick, digits)]);
}

/** @param {[number, number]} range @returns {[number, number]} */
const widened = ([low, high]) => (low < high ? [low, high] : [low - 1, high + 1]);

/** Round local times. @param {[number, number]} range @param {number} count @returns {[number, string][]} */
function timeTicks([low, high], count) {
  const rough = (high - low) / count;
  const stride = TIME_STRIDES.find((seconds) => seconds >= rough) ?? Math.ceil(rough / DAY) * DAY;
  const offset = new Date(low * 1000).getTimezoneOffset() * 60;
  return multiples(low - offset, high - offset, stride).map((local) => {
    const date = new Date((local + offset) * 1000);
    const label =
      local % DAY === 0
        ? date.toLocaleDateString(undefined, { month: "short", day: "numeric" })
        : date.toTimeString().slice(0, stride < 60 ? 8 : 5);
    return [local + offset, label];
  });
}
