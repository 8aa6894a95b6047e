// Makes curves of a chart's series: on the view's x axis if they have a place on it, and smoothed alike.

/** @import { Series } from "../data/series.js" */
/** @import { Curve, View } from "./types.js" */
import { movingAverage, spread, turnsBack } from "./curves.js";
import { axisTitle } from "./x-axis.js";

/** At a smoothing of 0.5, the moving average looks back over this share of the x axis. */
const HALFWAY_WINDOW = 1 / 75;
/** Fewer points than this may well have been logged in one millisecond. */
const LEAST_TO_JUDGE_TIMES = 3;

/**
 * A series with no place on the axis comes back empty. If none has one, all are drawn by step.
 * @template {Series} Item
 * @param {Item[]} all @param {View} view @param {boolean} [averaged] whether they will be averaged along the axis
 * @returns {{curves: (Item & Curve)[], axis: string, caveat: string}}
 */
export function place(all, view, averaged = false) {
  const faults = all.map((series) => view.x && series.steps.length > 0 && faultOf(series, view.x, averaged));
  const [fault] = faults.filter(Boolean);
  if (fault && all.every((series, i) => faults[i] || !series.steps.length)) {
    return { curves: smoothed(all.map(byStep), null, view), axis: "", caveat: `Drawn by step: ${fault}` };
  }
  const placed = all.map((series, i) =>
    faults[i] ? { ...series, steps: [], values: [], x: [], samples: [] } : series,
  );
  const caveat = fault ? `${faults.filter(Boolean).length} of ${all.length} left out: ${fault}` : "";
  return { curves: smoothed(placed, view.x ? view.window : null, view), axis: view.x, caveat };
}

/** Why the series has no place on the axis, if it has none. @param {Series} series @param {string} axis @param {boolean} averaged */
function faultOf({ samples, steps, x }, axis, averaged) {
  const title = axisTitle(axis);
  if (!x.some(Number.isFinite)) return `${title} was not logged at these steps`;
  if (!axis.startsWith("metric:")) {
    // Points that bring no time are given that of their batch's arrival.
    const shared = x.filter((time, i) => time === x[i - 1] && steps[i] !== steps[i - 1]).length;
    const untimed = samples.length >= LEAST_TO_JUDGE_TIMES && shared > 0.4 * x.length;
    return untimed && "these points have no times of their own";
  }
  if (!spread([x]) && x.filter(Number.isFinite).length > 1) return `${title} does not change`;
  return averaged && turnsBack(x) && `${title} rises and falls, so seeds cannot be matched by it`;
}

/** @template {Series} Item @param {Item} series @returns {Item} */
const byStep = (series) => ({
  ...series,
  x: series.steps,
  samples: series.samples.map((sample) => ({ ...sample, x: sample.step })),
});

/**
 * Every series looks back over the same length of the axis, however often it was logged.
 * @template {Series} Item
 * @param {Item[]} all @param {View["window"]} window @param {View} view
 */
function smoothed(all, window, { smoothing }) {
  const shown = spread(window ? [window] : all.map((series) => series.x));
  const length = (shown * HALFWAY_WINDOW * smoothing) / (1 - smoothing);
  return all.map((series) => {
    const stepsPerUnit = spread([series.steps]) / (spread([series.x]) || Infinity);
    const trends = movingAverage(series.samples, length * stepsPerUnit);
    return { ...series, samples: series.samples.map((sample, i) => ({ ...sample, trend: trends[i] })) };
  });
}
