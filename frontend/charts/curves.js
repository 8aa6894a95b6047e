// Arithmetic on sampled curves.

/** @import { Sample } from "../data/samples.js" */

/** The curve's value at `x`, or NaN outside it. @param {number[]} xs in rising order @param {number[]} ys @param {number} x */
export function interpolate(xs, ys, x) {
  const after = firstAtLeast(xs, x);
  if (xs[after] === x) return ys[after];
  if (after === 0 || after === xs.length) return Number.NaN;
  const share = (x - xs[after - 1]) / (xs[after] - xs[after - 1]);
  return ys[after - 1] * (1 - share) + ys[after] * share;
}

/**
 * At each sample, the mean of the points in the last `window` steps, whose weights fall evenly to zero with
 * age. So no change shows before it happened, and a spike is forgotten. Samples that are not finite stay gaps.
 * @param {Sample[]} samples @param {number} window
 */
export function movingAverage(samples, window) {
  return samples.map(({ step, mean, count }, i) => {
    let [average, mass] = [mean, count];
    for (let j = i - 1; count && j >= 0 && step - samples[j].step < window; j--) {
      const weight = samples[j].count * (1 - (step - samples[j].step) / window);
      mass += weight;
      if (weight) average = average * (1 - weight / mass) + samples[j].mean * (weight / mass);
    }
    return average;
  });
}

/** The least and greatest finite values, or null if there are none. @param {number[][]} lists @returns {[number, number] | null} */
export function extent(lists) {
  let low = Infinity;
  let high = -Infinity;
  for (const list of lists) {
    for (const value of list) {
      if (!Number.isFinite(value)) continue;
      if (value < low) low = value;
      if (value > high) high = value;
    }
  }
  return low <= high ? [low, high] : null;
}

/** How far along a range the value lies, from 0 to 1. @param {number} value @param {number[]} range */
export const shareOf = (value, [low, high]) => (value - low) / (high - low);

/** From the least finite value to the greatest. @param {number[][]} lists */
export function spread(lists) {
  const [low, high] = extent(lists) ?? [0, 0];
  return high - low;
}

/** Whether the values both rise and fall, by more than a clock's jitter or a short rewind. @param {number[]} values */
export function turnsBack(values) {
  const known = values.filter(Number.isFinite);
  const travelled = known.reduce((sum, value, i) => sum + (i && Math.abs(value - known[i - 1])), 0);
  return travelled > 1.2 * spread([known]);
}

/**
 * The item with the least finite cost; of equals, the first.
 * @template Item
 * @param {Item[]} items @param {(item: Item) => number} cost
 */
export function cheapest(items, cost) {
  let [best, least] = [-1, Infinity];
  items.forEach((item, i) => {
    const own = cost(item);
    if (own < least) [best, least] = [i, own];
  });
  return best < 0 ? undefined : items[best];
}

/**
 * Each run of neighbours that have the same key.
 * @template Item
 * @param {Item[]} items @param {(item: Item) => unknown} keyOf
 */
export function stretches(items, keyOf) {
  /** @type {Item[][]} */
  const found = [];
  items.forEach((item, i) => {
    if (i && keyOf(item) === keyOf(items[i - 1])) found[found.length - 1].push(item);
    else found.push([item]);
  });
  return found;
}

/** @param {number[]} sorted @param {number} target */
function firstAtLeast(sorted, target) {
  let low = 0;
  let high = sorted.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < target) low = middle + 1;
    else high = middle;
  }
  return low;
}
