// A series as samples, from which every average is computed: one for each step, or if thinned, each bucket.

/** @import { SeriesReply } from "./types.js" */
import { groupBy } from "../lib/collections.js";

/**
 * @typedef {object} Sample
 * @property {number} step where it is drawn
 * @property {number} x its place on the x axis, or NaN
 * @property {number} first the step of its first point
 * @property {number} last
 * @property {number} count how many finite values it stands for
 * @property {number} mean of those. With none: the infinity that all its values are, or NaN
 * @property {number} low the least of those
 * @property {number} high
 */

/** @param {{steps: number[], values: number[], x: number[], bucketWidth: number}} points @param {SeriesReply["means"]} means @returns {Sample[]} */
export function samplesOf({ steps, values, x, bucketWidth }, means) {
  const points = values.map((mean, i) => {
    const [step, count] = [steps[i], Number(Number.isFinite(mean))];
    return { step, x: x[i], first: step, last: step, count, mean, low: mean, high: mean };
  });
  const buckets = byBucket(points, bucketWidth || 1);
  if (!means) return [...buckets.values()].map(pooled);
  return means.steps.map((step, i) => ({
    // The extremes hold each bucket's least and greatest value, and say nothing of its mean.
    ...pooled(buckets.get(Math.floor(step / bucketWidth)) ?? points),
    step,
    x: Number(means.x?.[i] ?? step),
    first: means.first_steps[i],
    last: means.last_steps[i],
    count: means.counts[i],
    mean: Number(means.values[i]),
  }));
}

/** The samples in wider buckets. @param {Sample[]} samples @param {number} width a power of two */
export const coarsened = (samples, width) => [...byBucket(samples, width).values()].map(pooled);

/** @param {Sample[]} samples @param {number} width */
const byBucket = (samples, width) => groupBy(samples, ({ step }) => Math.floor(step / width));

/** @param {Sample[]} samples in step order @returns {Sample} */
function pooled(samples) {
  const [start, end] = [samples[0], samples[samples.length - 1]];
  if (start === end) return start;
  const finite = samples.filter((sample) => sample.count);
  const count = finite.reduce((sum, sample) => sum + sample.count, 0);
  return {
    step: Math.floor((start.first + end.last) / 2),
    x: (start.x + end.x) / 2,
    first: start.first,
    last: end.last,
    count,
    mean: count
      ? finite.reduce((sum, sample) => sum + sample.mean * (sample.count / count), 0)
      : samples.reduce((sum, sample) => sum + sample.mean, 0),
    low: Math.min(...finite.map((sample) => sample.low)),
    high: Math.max(...finite.map((sample) => sample.high)),
  };
}
