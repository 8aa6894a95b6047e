// Arithmetic on sampled curves.

/** The index of the entry closest to `target`. @param {number[]} sorted @param {number} target */
export function nearestIndex(sorted, target) {
  const after = firstAtLeast(sorted, target);
  if (after === sorted.length) return after - 1;
  return after > 0 && target - sorted[after - 1] < sorted[after] - target ? after - 1 : after;
}

/** The curve's value at `x`, or NaN outside it. @param {number[]} xs in rising order @param {number[]} ys @param {number} x */
export function interpolate(xs, ys, x) {
  const after = firstAtLeast(xs, x);
  if (xs[after] === x) return ys[after];
  if (after === 0 || after === xs.length) return Number.NaN;
  const share = (x - xs[after - 1]) / (xs[after] - xs[after - 1]);
  return ys[after - 1] + share * (ys[after] - ys[after - 1]);
}

/**
 * An exponential moving average. It looks only backwards, so no change shows before it happened.
 * Values that are not finite stay gaps.
 * @param {number[]} values @param {number} weight from 0 (none) to just under 1
 */
export function smooth(values, weight) {
  let sum = 0;
  let mass = 0;
  return values.map((value) => {
    if (!Number.isFinite(value)) return value;
    sum = sum * weight + value;
    mass = mass * weight + 1;
    return sum / mass;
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
