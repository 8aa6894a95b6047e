// Vertical scales. Plotly has no symmetric-log axis, so all three are applied here and drawn as linear.

/** @typedef {"linear" | "log" | "symlog"} ScaleName */
/**
 * @typedef {object} Scale
 * @property {(value: number) => number} forward a value's height; not finite if it cannot be drawn
 * @property {(low: number, high: number) => number[]} ticks round values between two heights
 */

const TICKS = 4;
/** Plotly drops numbers above about 1e304. */
const LARGEST_LINEAR = 1e300;

/** Linear, unless a few values would flatten the rest. @param {number[]} values @returns {ScaleName} */
export function chooseScale(values) {
  const sizes = magnitudes(values);
  const largest = sizes.at(-1) ?? 0;
  const spread = largest > 100 * quantile(sizes, 0.5) || largest > 2000 * quantile(sizes, 0.1);
  if (!spread && largest < LARGEST_LINEAR) return "linear";
  return values.some((value) => value <= 0 && value > -Infinity) ? "symlog" : "log";
}

/** @param {ScaleName} name @param {number[]} values what will be drawn @returns {Scale} */
export function makeScale(name, values) {
  if (name === "linear") {
    /** @param {number} value */
    const clamp = (value) => Math.max(-LARGEST_LINEAR, Math.min(LARGEST_LINEAR, value));
    return { forward: (value) => (Number.isFinite(value) ? clamp(value) : value), ticks: roundTicks };
  }
  if (name === "log") {
    return {
      forward: Math.log10,
      ticks: (low, high) => (high - low < 1 ? roundTicks(10 ** low, 10 ** high) : powersOfTen(low, high)),
    };
  }
  // Linear below the power of ten that a quarter of the values stay under, and logarithmic above it.
  const exponent = Math.max(-300, Math.floor(Math.log10(quantile(magnitudes(values), 0.25) || 1)));
  const unit = 10 ** exponent;
  /** @param {number} value */
  const forward = (value) => Math.sign(value) * (Math.log10(unit + Math.abs(value)) - Math.log10(unit));
  /** @param {number} height */
  const backward = (height) => Math.sign(height) * (10 ** (Math.abs(height) + exponent) - unit);
  return {
    forward,
    ticks(low, high) {
      if (high - low < 2) return roundTicks(backward(low), backward(high));
      const stride = Math.ceil((high - low) / (TICKS + 1));
      return multiples(low, high, stride).map((n) => Math.sign(n) * 10 ** (Math.abs(n) + exponent));
    },
  };
}

/** Multiples of 1, 2 or 5 times a power of ten. @param {number} low @param {number} high */
export function roundTicks(low, high, count = TICKS) {
  const rough = (high - low) / (count + 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const stride = power * ([1, 2, 5].find((factor) => factor * power >= rough * 0.9) ?? 10);
  return multiples(low, high, stride);
}

/** @param {number} low @param {number} high @param {number} stride */
export function multiples(low, high, stride) {
  const first = Math.ceil(low / stride);
  const length = Math.floor(high / stride) - first + 1;
  return Number.isFinite(length) ? Array.from({ length }, (_, i) => (first + i) * stride) : [];
}

/** @param {ArrayLike<number>} sorted @param {number} fraction */
export const quantile = (sorted, fraction) => sorted[Math.round((sorted.length - 1) * fraction)];

/** @param {number} low @param {number} high exponents */
function powersOfTen(low, high) {
  if (high - low > 2.5)
    return multiples(low, high, Math.ceil((high - low) / (TICKS + 1))).map((n) => 10 ** n);
  return multiples(low - 1, high, 1).flatMap((n) => [10 ** n, 3 * 10 ** n]);
}

/** The sizes of the finite values other than zero, in rising order. @param {number[]} values */
const magnitudes = (values) =>
  new Float64Array(values.filter((value) => value !== 0 && Number.isFinite(value)).map(Math.abs)).sort();
