// The mean and range over an arm's seeds. Each seed counts once, however many points it has.

/** @import { Band, Curve } from "../../charts/types.js" */
/** @import { Series } from "../../data/series.js" */
import { interpolate } from "../../charts/curves.js";
import { coarsened } from "../../data/samples.js";
import { groupBy } from "../../lib/collections.js";

/** The seeds with their means in the same buckets, so that like is averaged with like. @param {Series[]} seeds */
export function equallyCoarse(seeds) {
  const bucketWidth = Math.max(0, ...seeds.map((seed) => seed.bucketWidth));
  return seeds.map((seed) =>
    seed.bucketWidth === bucketWidth
      ? seed
      : { ...seed, bucketWidth, samples: coarsened(seed.samples, bucketWidth) },
  );
}

/**
 * Wherever a seed has a sample, the others are read between their own. One that has ended, has not begun or
 * is not finite there is not counted. The band is the range of the smoothed seeds.
 * @param {(Curve & {bucketWidth: number})[]} seeds equally coarse @param {string} axis
 * @returns {{mean: Curve, edges: Band["edges"]}}
 */
export function overSeeds(seeds, axis) {
  const width = seeds[0].bucketWidth || 1;
  /** @param {Curve["samples"][number]} sample */
  const keyOf = ({ step, x }) => (axis ? x : Math.floor(step / width));
  /** @param {Curve["samples"]} samples */
  const byKey = (samples) =>
    [...groupBy(samples, keyOf)].filter(([key]) => Number.isFinite(key)).sort(([a], [b]) => a - b);
  const readers = seeds.map((seed) => {
    const groups = byKey(seed.samples);
    const keys = groups.map(([key]) => key);
    const [means, trends] = /** @type {const} */ (["mean", "trend"]).map((field) =>
      groups.map(([, alike]) => meanOf(alike.map((sample) => sample[field]))),
    );
    return (/** @type {number} */ key) => ({
      mean: interpolate(keys, means, key),
      trend: interpolate(keys, trends, key),
    });
  });

  /** @type {Band["edges"]} */
  const edges = [];
  const samples = byKey(seeds.flatMap((seed) => seed.samples)).map(([key, present]) => {
    const counted = readers.map((read) => read(key)).filter(({ mean }) => Number.isFinite(mean));
    const [means, trends] = [counted.map(({ mean }) => mean), counted.map(({ trend }) => trend)];
    const first = Math.min(...present.map((sample) => sample.first));
    const last = Math.max(...present.map((sample) => sample.last));
    const step = Math.floor((first + last) / 2);
    const place = { step, x: axis ? key : step, first, last };
    edges.push({ x: place.x, low: Math.min(...trends), high: Math.max(...trends) });
    const range = { low: Math.min(...means), high: Math.max(...means) };
    const { length } = counted;
    return { ...place, ...range, count: length, seeds: length, mean: meanOf(means), trend: meanOf(trends) };
  });
  /** @param {"step" | "x" | "mean"} field */
  const column = (field) => samples.map((sample) => sample[field]);
  return { mean: { steps: column("step"), x: column("x"), values: column("mean"), samples }, edges };
}

/** NaN if there are none. @param {number[]} values */
export const meanOf = (values) =>
  values.length ? values.reduce((sum, value) => sum + value / values.length, 0) : Number.NaN;
