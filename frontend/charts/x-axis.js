// The horizontal axis. Marks are kept in steps, and placed through it.

/** @import { Cursor, Figure, Line, SmoothedSample, View } from "./types.js" */
import { formatNumber } from "../lib/format.js";
import { cheapest, extent, interpolate, turnsBack } from "./curves.js";
import { multiples, roundTicks } from "./scale.js";

/**
 * @typedef {object} XAxis
 * @property {[number, number]} range
 * @property {[number, number]} steps the first and last step in view
 * @property {boolean} turnsBack whether steps far apart share a place, as on a learning rate with a warm-up
 * @property {boolean} goesByStep whether lines are read at the cursor's steps, and not at its place
 * @property {(step: number) => number} place NaN if the step has no place on this axis
 * @property {(step: number) => number} placeWithin the place of the nearest step in view
 * @property {(cursor: Cursor) => number} locate
 * @property {(line: Line, cursor: Cursor) => SmoothedSample | undefined} sampleAt none beyond the line's ends
 * @property {(window: [number, number]) => [number, number] | null} stepsIn the steps that it takes to draw it
 * @property {(count: number) => [number, string][]} ticks
 * @property {(position: number) => string} describe empty for a step
 */

const DAY = 86_400;
const TIME_STRIDES = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21_600, 43_200, DAY, 2 * DAY];

/** @type {[number, string][]} */
const TIME_UNITS = [
  [DAY, "d"],
  [3600, "h"],
  [60, "min"],
];

/** @param {string} axis */
export const axisTitle = (axis) =>
  ({ "": "Step", elapsed: "Elapsed time", time: "Clock time" })[axis] ?? axis.replace("metric:", "");

/** @param {Figure} figure @param {View} view @returns {XAxis} */
export function makeXAxis({ lines, axis }, view) {
  const logged = extent([
    lines.flatMap(({ samples }) =>
      samples.length ? [samples[0].first, samples[samples.length - 1].last] : [],
    ),
  ]) ?? [0, 1];
  const [from, to] = view.range ?? logged;
  const steps = widened([from, Number.isFinite(to) ? to : Math.max(from, logged[1])]);
  return axis ? otherAxis(lines, axis, steps, view.window) : stepAxis(steps);
}

/** @param {[number, number]} range @returns {XAxis} */
export const stepAxis = (range) => ({
  range,
  steps: range,
  turnsBack: false,
  goesByStep: true,
  place: (step) => step,
  placeWithin: (step) => clamped(step, range),
  locate: ({ sample }) => sample.step,
  sampleAt: sampleAtStep,
  stepsIn: (window) => window,
  ticks: (count) => labelled(roundTicks(...range, count).filter(Number.isInteger)),
  describe: () => "",
});

/** @param {Line[]} lines @param {string} axis @param {[number, number]} steps @param {View["window"]} window @returns {XAxis} */
function otherAxis(lines, axis, steps, window) {
  // The longest line that is not mere context translates steps into places.
  const guide = cheapest(lines, (line) => (line.faint ? Infinity : -line.steps.length));
  const known = guide?.steps.filter((_, i) => Number.isFinite(guide.x[i])) ?? [];
  const places = guide?.x.filter(Number.isFinite) ?? [];
  const range = window ?? widened(extent(lines.map((line) => line.x)) ?? [0, 1]);
  const doubled = lines.some((line) => !line.faint && turnsBack(line.x));
  /** @param {number} step */
  const place = (step) => interpolate(known, places, step);
  /** @param {Cursor} cursor */
  const locate = (cursor) => (cursor.axis ? cursor.sample.x : place(cursor.sample.step));
  const { ticks, describe } = CLOCKS.get(axis) ?? {
    ticks: (range, count) => labelled(roundTicks(...range, count)),
    describe: (position) => `${axisTitle(axis)} ${formatNumber(position)}`,
  };
  return {
    range,
    steps,
    turnsBack: doubled,
    goesByStep: doubled,
    place,
    placeWithin: (step) => place(clamped(step, [known[0], known[known.length - 1]])),
    locate,
    sampleAt: doubled ? sampleAtStep : (line, cursor) => sampleAtPlace(line, locate(cursor), cursor),
    stepsIn: (window) => extent(lines.map((line) => stepsTouching(line, window))),
    ticks: (count) => ticks(range, count),
    describe,
  };
}

/** @param {Line} line @param {Cursor} cursor */
function sampleAtStep({ samples }, { sample: { step, first, last } }) {
  if (!samples.length || last < samples[0].first || first > samples[samples.length - 1].last) return;
  return cheapest(samples, (sample) => Math.max(0, sample.first - step, step - sample.last));
}

/** @param {Line} line @param {number} position @param {Cursor} cursor */
function sampleAtPlace(line, position, cursor) {
  const [low, high] = extent([line.x]) ?? [Infinity, -Infinity];
  if (position < low || position > high) return;
  // Many steps may share one place, such as an epoch.
  const same = sampleAtStep(line, cursor);
  return same?.x === position ? same : cheapest(line.samples, ({ x }) => Math.abs(x - position));
}

/** The steps at both ends of each piece of the line that reaches into the window. @param {Line} line @param {[number, number]} window */
const stepsTouching = ({ samples }, [low, high]) =>
  samples.flatMap((sample, i) => {
    const next = samples[i + 1] ?? sample;
    const touches = Math.min(sample.x, next.x) <= high && Math.max(sample.x, next.x) >= low;
    return touches ? [sample.first, sample.last, next.first, next.last] : [];
  });

/** @param {number} value @param {[number, number]} range */
const clamped = (value, [low, high]) => Math.max(low, Math.min(high, value));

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
  const stride = timeStride((high - low) / count);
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

/** @param {number} rough seconds */
const timeStride = (rough) =>
  TIME_STRIDES.find((seconds) => seconds >= rough) ?? Math.ceil(rough / DAY) * DAY;

/** "1 h 30 min": exact in its two largest units. @param {number} seconds */
function elapsedLabel(seconds) {
  if (seconds < 60) return `${formatNumber(seconds, 3)} s`;
  const index = TIME_UNITS.findIndex(([size]) => seconds >= size);
  const [[size, unit], [lesserSize, lesserUnit]] = [TIME_UNITS[index], TIME_UNITS[index + 1] ?? [1, "s"]];
  const rest = Math.floor((seconds % size) / lesserSize);
  return `${Math.floor(seconds / size)} ${unit}${rest ? ` ${rest} ${lesserUnit}` : ""}`;
}

/** @type {Map<string, {ticks: typeof timeTicks, describe: XAxis["describe"]}>} */
const CLOCKS = new Map([
  ["time", { ticks: timeTicks, describe: (time) => new Date(time * 1000).toLocaleString() }],
  [
    "elapsed",
    {
      ticks: ([low, high], count) =>
        multiples(low, high, timeStride((high - low) / count)).map((at) => [at, elapsedLabel(at)]),
      describe: (seconds) => `${elapsedLabel(seconds)} in`,
    },
  ],
]);
