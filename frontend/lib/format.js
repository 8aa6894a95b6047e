// Numbers, times and config values as people read them.

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const dateAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** Orders names as people do: "seed 2" before "seed 10". */
export const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

/** @param {number} value @param {number} [digits] significant digits */
export function formatNumber(value, digits = 4) {
  if (Number.isNaN(value)) return "NaN";
  if (!Number.isFinite(value)) return value > 0 ? "+inf" : "-inf";
  const size = Math.abs(value);
  if (size !== 0 && (size >= 1e7 || size < 1e-3)) {
    return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
  }
  return size >= 10 ** (digits - 1) ? whole.format(value) : String(Number(value.toPrecision(digits)));
}

/** @param {number} value */
export const formatSigned = (value) => (value > 0 && value < Infinity ? "+" : "") + formatNumber(value);

/** @param {number} value */
export const formatCount = (value) => whole.format(value);

/** @param {number} count @param {string} noun */
export const plural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} seconds */
export function formatDuration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 59.5) return `${Math.max(0, Math.round(seconds))} s`;
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
  return `${Math.round(minutes / 1440)} days`;
}

/** @param {number} time Unix seconds */
export function formatAgo(time) {
  const seconds = Date.now() / 1000 - time;
  if (seconds < 10) return "just now";
  return `${formatDuration(seconds < 3600 ? seconds : Math.round(seconds / 3600) * 3600)} ago`;
}

/** @param {number} time Unix seconds */
export const formatTime = (time) => dateAndTime.format(time * 1000);

/** @param {number} stepsPerSecond */
export function formatPace(stepsPerSecond) {
  return stepsPerSecond >= 1
    ? `${formatNumber(stepsPerSecond, 3)} steps/s`
    : `${formatNumber(1 / stepsPerSecond, 3)} s/step`;
}

/** @param {unknown} value any JSON value */
export const formatValue = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** "mismatch_kl" as "mismatch KL". @param {string} name */
export const spellOut = (name) =>
  name.replaceAll("_", " ").replace(/\b(kl|rl|q|gpu)\b/g, (letters) => letters.toUpperCase());

/** "grad_norm" as "Grad norm". @param {string} name */
export const humanize = (name) => spellOut(name).replace(/^./, (first) => first.toUpperCase());
