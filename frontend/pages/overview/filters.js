// Which runs the overview shows, and in what order.

/** @import { Run } from "../../data/types.js" */
import { flatten, matcher } from "../../lib/collections.js";
import { naturalOrder } from "../../lib/format.js";

const HEALTH_ORDER = { critical: 0, warning: 1, ok: 2 };
const STATUS_ORDER = { lost: 0, running: 1, failed: 2, stopped: 3, finished: 4 };
/** `lr=0.001`, `seed>2` or `algo!=ppo`. */
const CONFIG_TERM = /^([^=!<>]+)(!=|>=|<=|=|>|<)(.+)$/;

/** Each puts what the reader most likely wants first. @type {Record<string, (a: Run, b: Run) => number>} */
const ORDERS = {
  health: (a, b) => HEALTH_ORDER[a.health] - HEALTH_ORDER[b.health] || ORDERS.status(a, b),
  name: (a, b) => naturalOrder(a.name, b.name),
  status: (a, b) => STATUS_ORDER[a.status] - STATUS_ORDER[b.status],
  step: (a, b) => (b.step ?? -1) - (a.step ?? -1),
  seen: (a, b) => b.last_seen - a.last_seen,
};

/** @param {Run[]} runs @param {string} order a key of ORDERS @param {boolean} reversed */
export function sortRuns(runs, order, reversed) {
  const compare = Object.hasOwn(ORDERS, order) ? ORDERS[order] : ORDERS.health;
  // Ties go to the newest run, and not the last seen, so that live rows hold still.
  const sorted = runs.toSorted((a, b) => compare(a, b) || b.created - a.created || naturalOrder(a.id, b.id));
  return reversed ? sorted.reverse() : sorted;
}

/** @param {Run[]} runs @param {Record<"search" | "project" | "status" | "health" | "tag", string>} filter */
export function filterRuns(runs, { search, project, status, health, tag }) {
  const terms = search.split(/\s+/).filter(Boolean).map(termTest);
  return runs.filter(
    (run) =>
      (!project || run.project === project) &&
      (!status || run.status === status) &&
      (!health || run.health === health) &&
      (!tag || run.tags.includes(tag)) &&
      terms.every((test) => test(run)),
  );
}

/** A term matches the run's text, or its config if it reads as a comparison. @param {string} term @returns {(run: Run) => boolean} */
function termTest(term) {
  const inText = matcher(term);
  const [, key, operator, wanted] = CONFIG_TERM.exec(term) ?? [];
  return (run) =>
    inText([run.name, run.id, run.project, run.host, run.worst_alert?.title, ...run.tags].join(" ")) ||
    (key !== undefined && holds(flatten(run.config).get(key), operator, wanted));
}

/** @param {string | undefined} actual @param {string} operator @param {string} wanted */
function holds(actual, operator, wanted) {
  if (actual === undefined) return false;
  const [a, b] = [actual === "" ? Number.NaN : Number(actual), Number(wanted)];
  const equal = a === b || actual.toLowerCase() === wanted.toLowerCase();
  return { "=": equal, "!=": !equal, ">": a > b, ">=": a >= b, "<": a < b, "<=": a <= b }[operator] ?? false;
}
